// A stack of panels on one time axis, which zooms from seconds to months, with an overview to drag.

import { MARKS, alertName, VERDICTS } from "./badges.js";
import { colour, label, LEFT, linear, onResize, RIGHT, rule, surface, timeTicks } from "./canvas.js";
import { el, fill } from "./dom.js";
import { forecastWords } from "./forecasts.js";
import {
  amount,
  clock,
  DAY,
  duration,
  fullDate,
  HOUR,
  MINUTE,
  ms,
  number,
  SECOND,
  signalName,
} from "./format.js";
import { followGestures } from "./gestures.js";
import { Overview } from "./overview.js";
import { drawPanel, panelsFor } from "./panels.js";
import { nearest } from "./traces.js";

const SPANS = [10 * SECOND, MINUTE, 10 * MINUTE, HOUR, 3 * HOUR, DAY, 14 * DAY, 90 * DAY];
const SHORTEST = 2 * SECOND;
const [FLAGS, AXIS] = [20, 22];
// The share of a live chart that lies after now.
const AHEAD = 0.03;
// A chart of glucose leaves room for the forecast, which is up to a third of it.
const FORECAST_REACH = 65 * MINUTE;

/**
 * `source.load(signals, start, end, points)` gives `{signals, verdicts, alerts}`, and
 * `source.extent()` the range that has data. A live source has `now()`. Without `end`, the chart
 * follows now. `marks` are [time, text] pairs, and `parameters` the rules' limits.
 *
 * The forecast drawn is the `source.forecastAt(time)` under the pointer, or else the chart's own
 * `forecast`, or else the one that was loaded.
 */
export class Timeline {
  #data = { signals: {}, verdicts: {}, alerts: [] };
  #overview = new Overview(this);
  #pointer = null;
  #isLoading = false;
  #isOutdated = false;
  #loadedAt = 0;
  #frame = 0;
  #isInSight = false;

  constructor({ source, signals, span, end = null, marks = [], parameters = {}, forecast }) {
    Object.assign(this, {
      source,
      signals,
      span,
      end,
      marks,
      parameters,
      forecast,
      panels: panelsFor(signals),
    });
    const [first, last] = source.extent();
    this.longest = source.now ? SPANS.at(-1) : Math.max(last - first, SHORTEST);
    const hasWaveforms = signals.some((name) => /^(ecg|ppg|abp)/.test(name));
    const spans = [
      ...SPANS.filter((size) => size < this.longest && (hasWaveforms || size >= HOUR)),
      this.longest,
    ];
    this.buttons = spans.map((size) => {
      const text = !source.now && size === this.longest ? "All" : duration(size);
      return [size, el("button", { onclick: () => this.zoom(size / this.span) }, text)];
    });
    const description = `Chart of ${signals.map(signalName).join(", ")}. Arrow keys move it; plus and minus zoom.`;
    this.canvas = el("canvas.detail", { tabindex: 0, role: "img", "aria-label": description });
    this.canvas.style.height = `${FLAGS + AXIS + this.panels.reduce((sum, panel) => sum + panel.height, 0)}px`;
    this.readout = el("p.readout");
    this.forecastNote = signals.includes("glucose") && el("p.forecast");
    this.nowButton =
      source.now && el("button", { onclick: () => this.show(null, this.span) }, "Now");
    const zoomButton = (text, name, factor) =>
      el("button", { "aria-label": name, onclick: () => this.zoom(factor) }, text);
    const key = Object.entries(VERDICTS)
      .slice(0, 3)
      .map(([verdict, text]) => el("span", el(`i.swatch.${verdict}`), text));
    this.node = el(
      ".timeline",
      el(
        ".toolbar",
        el(
          ".segments",
          this.buttons.map(([, button]) => button),
        ),
        el(
          ".segments",
          zoomButton("−", "Zoom out", 2),
          zoomButton("+", "Zoom in", 0.5),
          this.nowButton,
        ),
      ),
      this.readout,
      this.canvas,
      this.forecastNote,
      this.#overview.canvas,
      el(".key", key, el("span.hint", "Drag to move. Double-click, pinch or Ctrl+wheel to zoom.")),
    );
    this.#listen();
  }

