// Times, amounts and names as people read them. Times are epoch milliseconds.

import { preferences } from "./preferences.js";

export const [SECOND, MINUTE, HOUR, DAY] = [1e3, 60e3, 3_600e3, 86_400e3];
const MG_DL_PER_MMOL_L = 18.016;

export const ms = (time) => (typeof time === "string" ? Date.parse(time) : time);

let zone;
/** Show times in an IANA time zone, and not in the browser's. */
export const useZone = (name) => (zone = name);

const formatter = (options, locale) => {
  const formats = {};
  const make = () =>
    new Intl.DateTimeFormat(locale, { hourCycle: "h23", timeZone: zone, ...options });
  return (time) => (formats[zone] ??= make()).format(ms(time));
};
const year = formatter({ year: "numeric" });
const withOffset = formatter({ timeZoneName: "longOffset" }, "en-US");

/** How far the clocks shown are ahead of UTC at a time. */
export function zoneOffset(time) {
  const [, sign, hours, rest] = withOffset(time).match(/GMT(.)(\d\d):(\d\d)/) ?? [0, "+", 0, 0];
  return (sign === "+" ? 1 : -1) * (hours * HOUR + rest * MINUTE);
}

export const minutes = formatter({ hour: "2-digit", minute: "2-digit" });
export const clock = formatter({ hour: "2-digit", minute: "2-digit", second: "2-digit" });
export const date = formatter({ day: "numeric", month: "short" });
export const fullDate = formatter({ day: "numeric", month: "short", year: "numeric" });

/** The time of day, with the date unless that is today. */
export function moment(time, format = clock) {
  const now = Date.now();
  if (fullDate(time) === fullDate(now)) return format(time);
  return `${(year(time) === year(now) ? date : fullDate)(time)}, ${format(time)}`;
}

export function duration(span) {
  const [size, unit] = [
    [DAY, "d"],
    [HOUR, "h"],
    [MINUTE, "min"],
  ].find(([size]) => span >= 2 * size || (span === size && size < DAY)) ?? [SECOND, "s"];
  return `${Math.floor(Math.max(span, 0) / size)} ${unit}`;
}

export const age = (span) =>
  span < MINUTE ? "just now" : `${duration(span - (span % MINUTE))} ago`;

const isConverted = (unit) => preferences.unit === "mmol/L" && unit?.startsWith("mg/dL");
export const shownUnit = (unit) =>
  isConverted(unit) ? unit.replace("mg/dL", "mmol/L") : (unit ?? "");
export const scaleOf = (unit) => (isConverted(unit) ? 1 / MG_DL_PER_MMOL_L : 1);

/** A value in the unit shown. "Low" and "High" stay as they are. */
export function number(value, unit) {
  if (typeof value !== "number") return value ?? "unknown";
  const shown = value * scaleOf(unit);
  if (unit === "mg/dL") return shown.toFixed(isConverted(unit) ? 1 : 0);
  return String(
    Math.abs(shown) >= 100
      ? Math.round(shown)
      : Number(shown.toPrecision(Math.abs(shown) < 1 ? 2 : 3)),
  );
}

export function amount(value, unit) {
  if (unit === "s" && value >= 120 && value % 60 === 0)
    return value % 3_600 ? `${value / 60} min` : `${value / 3_600} h`;
  return typeof value === "number"
    ? `${number(value, unit)} ${shownUnit(unit)}`.replace(" /", "/").trim()
    : number(value);
}

/** A sentence from the daemon, with its glucose in the unit shown. */
export function localised(text) {
  const convert = (whole, value, unit) => (isConverted(unit) ? amount(Number(value), unit) : whole);
  return text
    .replace(/(\d+(?:\.\d+)?) (mg\/dL(?:\/min)?)/g, convert)
    .replace(/\b(ecg|ppg|abp)\b/g, (name) => name.toUpperCase());
}

export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const count = (n, noun) => `${n.toLocaleString()} ${noun}${n === 1 ? "" : "s"}`;

const SIGNALS = {
  glucose_reference: "Finger stick",
  long_acting: "Long-acting",
  abp: "Arterial pressure",
  spo2: "SpO₂",
  iob: "Insulin on board",
  net_iob: "Net insulin on board",
  net_iob_rate: "Change in net insulin on board",
  glucose_low_risk: "The chance of a low",
};
export const signalName = (name) => SIGNALS[name] ?? capital(localised(name.replaceAll("_", " ")));

/** "GlucoseUrgentLow" becomes "Glucose urgent low". */
export const ruleName = (rule) =>
  signalName(rule.replace(/(?<=[a-z])(?=[A-Z\d])/g, " ").toLowerCase());
