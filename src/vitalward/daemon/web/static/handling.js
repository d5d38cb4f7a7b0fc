// What a clinician can do about an alert or a patient, each as a dialog.

import { alertName } from "../shared/badges.js";
import { el } from "../shared/dom.js";
import {
  amount,
  capital,
  duration,
  HOUR,
  MINUTE,
  number,
  ruleName,
  SECOND,
  shownUnit,
} from "../shared/format.js";
import { api, get, iso } from "./api.js";
import { ask, choice, field, noteField } from "./forms.js";
import { now } from "./live.js";
import { nameOf } from "./standing.js";

const LENGTHS = [
  2 * MINUTE,
  5 * MINUTE,
  15 * MINUTE,
  30 * MINUTE,
  HOUR,
  2 * HOUR,
  4 * HOUR,
  8 * HOUR,
  12 * HOUR,
];
const lengths = (list) => list.map((length) => [length, duration(length)]);

export const acknowledge = (alert, note = "") =>
  api("POST", `alerts/${alert.id}/acknowledge`, { note, priority: alert.priority });
export const unsnooze = (patient, rule) => api("DELETE", `patients/${patient}/snoozes/${rule}`);

export async function snooze(alert) {
  const longest = (await get("rules")).longest_snooze_s[alert.priority] * SECOND;
  const offered = [...LENGTHS.filter((length) => length < longest), longest];
  const covers =
    alert.rule === "SignalStale"
      ? "every lost signal of this patient"
      : "this one rule for this patient";
  ask(
    `Snooze ${alertName(alert)} for ${nameOf(alert.patient)}`,
    [
      el(
        "p",
        `This silences ${covers}, on every screen and phone. Other rules still alarm, and so does this one if its priority rises.`,
      ),
      field("For", choice("length", lengths(offered))),
      noteField(),
    ],
    "Snooze",
    ({ length, note }) =>
      api("POST", `patients/${alert.patient}/snoozes`, {
        rule: alert.rule,
        duration: `${length}ms`,
        priority: alert.priority,
        note,
      }),
  );
}

export function pause(patient) {
  const until = choice("length", [...lengths(LENGTHS.slice(2)), ["", "Until someone resumes it"]]);
  ask(
    `Pause ${patient}`,
    [
      el(
        "p",
        "Lost signals raise no alert while a patient is paused. Data that does arrive still alarms.",
      ),
      field("For", until),
      noteField(),
    ],
    "Pause",
    ({ length, note }) =>
      api("POST", `patients/${patient}/pause`, {
        until: length ? iso(now() + Number(length)) : null,
        note,
      }),
  );
}

export function resume(patient) {
  ask(
    `Resume ${patient}`,
    [el("p", "Lost signals will raise alerts again."), noteField()],
    "Resume",
    (values) => api("POST", `patients/${patient}/resume`, values),
  );
}

export function discharge(patient) {
  const effect =
    "Their alerts end and their tile leaves the ward. Their record is kept, and new data readmits them.";
  ask(`Discharge ${patient}`, [el("p", effect), noteField()], "Discharge", (values) =>
    api("POST", `patients/${patient}/discharge`, values),
  );
}

export function reenrol(patient) {
  const effect =
    "The model forgets this patient and learns from whatever arrives next. Check first that the sensors are on the right person.";
  const model = choice("model", [
    ["heart", "Heart"],
    ["glucose", "Glucose"],
    ["both", "Both"],
  ]);
  ask(`Learn ${patient} again`, [el("p", effect), field("Model", model)], "Learn again", (values) =>
    api("POST", `patients/${patient}/reenrol`, values),
  );
}

export const limitName = (name, unit = "") =>
  capital(
    `${unit.startsWith("mg/dL") && !name.includes("glucose") ? "glucose " : ""}${name.replaceAll("_", " ")}`,
  );

/** Only the fields that were edited are sent, so a limit never drifts by being shown in mmol/L. */
export function editLimits(patient, limits, onSaved) {
  const inputs = limits.map((limit) =>
    el("input", {
      name: limit.name,
      inputmode: "decimal",
      autocomplete: "off",
      value: limit.source === "clinician" && number(limit.value, limit.unit),
      placeholder: number(limit.default, limit.unit),
    }),
  );
  const rows = limits.map((limit, i) =>
    el(
      "label.limit",
      { title: limit.rules.map(ruleName).join(", ") },
      el("span", limitName(limit.name, limit.unit)),
      inputs[i],
      el("span.quiet", shownUnit(limit.unit)),
    ),
  );
  const units = limits.map((limit) => shownUnit(limit.unit));
  ask(
    `Limits for ${patient}`,
    [el("p.quiet", "An empty field uses the usual limit, shown in grey."), el(".limits", rows)],
    "Save",
    async () => {
      const typed = (input, i) =>
        input.value.trim()
          ? `${input.value.trim().replace(/^(\d+),(\d\d?)$/, "$1.$2")} ${units[i]}`
          : null;
      const edits = inputs.flatMap((input, i) =>
        input.value === input.defaultValue ? [] : [[input.name, typed(input, i)]],
      );
      await api("PATCH", `patients/${patient}/limits`, { limits: Object.fromEntries(edits) });
      onSaved();
    },
  );
}

export const limitFacts = (limits) =>
  limits.map((limit) => [
    limitName(limit.name, limit.unit),
    [amount(limit.value, limit.unit), limit.source !== "rules" && el("b.own", " own")],
  ]);
export const parametersOf = (limits) =>
  Object.fromEntries(limits.map((limit) => [limit.name, limit.value]));
