// Drawing one signal's pieces: samples, readings or an envelope, as the API gives them.

import { ms, SECOND } from "./format.js";

// Where readings beyond the sensor's range are drawn, in mg/dL.
const BEYOND = { Low: 39, High: 401 };

/** A piece with its times worked out. `low` and `high` are the same array for plain samples. */
export function prepare(piece) {
  const [start, step] = [ms(piece.start), (piece.step_s ?? 0) * SECOND];
  const numbers = (values) =>
    Float64Array.from(values, (value) =>
      typeof value === "number" ? value : (BEYOND[value] ?? NaN),
    );
  const low = numbers(piece.low ?? piece.values);
  const high = piece.high ? numbers(piece.high) : low;
  const first = piece.high ? start + step / 2 : start;
  const timeAt = piece.offsets_s
    ? (i) => start + piece.offsets_s[i] * SECOND
    : (i) => first + i * step;
  return { step, low, high, timeAt, values: piece.values, start, end: timeAt(low.length - 1) };
}

/** The index of a piece's first sample at or after a time. */
function indexAt(piece, time) {
  let [first, stop] = [0, piece.low.length];
  while (first < stop) {
    const middle = (first + stop) >> 1;
    if (piece.timeAt(middle) < time) first = middle + 1;
    else stop = middle;
  }
  return first;
}

/** Call `visit(piece, index)` for the samples in a range of time, and `beyond` more at each end. */
export function eachSample(trace, start, end, visit, beyond = 0) {
  for (const piece of trace.pieces ?? []) {
    if (piece.end < start - piece.step || piece.start > end + piece.step) continue;
    const stop = Math.min(indexAt(piece, end) + beyond, piece.low.length);
    for (let i = Math.max(indexAt(piece, start) - beyond, 0); i < stop; i++) visit(piece, i);
  }
}

export function valueRange(traces, start, end) {
  let [low, high] = [Infinity, -Infinity];
  for (const trace of traces) {
    eachSample(trace, start, end, (piece, i) => {
      if (piece.low[i] < low) low = piece.low[i];
      if (piece.high[i] > high) high = piece.high[i];
    });
  }
  return [low, high];
}

/** The known sample nearest a time, as {time, low, high, value}, if one is within `reach`. */
export function nearest(trace, time, reach) {
  let best = null;
  eachSample(trace, time - reach, time + reach, (piece, i) => {
    const at = piece.timeAt(i);
    if (
      !Number.isNaN(piece.low[i]) &&
      (!best || Math.abs(at - time) < Math.abs(best.time - time))
    ) {
      best = { time: at, low: piece.low[i], high: piece.high[i], value: piece.values?.[i] };
    }
  });
  return best;
}

/** A line that breaks at every gap. Samples that share a pixel become its lowest and highest. */
export function drawLine(pen, trace, { start, end, x, y }, hold = 0) {
  let [column, last, low, high, isJoined] = [null, -Infinity, 0, 0, false];
  const flush = () => {
    if (column === null) return;
    if (!isJoined) pen.moveTo(column - 0.5, y(low));
    pen.lineTo(column, y(low));
    if (high > low) pen.lineTo(column, y(high));
  };
  const add = (piece, i) => {
    if (Number.isNaN(piece.low[i])) return;
    const time = piece.timeAt(i);
    const [at, follows] = [x(time), time - last <= Math.max(hold, 1.5 * piece.step + 2)];
    if (follows && at - column < 0.5)
      [low, high] = [Math.min(low, piece.low[i]), Math.max(high, piece.high[i])];
    else {
      flush();
      [column, low, high, isJoined] = [at, piece.low[i], piece.high[i], follows];
    }
    last = time;
  };
  pen.beginPath();
  eachSample(trace, start, end, add, 1);
  flush();
  pen.stroke();
}

/** An envelope, as a bar from the lowest to the highest value of each step. */
export function drawEnvelope(pen, trace, { start, end, x, y }) {
  const add = (piece, i) => {
    if (Number.isNaN(piece.low[i])) return;
    const [left, width] = [x(piece.timeAt(i) - piece.step / 2), x(piece.step) - x(0)];
    pen.rect(
      left,
      y(piece.high[i]) - 0.75,
      Math.max(width, 1),
      y(piece.low[i]) - y(piece.high[i]) + 1.5,
    );
  };
  pen.beginPath();
  eachSample(trace, start, end, add, 1);
  pen.fill();
}

export const isEnvelope = (trace) => trace.pieces?.some((piece) => piece.low !== piece.high);

/** Readings as solid dots, or with `diamond` as the larger marks of finger sticks. */
export function drawDots(pen, trace, { start, end, x, y }, radius, diamond = false) {
  pen.beginPath();
  eachSample(trace, start, end, (piece, i) => {
    const [cx, cy] = [x(piece.timeAt(i)), y(piece.high[i])];
    pen.moveTo(cx + radius, cy);
    if (!diamond) pen.arc(cx, cy, radius, 0, 2 * Math.PI);
    else
      for (const [dx, dy] of [
        [0, 1],
        [-1, 0],
        [0, -1],
      ])
        pen.lineTo(cx + dx * radius, cy + dy * radius);
  });
  pen.fill();
}

/** A rate that holds until the next, for at most `hold`. */
export function drawSteps(pen, trace, { start, end, x, y }, hold) {
  const points = [];
  eachSample(trace, start - hold, end, (piece, i) => points.push([piece.timeAt(i), piece.high[i]]));
  pen.beginPath();
  points.forEach(([time, value], i) => {
    const until = Math.min(points[i + 1]?.[0] ?? end, time + hold);
    pen.rect(x(time), y(value), x(until) - x(time), y(0) - y(value));
  });
  pen.fill();
}
