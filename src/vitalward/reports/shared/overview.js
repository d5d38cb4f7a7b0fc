// The strip under a chart: its first signal over a longer time, with the chart's range marked.

import { MARKS } from "./badges.js";
import { colour, label, LEFT, linear, RIGHT, surface, timeTicks } from "./canvas.js";
import { el } from "./dom.js";
import { ms } from "./format.js";
import { followGestures } from "./gestures.js";
import { drawTrace } from "./panels.js";
import { valueRange } from "./traces.js";

// It is about this many times as wide as the chart.
const CONTEXT = 12;

export class Overview {
  canvas = el("canvas.overview", { "aria-hidden": "true" });
  #chart;
  #shown = { signals: {}, start: 0, end: 0 };

  constructor(chart) {
    this.#chart = chart;
    const pixel = () =>
      (this.#shown.end - this.#shown.start) / (this.canvas.clientWidth - LEFT - RIGHT);
    followGestures(this.canvas, {
      press: (x) => {
        const time = this.#shown.start + (x - LEFT) * pixel();
        if (time < chart.range[0] || time > chart.range[1])
          chart.show(time + chart.span / 2, chart.span);
      },
      pan: (pixels) => chart.pan(pixels * pixel()),
      zoom: (factor) => chart.zoom(factor),
    });
  }

  /** Load again, unless what it has still suits the chart, whose own data is `detail`. */
  async load(detail, loadedAt) {
    const [chart, old] = [this.#chart, this.#shown];
    const [[start, end], [first, last]] = [chart.range, chart.source.extent()];
    const least = Math.min(first, start);
    const most = Math.max(last + (chart.source.now ? chart.span / 2 : 0), end);
    const span = Math.min(chart.span * CONTEXT, most - least, chart.longest);
    const ratio = span / (old.end - old.start);
    const fits = old.start <= start && end <= old.end && ratio > 0.6 && ratio < 1.6;
    if (fits && !(loadedAt - old.loadedAt > span / 300)) return;
    const to = Math.min(Math.max((start + end + span) / 2, least + span), most, start + span);
    const name = chart.panels[0].signals[0];
    const data =
      span > chart.span
        ? await chart.source.load([name], to - span, to, this.canvas.clientWidth)
        : detail;
    this.#shown = { ...data, name, start: to - span, end: to, loadedAt };
  }

  draw() {
    const { pen, width, height } = surface(this.canvas);
    const { start, end, name, signals, alerts } = this.#shown;
    if (!signals[name]) return;
    const [x, bottom] = [linear(start, end, LEFT, width - RIGHT), height - 18];
    const [low, high] = valueRange([signals[name]], start, end);
    const y = linear(low - 1e-6, high + 1e-6, bottom - 6, 8);
    pen.fillStyle = colour("sunken");
    pen.fillRect(LEFT, 0, width - LEFT - RIGHT, bottom);
    pen.globalAlpha = 0.8;
    if (low <= high) drawTrace(pen, { name, ...signals[name] }, { start, end, x, y });
    pen.globalAlpha = 1;
    pen.clearRect(0, 0, LEFT, height);
    for (const alert of this.#chart.alertsIn(start, end, alerts).reverse()) {
      pen.fillStyle = colour(`${alert.priority}-text`);
      pen.fillRect(x(ms(alert.raised)) - 1, 0, 2, 3 * MARKS[alert.priority].length);
    }
    for (const [time, text] of timeTicks(start, end, width / 100))
      if (x(time) < width - 28) label(pen, text, x(time), bottom + 10, "center");
    const inside = (time) => Math.min(Math.max(x(time), LEFT), width - RIGHT);
    const [from, to] = this.#chart.range.map(inside);
    const frame = [from, 1, Math.max(to - from, 3), bottom - 2];
    pen.fillStyle = pen.strokeStyle = colour("accent");
    Object.assign(pen, { lineWidth: 1.5, globalAlpha: 0.15 });
    pen.fillRect(...frame);
    pen.globalAlpha = 1;
    pen.strokeRect(...frame);
  }
}
