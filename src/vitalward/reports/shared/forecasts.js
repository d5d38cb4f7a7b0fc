// A glucose forecast: hollow and fading inside its interval, and grey if it is not to be trusted.

import { colour, signalColour } from "./canvas.js";
import { amount, duration, minutes, moment, ms, SECOND } from "./format.js";

// The horizon that is put in words, as an index of a forecast's steps.
const HALF_HOUR = 5;
const NOTABLE_PERCENT = 5;

export const forecastTimes = ({ time, step_s, predicted }) =>
  predicted.map((_, i) => ms(time) + (i + 1) * step_s * SECOND);

/** The lowest and highest predicted values in a range of time. The interval may run off a chart. */
export function forecastRange(forecast, start, end) {
  const times = forecast?.predicted ? forecastTimes(forecast) : [];
  const seen = times.flatMap((time, i) =>
    start <= time && time <= end ? forecast.predicted[i] : [],
  );
  return [Math.min(...seen), Math.max(...seen)];
}

/** `x` takes a time and `y` mg/dL. */
export function drawForecast(pen, forecast, { x, y }) {
  const [xs, { predicted, lower, upper, trusted }] = [forecastTimes(forecast).map(x), forecast];
  const fade = (i) => 1 - (0.65 * i) / xs.length;
  const radius = Math.min((xs[1] - xs[0]) / 2 - 0.75, 3);
  pen.save();
  pen.fillStyle = pen.strokeStyle = trusted ? signalColour("glucose") : colour("quiet");
  for (let i = 1; i < xs.length; i++) {
    const [left, right] = [Math.round(xs[i - 1]), Math.round(xs[i])];
    const slice = new Path2D(
      `M${left} ${y(lower[i - 1])}L${right} ${y(lower[i])}V${y(upper[i])}L${left} ${y(upper[i - 1])}z`,
    );
    pen.globalAlpha = (trusted ? 0.2 : 0.12) * fade(i);
    pen.fill(slice);
  }
  pen.lineWidth = 1.25;
  pen.setLineDash(trusted ? [] : [2, 2]);
  for (let i = 0; i < xs.length && radius > 1; i++) {
    pen.globalAlpha = fade(i);
    pen.beginPath();
    pen.arc(xs[i], y(predicted[i]), radius, 0, 2 * Math.PI);
    pen.stroke();
  }
  pen.restore();
}

/** What a forecast says, or why there is none. */
export function forecastWords(forecast) {
  if (!forecast.predicted) return `No forecast: ${forecast.reason}.`;
  const [value, low, high] = ["predicted", "lower", "upper"].map((path) =>
    amount(forecast[path][HALF_HOUR], "mg/dL"),
  );
  const ahead = duration((HALF_HOUR + 1) * forecast.step_s * SECOND);
  const made = `made at ${moment(forecast.time, minutes)}`;
  const percent = Math.round(forecast.low_risk_percent);
  const risk = percent >= NOTABLE_PERCENT ? ` The chance of a low is ${percent}%.` : "";
  return forecast.trusted
    ? `Forecast ${made}: ${value} after ${ahead}, and 9 times in 10 between ${parseFloat(low)} and ${high}.${risk}`
    : `The forecast ${made} is untrusted: the recent readings are unlike those that it learned from.`;
}
