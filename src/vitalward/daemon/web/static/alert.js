// One alert: what to do about it, the signals around it, why it fired, and the data it holds back.

import { alertBadge } from "../shared/badges.js";
import { card, el, facts, fill, refill } from "../shared/dom.js";
import { alertFacts, explanationCards } from "../shared/explanation.js";
import { duration, HOUR, localised, moment, ms, SECOND } from "../shared/format.js";
import { DIABETES_SIGNALS, RATE_SIGNALS } from "../shared/panels.js";
import { rangeAround } from "../shared/timeline.js";
import { get, iso } from "./api.js";
import { attempt, form, noteField } from "./forms.js";
import { acknowledge, snooze } from "./handling.js";
import { canAct, now, on, patientOf, SYSTEM } from "./live.js";
import { chartOf, snoozeLine } from "./patient.js";
import { loaded, quarantine } from "./sections.js";
import { nameOf, statusOf } from "./standing.js";
import { readingsOf, vital } from "./vitals.js";

const FAMILIES = [DIABETES_SIGNALS, ["ecg", "ecg_2", "ppg", "abp", ...RATE_SIGNALS]];
const QUARANTINE_AROUND = 6 * HOUR;

export function alertView(id, signal) {
  const [heading, summary, handling, chart, reasons, held] = [
    ".heading",
    ".stack",
    ".stack",
    ".stack",
    ".stack",
    ".stack",
  ].map((selector) => el(selector));
  let [shown, handled] = [null, null];

  function show(alert) {
    if (!shown && alert.patient !== SYSTEM && alert.signals.length)
      fill(
        chart,
        loaded(
          () => get(`patients/${alert.patient}`),
          (details) => around(alert, details),
          signal,
        ),
      );
    shown = alert;
    const patient =
      alert.patient === SYSTEM
        ? nameOf(SYSTEM)
        : el("a", { href: `#/patients/${alert.patient}` }, alert.patient);
    refill(heading, [alert.priority, alert.sounding], () =>
      el("h1.alert-title", patient, alertBadge(alert, alert.sounding)),
    );
    const late =
      alert.age_s > 60 &&
      `${duration(alert.age_s * SECOND)} late${alert.history ? ", in backfill" : ""}`;
    const ended = alert.evidence.ended_by && `a ${alert.evidence.ended_by}`;
    fill(
      summary,
      el("p.lead", localised(alert.summary)),
      facts([
        ["Status", statusOf(alert)],
        ...alertFacts(alert),
        ["Ended by", ended],
        ["Learned of", late],
      ]),
    );
    refill(reasons, [alert.evidence, alert.explanation, alert.priority], () =>
      explanationCards(alert),
    );
    showHandling();
    return [];
  }

  // The form is made once, so that a note being typed outlasts a change in the alert.
  const send = async ({ note }) => {
    await acknowledge(shown, note);
    answer.reset();
    await watcher.reload();
  };
  const answer = form(send, noteField(), [
    el("button.primary", "Acknowledge"),
    el("button", { type: "button", onclick: attempt(() => snooze(shown)) }, "Snooze"),
  ]);
  const standing = el(".stack");

  function showHandling() {
    const { acknowledged, patient, rule } = shown;
    const snoozes = patientOf(patient).snoozes.filter((own) => own.rule === rule);
    refill(standing, [acknowledged, snoozes], () => [
      acknowledged &&
        el(
          "p",
          `Acknowledged by ${acknowledged.by} at ${moment(acknowledged.time)}`,
          acknowledged.note ? [": ", el("q", acknowledged.note)] : ".",
        ),
      !canAct() &&
        !acknowledged &&
        el("p.quiet", "Only a clinician can acknowledge or snooze an alert."),
      snoozes.map((own) => snoozeLine(patient, own)),
    ]);
    answer.classList.toggle("answered", Boolean(acknowledged));
    refill(handling, 0, () => [standing, canAct() && answer]);
  }

  function around(alert, details) {
    const related = FAMILIES.filter((family) =>
      alert.signals.some((name) => family.includes(name)),
    ).flat();
    const range = rangeAround(alert);
    const signals = Object.keys(details.signals).filter(
      (name) =>
        alert.signals.includes(name) ||
        (related.includes(name) && !(RATE_SIGNALS.includes(name) && alert.kind === "integrity")),
    );
    const timeline = chartOf(details, signals, range, signal);
    Object.assign(timeline.parameters, alert.evidence.parameters);
    const times = {
      start: iso(ms(alert.raised) - QUARANTINE_AROUND),
      end: iso(Math.min(ms(alert.raised) + QUARANTINE_AROUND, now() + HOUR)),
    };
    const ranges = alert.signals.map((name) => ({ signal: name, ...times, limit: 20 }));
    fill(
      held,
      card(
        "Quarantined data around this alert",
        quarantine(alert.patient, ranges, () => timeline, signal),
      ),
    );
    return signals.length > 0 && card("Signals", timeline.node);
  }

  const watcher = loaded(() => get(`alerts/${id}`), show, signal, 30_000);
  const numbers = el(".numbers.inline", { "aria-label": "The patient now" });
  on(
    "ward",
    () => {
      if (!shown) return;
      const readings = readingsOf(patientOf(shown.patient));
      refill(
        numbers,
        readings,
        () => readings.length > 0 && [el("span.quiet", "Now"), readings.map(vital)],
      );
      const { alerts, snoozes } = patientOf(shown.patient);
      if (
        handled === (handled = JSON.stringify([alerts.find((alert) => alert.id === id), snoozes]))
      )
        return;
      showHandling();
      watcher.reload();
    },
    signal,
  );
  return el(
    ".stack",
    el(".toolbar", heading, numbers),
    watcher,
    el("section.card.summary", summary, handling),
    chart,
    reasons,
    held,
  );
}
