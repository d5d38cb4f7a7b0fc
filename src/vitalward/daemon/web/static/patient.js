// One patient: live waveforms and numbers, alerts, history, trust, limits and the record of actions.

import { verdictBadge } from "../shared/badges.js";
import { card, el, facts, refill, table } from "../shared/dom.js";
import {
  capital,
  DAY,
  HOUR,
  MINUTE,
  minutes,
  moment,
  ms,
  ruleName,
  SECOND,
  shownUnit,
  signalName,
} from "../shared/format.js";
import { DIABETES_SIGNALS } from "../shared/panels.js";
import { Timeline } from "../shared/timeline.js";
import { prepare } from "../shared/traces.js";
import { chartSource, get, iso } from "./api.js";
import { attempt } from "./forms.js";
import {
  discharge,
  editLimits,
  limitFacts,
  parametersOf,
  pause,
  reenrol,
  resume,
  unsnooze,
} from "./handling.js";
import { canAct, now, on, patientOf, watch } from "./live.js";
import { actionTable, loaded, quarantine } from "./sections.js";
import { alertList, careBadge, currentTrust, trustBadges, worstFirst } from "./standing.js";
import { animate, Sweep } from "./sweep.js";
import { readingsOf, vital } from "./vitals.js";

const SWEPT = ["ecg", "ecg_2", "ppg", "abp"];
const isDiabetic = (name) => DIABETES_SIGNALS.includes(name);
const CHARTS = [
  ["Glucose, insulin and carbs", 3 * HOUR, isDiabetic],
  ["Heart and other signals", 10 * MINUTE, (name) => !isDiabetic(name)],
];
const MOST_LISTED = 5;

/** A chart of some of a patient's signals, from their details. It keeps itself up to date. */
export function chartOf(details, signals, options, signal) {
  const first = Math.min(...Object.values(details.signals).map((own) => ms(own.first)));
  const timeline = new Timeline({
    source: chartSource(details.patient, first, now),
    signals,
    parameters: parametersOf(details.limits),
    ...options,
  });
  on("tick", () => timeline.tick(), signal);
  return timeline;
}

export function patientView(id, signal) {
  const [heading, alerts, numbers, waves] = [
    el(".heading"),
    el(".stack"),
    el(".numbers"),
    el(".waves"),
  ];
  const [history, held, trust, limits] = [el(".stack"), el(".stack"), el(".stack"), el(".stack")];
  const reports = el(".links");
  const sweeps = new Map();
  const timelines = new Map();

  function update() {
    const patient = patientOf(id);
    const { care, snoozes } = patient;
    const readings = readingsOf(patient);
    refill(numbers, readings, () => readings.map(vital));
    refill(heading, [care, currentTrust(patient)], () => [
      el("h1", id),
      careBadge(care),
      el(".trust", trustBadges(patient)),
      canAct() && careButtons(id, care),
    ]);
    refill(alerts, [patient.alerts, snoozes, care], () => [
      care.state !== "monitored" &&
        el(
          "p.banner",
          `${capital(care.state)} by ${care.by} at ${moment(care.since, minutes)}${care.note && ` (${care.note})`}. Lost signals raise no alert.`,
        ),
      (patient.alerts.length > 0 || snoozes.length > 0) &&
        card(
          null,
          patient.alerts.length > 0 &&
            alertList(worstFirst(patient.alerts).slice(0, MOST_LISTED), {}),
          patient.alerts.length > MOST_LISTED &&
            el("a", { href: `#/alerts?patient=${id}` }, `All ${patient.alerts.length} alerts`),
          snoozes.map((snooze) => snoozeLine(id, snooze)),
        ),
    ]);
  }

  function show(details) {
    const names = Object.keys(details.signals);
    refill(waves, names, () => {
      for (const name of SWEPT.filter((name) => names.includes(name) && !sweeps.has(name)))
        sweeps.set(name, sweepOf(id, name));
      watch([...sweeps.keys()].map((name) => [id, name]));
      return [...sweeps].map(([name, sweep]) =>
        el(`.wave.${name}`, el("span.label", signalName(name)), sweep.node),
      );
    });
    refill(history, names, () =>
      CHARTS.map(([title, span, takes]) => {
        const own = names.filter(takes);
        if (!own.length) return null;
        const old = timelines.get(title);
        if (old?.signals.length !== own.length)
          timelines.set(
            title,
            chartOf(details, own, { span: old?.span ?? span, end: old?.end }, signal),
          );
        return card(title, timelines.get(title).node);
      }),
    );
    for (const timeline of timelines.values())
      Object.assign(timeline, { parameters: parametersOf(details.limits) }).draw();
    const verdicts = Object.fromEntries(currentTrust(details));
    refill(trust, [verdicts, details.enrolment], () => [
      table(
        ["Signal", "Verdict now", "Personal model"],
        Object.entries(details.enrolment).map(([name, own]) => [
          signalName(name),
          verdicts[name] ? verdictBadge(verdicts[name]) : "No data",
          enrolmentOf(own),
        ]),
        "No model checks this patient's signals.",
      ),
      canAct() && el(".actions", el("button", { onclick: () => reenrol(id) }, "Learn again")),
    ]);
    refill(reports, reportLinks(details), () =>
      reportLinks(details).map(([text, path, query, length]) => {
        const link = el("a", { target: "_blank" }, text); // so that this tab goes on alarming
        const aim = () =>
          (link.search = new URLSearchParams({ ...query, start: iso(now() - length) }));
        link.href = `api/patients/${id}/${path}`;
        link.addEventListener("click", aim);
        aim();
        return link;
      }),
    );
    refill(limits, details.limits, () => [
      facts(limitFacts(details.limits)),
      canAct() &&
        el(
          ".actions",
          el(
            "button",
            { onclick: () => editLimits(id, details.limits, watcher.reload) },
            "Edit limits",
          ),
        ),
    ]);
    return [];
  }

  const watcher = loaded(() => get(`patients/${id}`), show, signal, 5_000);
  const past = loaded(
    () => get("alerts", { patient: id, limit: 8 }),
    (answer) => alertList(answer.alerts, { empty: "This patient has had no alert." }),
    signal,
  );
  const record = loaded(
    () => get("actions", { patient: id, limit: 12 }),
    (answer) => actionTable(answer.actions),
    signal,
    10_000,
  );
  let handled = JSON.stringify([patientOf(id).alerts, patientOf(id).care, patientOf(id).snoozes]);
  on(
    "ward",
    ({ changed }) => {
      if (!changed.has(id)) return;
      update();
      const { alerts, care, snoozes } = patientOf(id);
      if (handled !== (handled = JSON.stringify([alerts, care, snoozes])))
        for (const part of [past, record]) part.reload();
    },
    signal,
  );
  on("tick", update, signal);
  on(
    "frames",
    (frames) =>
      frames.forEach((frame) => frame.patient === id && sweeps.get(frame.signal)?.add(frame)),
    signal,
  );
  animate(() => sweeps.values(), 30, signal);
  update();
  const listQuarantine = () =>
    refill(held, 0, () =>
      quarantine(
        id,
        [{}],
        (name) => [...timelines.values()].find((own) => own.signals.includes(name)),
        signal,
      ),
    );
  return el(
    ".stack",
    heading,
    watcher,
    alerts,
    el("section.card.monitor", { "aria-label": "Live" }, waves, numbers),
    history,
    el(".columns", card("Trust", trust), card("Limits", limits)),
    card("Reports", reports),
    el("details.card", { ontoggle: listQuarantine }, el("summary", "Quarantined data"), held),
    card(
      "Recent alerts",
      past,
      el("a", { href: `#/alerts?patient=${id}` }, "All alerts of this patient"),
    ),
    card("Who did what", record),
  );
}

