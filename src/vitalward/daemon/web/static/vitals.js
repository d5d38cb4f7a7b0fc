// The large numbers. A stale one is struck through, and one that is in alarm or in doubt says so.

import { el, icon } from "../shared/dom.js";
import { age, ms, number, shownUnit } from "../shared/format.js";
import { now } from "./live.js";
import { worstFirst } from "./standing.js";

// From the fastest rise down, in mg/dL a minute: the usual steps of a sensor's arrows.
const TRENDS = [
  [3, "rising very fast", -90],
  [2, "rising fast", -90],
  [1, "rising", -45],
  [-0.999, "steady", 0],
  [-1.999, "falling", 45],
  [-2.999, "falling fast", 90],
  [-Infinity, "falling very fast", 90],
];

// Beats a minute. Two sensors on one heart stay closer than this.
const RATES_APART = 20;

const VITALS = {
  glucose: { name: "Glucose", signal: "glucose", unit: "mg/dL" },
  heart_rate: { name: "Heart rate", signal: "ecg", unit: "/min" },
  pulse_rate: { name: "Pulse", signal: "ppg", unit: "/min" },
  spo2: { name: "SpO₂", signal: "spo2", unit: "%" },
  iob: { name: "Insulin on board", signal: "bolus", unit: "U" },
};

/** All that `vital` shows, as plain values, for each number that the patient has ever had. */
export const readingsOf = (patient) =>
  Object.keys(VITALS)
    .filter((key) => patient.freshness[key])
    .map((key) => reading(patient, key));

function reading(patient, key) {
  const { signal, unit } = VITALS[key];
  const isStale = patient.freshness[key] === "stale";
  const active = worstFirst(
    patient.alerts.filter((alert) => !alert.resolved && alert.signals.includes(signal)),
  );
  const isManipulated = patient.trust[signal] === "manipulated";
  const isGlucose = key === "glucose";
  const since = isGlucose && age(now() - ms(patient.glucose_time));
  // A tile has no room for both rates, and a pulse that goes on tells a loose lead from an arrest.
  // One too poor or too old to lower the alarm must not reassure either.
  const pulse =
    key === "heart_rate" &&
    active[0]?.priority !== "high" &&
    patient.freshness.pulse_rate === "fresh" &&
    patient.pulse_rate != null &&
    Math.abs(patient.pulse_rate - (patient.heart_rate ?? 0)) > RATES_APART &&
    `pulse ${patient.pulse_rate}`;
  // The forecast expects a low to be treated, so beside an alarm its number would reassure.
  const isForeseen =
    isGlucose &&
    !isStale &&
    !isManipulated &&
    active.every((alert) => alert.priority === "low" && alert.kind !== "predictive") &&
    patient.freshness.glucose_forecast === "fresh" &&
    patient.glucose_forecast != null &&
    !patient.forecast_untrusted;
  return {
    key,
    ahead: isForeseen && `${number(patient.glucose_forecast, unit)} in 30 min`,
    text: number(patient[key] ?? "?", unit),
    trend:
      isGlucose &&
      !isStale &&
      patient.glucose_rate != null &&
      TRENDS.find(([least]) => patient.glucose_rate >= least).slice(1),
    alarm: !isStale && active.find((alert) => alert.kind === "physiological")?.priority,
    note: [isStale && "stale", since, isManipulated && "may be false", pulse]
      .filter(Boolean)
      .join(", "),
    isStale,
    isManipulated,
  };
}

export function vital({ key, ahead, text, trend, alarm, note, isStale, isManipulated }) {
  const arrow =
    trend &&
    el(
      "span.trend",
      { role: "img", "aria-label": trend[0], title: trend[0] },
      icon(trend[0].includes("very") ? "arrows" : "arrow"),
    );
  if (arrow) arrow.style.rotate = `${trend[1]}deg`;
  return el(
    `.vital.${key}.${alarm ? `alarmed.${alarm}` : ""}.${isManipulated ? "doubted" : ""}`,
    el("span.label", VITALS[key].name, " ", el("small", shownUnit(VITALS[key].unit))),
    el("span.figure", el(isStale ? "s.value" : "span.value", text), arrow),
    el("small.age", note, ahead && el("span.ahead", { title: "Forecast" }, ahead)),
  );
}
