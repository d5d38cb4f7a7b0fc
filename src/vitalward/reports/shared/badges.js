// How priorities, kinds of alert and verdicts look. Each has a symbol and a word besides its colour.

import { el, icon } from "./dom.js";
import { localised, ruleName, signalName } from "./format.js";

export const PRIORITIES = ["high", "medium", "low"];
export const MARKS = { high: "!!!", medium: "!!", low: "!" };
export const KINDS = {
  physiological: "Patient",
  predictive: "Forecast",
  technical: "Technical",
  integrity: "Integrity",
};
// Worst first.
export const VERDICTS = {
  manipulated: "Manipulated",
  cannot_judge: "Cannot judge",
  enrolling: "Learning",
  consistent: "Consistent",
};

export const alertName = (alert) =>
  alert.rule === "SignalStale" ? `${signalName(alert.signals[0])} lost` : ruleName(alert.rule);

/** An alert's priority, kind and name. It is filled while it still asks for someone. */
export function alertBadge(alert, isLoud, ...more) {
  const label = `${alert.priority} priority, ${KINDS[alert.kind].toLowerCase()} alert:`;
  return el(
    `span.alert.${alert.priority}.${alert.kind}.${isLoud ? "loud" : ""}`,
    el(
      "span.marks",
      { role: "img", "aria-label": label, title: label.slice(0, -1) },
      MARKS[alert.priority],
      icon(alert.kind),
    ),
    el("strong", alertName(alert)),
    ...more,
  );
}

/** A line in a list of alerts. */
export function alertRow(alert, attributes, { isLoud, patient, status }) {
  return el(
    `${attributes.href ? "a" : "button"}.alert-row`,
    attributes,
    alertBadge(alert, isLoud),
    el("span.what", patient && el("b", patient), localised(alert.summary)),
    el("span.quiet", status),
  );
}

export const verdictBadge = (verdict, text = VERDICTS[verdict]) =>
  el(`span.verdict.${verdict}`, icon(verdict), text);
