// Which alerts and patients come first, and how an alert's or a patient's standing is put in words.

import { alertBadge, alertRow, PRIORITIES, verdictBadge, VERDICTS } from "../shared/badges.js";
import { el, icon } from "../shared/dom.js";
import { minutes, moment, ms, signalName } from "../shared/format.js";
import { SYSTEM } from "./live.js";

/** Priority first. Then the active before the ended, the unanswered, and the patient's own. */
export const severity = (alert) =>
  8 * (3 - PRIORITIES.indexOf(alert.priority)) +
  4 * !alert.resolved +
  2 * alert.sounding +
  (alert.kind === "physiological");
export const worstFirst = (alerts) =>
  alerts.toSorted((a, b) => severity(b) - severity(a) || ms(b.raised) - ms(a.raised));
export const nameOf = (patient) => (patient === SYSTEM ? "System" : patient);

export function statusOf(alert) {
  if (alert.withdrawn) return "Withdrawn: later data disproved it";
  const handling = alert.acknowledged
    ? `acknowledged by ${alert.acknowledged.by}`
    : alert.snoozed_until
      ? `snoozed until ${moment(alert.snoozed_until, minutes)}`
      : alert.on_screen && (alert.escalated ? "escalated, not acknowledged" : "not acknowledged");
  return [alert.resolved ? "Ended" : "Active", handling].filter(Boolean).join(", ");
}

/** A badge that also says, in a word or a symbol, what has become of the alert. */
export function handledBadge(alert) {
  const notes = [
    alert.resolved && "ended",
    alert.snoozed_until
      ? [icon("muted"), ` ${minutes(alert.snoozed_until)}`]
      : alert.acknowledged
        ? icon("check")
        : alert.escalated && "escalated",
  ];
  return alertBadge(
    alert,
    alert.sounding,
    notes.filter(Boolean).map((note) => el("span.note", { title: statusOf(alert) }, note)),
  );
}

export function alertList(alerts, { withPatient = false, empty }) {
  const row = (alert) =>
    alertRow(
      alert,
      { href: `#/alerts/${alert.id}` },
      {
        isLoud: alert.sounding,
        patient: withPatient && nameOf(alert.patient),
        status: `${moment(alert.raised)} · ${statusOf(alert)}`,
      },
    );
  return alerts.length ? el(".alert-list", alerts.map(row)) : el("p.quiet", empty);
}

const RATE_OF = { ecg: "heart_rate", ppg: "pulse_rate", glucose: "glucose" };

/** The verdicts that still speak of the present. A finding of manipulation always does. */
export function currentTrust({ trust, freshness }) {
  const isStale = (signal) => freshness[RATE_OF[signal] ?? "heart_rate"] === "stale";
  return Object.entries(trust).filter(
    ([signal, verdict]) => verdict === "manipulated" || !isStale(signal),
  );
}

/** The worst verdict, naming its signals. A model that is still learning does not hide the others. */
export function trustBadges(patient) {
  const trust = currentTrust(patient);
  const having = (verdict) =>
    trust.filter(([, own]) => own === verdict).map(([signal]) => signalName(signal));
  const [worst, next] = Object.keys(VERDICTS).filter((verdict) => having(verdict).length);
  if (!worst) return el("span.verdict.enrolling", icon("unknown"), "No data to check");
  const badge = (verdict) =>
    verdictBadge(verdict, `${having(verdict).join(", ")} ${VERDICTS[verdict].toLowerCase()}`);
  return worst === "enrolling" && next ? [badge(next), badge(worst)] : badge(worst);
}

export function careBadge({ state, until, readmitted }) {
  const text =
    {
      paused: until ? `Paused until ${moment(until, minutes)}` : "Paused",
      discharged: "Discharged",
    }[state] ??
    (readmitted && "Readmitted");
  return text && el("span.care", state !== "monitored" && icon("pause"), text);
}
