// What an alert rests on beside its formula, drawn: a forecast with its bound, or a shape's match.

import { colour, signalColour } from "./canvas.js";
import { el } from "./dom.js";
import { figure } from "./evidence.js";
import { drawForecast, forecastTimes, forecastWords } from "./forecasts.js";
import {
  amount,
  duration,
  localised,
  ms,
  scaleOf,
  SECOND,
  shownUnit,
  signalName,
} from "./format.js";

export function forecastFigures({ evidence, explanation }) {
  const { forecast, parameters, units, prediction } = evidence;
  const [times, scale] = [forecastTimes(forecast), scaleOf("mg/dL")];
  const points = (values) => values.map((value, i) => [times[i], value * scale]);
  const limits = Object.entries(parameters)
    .filter(([name]) => units[name] === "mg/dL")
    .map(([name, value]) => ({
      name: `${signalName(name)}, ${amount(value, "mg/dL")}`,
      points: [ms(forecast.time), times.at(-1)].map((time) => [time, value * scale]),
      colour: colour("quiet"),
      dashed: true,
    }));
  const lines = [
    {
      name: "Forecast and its 90% interval",
      points: [...points(forecast.lower), ...points(forecast.upper)],
      colour: forecast.trusted ? signalColour("glucose") : colour("quiet"),
      mark: "hollow",
    },
    ...limits,
  ];
  const under = (pen, x, y) => drawForecast(pen, forecast, { x, y: (value) => y(value * scale) });
  return el(
    ".figures",
    figure(`Glucose, in ${shownUnit("mg/dL")}`, forecastWords(forecast), lines, {
      isTimed: true,
      under,
    }),
    prediction?.bound != null && boundFigure(prediction, times, explanation.foreseen),
  );
}

/** A formula's margin over the time ahead: on the forecast, and at worst. */
function boundFigure({ robustness, bound, confidence, ahead_s }, times, { words, unit }) {
  const start = 2 * times[0] - times[1];
  const level = (value) =>
    [start, start + ahead_s * SECOND].map((time) => [time, value * scaleOf(unit)]);
  const [sure, ahead] = [`${Math.round(confidence * 100)}%`, duration(ahead_s * SECOND)];
  const lines = [
    { name: "On the forecast", points: level(robustness), colour: signalColour("glucose") },
    { name: `${sure} bound`, points: level(bound), colour: colour("high-text") },
    { name: "It fails below", points: level(0), colour: colour("quiet"), dashed: true },
  ];
  const caption = `On the forecast, the least margin within ${ahead} by which ${localised(words)} is ${amount(robustness, unit)}. For this patient the true margin is above the bound, here ${amount(bound, unit)}, ${sure} of the time.`;
  const title = `The margin${unit ? `, in ${shownUnit(unit)}` : ""}`;
  return figure(title, caption, lines, { isTimed: true });
}

export const shapeFigures = ({ shapes }) =>
  el(
    ".figures",
    Object.entries(shapes).map(([name, match]) => shapeFigure(name, match)),
  );

function shapeFigure(name, { signal, unit, start, step_s, observed }) {
  const points = observed.flatMap((value, i) =>
    value === null ? [] : [[ms(start) + i * step_s * SECOND, value * scaleOf(unit)]],
  );
  const span = (observed.length - 1) * step_s * SECOND;
  const isTimed = span >= 2 * SECOND;
  return figure(
    `${signalName(name)}${unit ? `, in ${shownUnit(unit)}` : ""}`,
    `The shape was found within these ${isTimed ? duration(span) : `${Math.round(span)} ms`}.`,
    [{ name: signalName(signal), points, colour: signalColour(signal) }],
    { isTimed },
  );
}
