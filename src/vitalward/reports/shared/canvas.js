// What every chart needs: a sharp canvas, the theme's colours, and axes with round ticks.

import { clock, date, DAY, HOUR, MINUTE, minutes, SECOND, zoneOffset } from "./format.js";

// The margins beside a time axis.
export const [LEFT, RIGHT] = [40, 8];

const colours = new Map();
addEventListener("preferences", () => colours.clear(), { capture: true });

/** A colour of theme.css. A signal without its own gets that of the text. */
export function colour(name) {
  if (!colours.has(name)) {
    const probe = document.body.appendChild(document.createElement("span"));
    probe.style.color = `var(--${name}, var(--text))`;
    colours.set(name, getComputedStyle(probe).color);
    probe.remove();
  }
  return colours.get(name);
}

export const signalColour = (name) => colour(`signal-${name.replace(/^ecg_\d+$/, "ecg")}`);
export const FONT = "12px system-ui, sans-serif";

/** A cleared context that draws in CSS pixels. */
export function surface(canvas) {
  const [width, height, ratio] = [canvas.clientWidth, canvas.clientHeight, devicePixelRatio];
  const size = [Math.round(width * ratio), Math.round(height * ratio)];
  if (canvas.width !== size[0] || canvas.height !== size[1]) [canvas.width, canvas.height] = size;
  const pen = canvas.getContext("2d");
  pen.setTransform(ratio, 0, 0, ratio, 0, 0);
  pen.clearRect(0, 0, width, height);
  Object.assign(pen, { font: FONT, lineJoin: "round", textBaseline: "middle" });
  return { pen, width, height };
}

/** Call `draw` whenever a canvas changes size. */
export const onResize = (canvas, draw) =>
  new ResizeObserver(() => canvas.clientWidth && draw()).observe(canvas);

export const linear = (from, to, low, high) => (value) =>
  low + ((value - from) / (to - from)) * (high - low);

export function rule(pen, x0, y0, x1, y1, stroke, dashes = []) {
  Object.assign(pen, { strokeStyle: stroke, lineWidth: 1 });
  pen.setLineDash(dashes);
  pen.beginPath();
  pen.moveTo(Math.round(x0) + 0.5, Math.round(y0) + 0.5);
  pen.lineTo(Math.round(x1) + 0.5, Math.round(y1) + 0.5);
  pen.stroke();
  pen.setLineDash([]);
}

export function label(pen, text, x, y, textAlign = "left", fillStyle = colour("quiet")) {
  Object.assign(pen, { textAlign, fillStyle });
  pen.fillText(text, x, y);
}

export function ticks(low, high, most) {
  const rough = (high - low) / most;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const found = [];
  for (let n = Math.ceil(low / step); n * step <= high && found.length <= most; n++)
    found.push(Number((n * step).toPrecision(10)));
  return found;
}

const STEPS = [
  200,
  ...[1, 2, 5, 10, 30].map((n) => n * SECOND),
  ...[1, 2, 5, 10, 30].map((n) => n * MINUTE),
  ...[1, 2, 3, 6, 12].map((n) => n * HOUR),
  ...[1, 2, 7, 14, 28, 91, 364, 3_640].map((n) => n * DAY),
];

/** Round local times in a range, each as [time, text]. */
export function timeTicks(start, end, most) {
  const step = STEPS.find((size) => (end - start) / size <= most) ?? end - start;
  const found = [];
  if (!(step > 0)) return found;
  for (let local = Math.ceil((start + zoneOffset(start)) / step) * step; ; local += step) {
    const time = local - zoneOffset(local - zoneOffset(local));
    if (!(time <= end)) return found;
    const format = step < MINUTE ? clock : local % DAY ? minutes : date;
    found.push([time, time % SECOND ? "" : format(time)]);
  }
}

/** Shade a verdict's span. Each verdict has its own texture: crossed, hatched or dotted. */
export function shade(pen, verdict, x, y, width, height) {
  const key = `texture-${verdict}`;
  if (!colours.has(key)) {
    const tile = new OffscreenCanvas(10, 10).getContext("2d");
    Object.assign(tile, {
      fillStyle: colour(verdict),
      strokeStyle: colour(verdict),
      globalAlpha: verdict === "manipulated" ? 0.14 : 0.06,
    });
    tile.fillRect(0, 0, 10, 10);
    tile.globalAlpha = 0.24;
    if (verdict === "enrolling") tile.fillRect(4, 4, 1.5, 1.5);
    else tile.stroke(new Path2D(`M0 10L10 0${verdict === "manipulated" ? "M0 0L10 10" : ""}`));
    colours.set(key, pen.createPattern(tile.canvas, "repeat"));
  }
  pen.fillStyle = colours.get(key);
  pen.fillRect(x, y, width, height);
}