  /** The end of a chart that follows now. */
  get #present() {
    const room = this.forecastNote ? Math.min(FORECAST_REACH, this.span / 3) : 0;
    return this.source.now?.() + Math.max(this.span * AHEAD, room);
  }

  get #forecast() {
    const pointed = this.#pointer > LEFT && this.source.forecastAt?.(this.#timeAt(this.#pointer));
    return pointed || this.forecast || this.#data.forecast;
  }

  get range() {
    const end = this.end ?? this.#present;
    return [end - this.span, end];
  }

  show(end, span) {
    const [first, last] = this.source.extent();
    this.span = Math.min(Math.max(span, SHORTEST), this.longest);
    if (this.source.now)
      this.end =
        end &&
        Math.min(Math.max(end, Math.min(first + this.span / 10, last)), last + this.span / 2);
    else this.end = Math.min(Math.max(end, first + this.span), last);
    this.draw();
    this.#load();
  }

  /** Call often. While it can be seen, a chart of the present loads again as time passes. */
  tick() {
    const isCurrent = this.error || this.end === null || this.range[1] > this.#loadedAt - MINUTE;
    const isDue =
      Math.abs(this.source.now() - this.#loadedAt) >
      Math.min(Math.max(this.span * AHEAD, 2 * SECOND), Math.max(this.span / 1_000, MINUTE / 2));
    if (isCurrent && isDue && this.#isInSight && !document.hidden) this.#load();
  }

  /** Dragging past the present follows it again. */
  pan(time) {
    const end = this.range[1] + time;
    this.show(time > 0 && end >= this.#present ? null : end, this.span);
  }

  draw() {
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      if (!this.canvas.clientWidth) return;
      this.#drawDetail();
      this.#overview.draw();
      this.#describe();
    });
  }

  #listen() {
    followGestures(this.canvas, {
      pan: (pixels) => this.pan((-pixels * this.span) / (this.canvas.clientWidth - LEFT - RIGHT)),
      zoom: (factor, x) => this.zoom(factor, x),
      point: (x) => {
        this.#pointer = x;
        this.draw();
      },
    });
    onResize(this.canvas, () => this.show(this.end, this.span));
    new IntersectionObserver(
      (entries) => (this.#isInSight = entries.at(-1).isIntersecting),
    ).observe(this.canvas);
  }

  /** About a point of the chart, or else about now, the last mark in view or the middle. */
  zoom(factor, x) {
    const [start, end] = this.range;
    const mark = this.marks.findLast(([time]) => start <= time && time <= end)?.[0];
    const fixed = x === undefined ? (mark ?? (start + end) / 2) : this.#timeAt(x);
    this.show(
      x === undefined && this.end === null ? null : fixed + (end - fixed) * factor,
      Math.round(this.span * factor),
    );
  }

  #timeAt(x) {
    return linear(LEFT, this.canvas.clientWidth - RIGHT, ...this.range)(x);
  }

  /** One load at a time. A move made meanwhile is loaded next. */
  async #load() {
    this.#isOutdated = true;
    if (this.#isLoading || !this.canvas.clientWidth) return;
    this.#isLoading = true;
    this.node.setAttribute("aria-busy", "true");
    while (this.#isOutdated) {
      this.#isOutdated = false;
      this.#loadedAt = this.source.now?.();
      try {
        this.#data = await this.source.load(this.signals, ...this.range, this.canvas.clientWidth);
        this.error = null;
        this.draw();
        if (!this.#isOutdated) await this.#overview.load(this.#data, this.#loadedAt);
      } catch (error) {
        this.error = error.message;
      }
      this.draw();
    }
    this.#isLoading = false;
    requestAnimationFrame(() => this.node.setAttribute("aria-busy", this.#isLoading));
  }

  #drawDetail() {
    const { pen, width, height } = surface(this.canvas);
    const [start, end] = this.range;
    const [x, bottom] = [linear(start, end, LEFT, width - RIGHT), height - AXIS];
    for (const [time, text] of timeTicks(
      start,
      end,
      (width - LEFT) / (this.span < 20 * MINUTE ? 76 : 60),
    )) {
      rule(pen, x(time), FLAGS, x(time), bottom, colour("grid"));
      if (x(time) < width - 28) label(pen, text, x(time), bottom + 13, "center");
    }
    let top = FLAGS;
    const known = this.source.extent()[1];
    for (const panel of this.panels) {
      drawPanel(
        pen,
        panel,
        {
          start,
          end,
          known,
          x,
          left: LEFT,
          right: width - RIGHT,
          top,
          bottom: (top += panel.height),
        },
        { ...this.#data, forecast: this.#forecast },
        this.parameters,
      );
    }
    const taken = [];
    const flag = (text, at, fill) => {
      const size = pen.measureText(text).width;
      const places = [at - size / 2, ...(size > 40 ? [at - size + 4, at - size - 20] : [])].map(
        (left) => Math.min(Math.max(left, 0), width - size),
      );
      const left = places.find(
        (own) => !taken.some(([from, to]) => own < to + 6 && from < own + size + 6),
      );
      if (left === undefined) return;
      taken.push([left, left + size]);
      label(pen, text, left, 8, "left", fill);
    };
    const marks = [...(this.source.now ? [[this.source.now(), "now"]] : []), ...this.marks];
    for (const [time, text] of marks
      .toReversed()
      .filter(([time]) => start <= time && time <= end)) {
      rule(pen, x(time), FLAGS - 4, x(time), bottom, colour("text"), [3, 4]);
      flag(text, x(time), colour("text"));
    }
    for (const alert of this.alertsIn(start, end, this.#data.alerts).filter(
      (own) => !marks.some(([time]) => time === ms(own.raised)),
    )) {
      pen.fillStyle = colour(`${alert.priority}-text`);
      pen.fillRect(x(ms(alert.raised)) - 1, FLAGS - 4, 2, 7);
      flag(
        `${MARKS[alert.priority]}${this.span <= DAY ? ` ${alertName(alert)}` : ""}`,
        x(ms(alert.raised)),
        pen.fillStyle,
      );
    }
    if (this.#pointer > LEFT)
      rule(pen, this.#pointer, FLAGS, this.#pointer, bottom, colour("quiet"));
  }

  /** Worst first, so that those get the room for a label. */
  alertsIn(start, end, alerts) {
    const isOwn = (alert) => alert.signals.some((name) => this.signals.includes(name));
    const inside = alerts.filter(
      (alert) => isOwn(alert) && start <= ms(alert.raised) && ms(alert.raised) <= end,
    );
    return inside.sort((a, b) => MARKS[b.priority].length - MARKS[a.priority].length);
  }

  /** The range shown or, under the pointer, the values and verdicts there. */
  #describe() {
    for (const [size, button] of this.buttons)
      button.setAttribute("aria-pressed", Math.abs(size / this.span - 1) < 0.01);
    this.nowButton?.setAttribute("aria-pressed", this.end === null);
    if (this.forecastNote) {
      const forecast = this.#forecast;
      this.forecastNote.classList.toggle("trusted", Boolean(forecast?.trusted));
      this.forecastNote.textContent = forecast ? forecastWords(forecast) : "";
    }
    const [start, end] = this.range;
    const stamp = (time) => `${fullDate(time)}, ${clock(time)}`;
    if (this.error)
      return fill(this.readout, el("b.problem", `This chart is not up to date: ${this.error}`));
    if (!(this.#pointer > LEFT))
      return fill(
        this.readout,
        `${stamp(start)} to ${fullDate(start) === fullDate(end) ? clock(end) : stamp(end)}`,
        this.#data.hasMoreAlerts && el("span", "Only the newest alerts are marked."),
      );
    const time = this.#timeAt(this.#pointer);
    const parts = Object.entries(this.#data.signals).map(([name, trace]) => {
      const found = nearest(
        trace,
        time,
        Math.max(
          this.span / 150,
          trace.form === "waveform" ? 0 : Math.min(trace.hold_s * 3 * SECOND, 3 * MINUTE),
        ),
      );
      const value =
        found &&
        (found.low < found.high
          ? `${number(found.low, trace.unit)} to ${amount(found.high, trace.unit)}`
          : amount(found.value ?? found.low, trace.unit));
      const span = this.#data.verdicts[name]?.find(
        (one) => ms(one.start) <= time && time < (ms(one.end) ?? Infinity),
      );
      const doubt =
        span &&
        span.verdict !== "consistent" &&
        ` (${VERDICTS[span.verdict].toLowerCase()}${span.reason && `: ${span.reason}`})`;
      return value && el("span", `${signalName(name)} `, el("b", value), doubt);
    });
    fill(this.readout, el("span", stamp(time)), parts);
  }
}

/** The chart's range for an alert: its onset and its raise, with the time around them. */
export function rangeAround(alert) {
  const [onset, raised] = [ms(alert.onset), ms(alert.raised)];
  const isFast = alert.signals.some((name) => /^(ecg|ppg|abp)/.test(name));
  const span = Math.max(isFast ? 20 * SECOND : 3 * HOUR, (raised - onset) * 2);
  const marks = [
    [onset, "began"],
    [raised, "raised"],
  ].slice(raised - onset < span / 50 ? 1 : 0);
  const { forecast } = alert.evidence;
  return { span, end: raised + Math.max(span / 4, forecast ? FORECAST_REACH : 0), marks, forecast };
}