/** Each as [text, path, query, length]. The daemon refuses a report on over 3 days of a waveform. */
function reportLinks({ signals }) {
  const query = {
    timezone: Intl.DateTimeFormat().resolvedOptions().timeZone,
    unit: shownUnit("mg/dL"),
  };
  const fits = (days) =>
    Object.values(signals).every(
      ({ form, first, last }) =>
        form !== "waveform" || ms(last) - Math.max(ms(first), now() - days * DAY) <= 3 * DAY,
    );
  const periods = [
    ["24 hours", 1],
    ["14 days", 14],
    ["90 days", 90],
  ].filter(([, days]) => fits(days));
  return [
    ...periods.map(([text, days]) => [`Last ${text}`, "report", query, days * DAY]),
    ...(signals.glucose ? [["90 days of glucose as CSV", "glucose.csv", {}, 90 * DAY]] : []),
  ];
}

function sweepOf(id, name) {
  const sweep = new Sweep(name, { hasScale: true });
  const recent = get(`patients/${id}/signals/${name}`, {
    start: iso(now() - 20 * SECOND),
    points: 4_000,
  });
  recent
    .then(({ pieces, reconstructed }) => sweep.begin(pieces.map(prepare), reconstructed.at(-1)))
    .catch(() => {}); // it fills by itself
  return sweep;
}

export function enrolmentOf({ progress, reason }) {
  if (reason === "reconstructed") return "Reconstructed, so judged only by its timing";
  return reason === "enrolled"
    ? "Enrolled"
    : [
        el("progress", { value: progress, "aria-hidden": "true" }),
        ` ${Math.floor(progress * 100)}%, ${reason}`,
      ];
}

export function snoozeLine(id, { rule, until, by, note }) {
  const text = `${ruleName(rule)} is snoozed until ${moment(until, minutes)}, by ${by}${note && ` (${note})`}.`;
  return el(
    ".actions.snooze",
    text,
    canAct() && el("button", { onclick: attempt(() => unsnooze(id, rule)) }, "End snooze"),
  );
}

function careButtons(id, { state }) {
  const button = (text, act) => el("button", { onclick: () => act(id) }, text);
  return el(
    ".actions.tools",
    state === "monitored" ? button("Pause", pause) : button("Resume", resume),
    state !== "discharged" && button("Discharge", discharge),
  );
}
