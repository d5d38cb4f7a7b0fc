// A live waveform, swept left to right as on a bedside monitor.
//
// A frame is on screen, faint, as soon as it arrives. The pen then inks it at the pace it was measured.

import { colour, label, linear, rule, signalColour, surface } from "../shared/canvas.js";
import { el } from "../shared/dom.js";
import { ms, SECOND } from "../shared/format.js";
import { drawLine, prepare, valueRange } from "../shared/traces.js";

// 25 mm a second, on a screen of 96 pixels an inch.
const PIXELS_PER_MS = ((25 / 25.4) * 96) / SECOND;
const SCALE_WIDTH = 42;
const KEPT = 30 * SECOND;
// How far a device's stamp may be from the end of its last frame, and still follow it.
const JITTER = 300;
const SILENCE = 4 * SECOND;
const stillness = matchMedia("(prefers-reduced-motion: reduce)");

export class Sweep {
  #trace = { pieces: [] };
  #range = null;
  #heardAt = performance.now();
  #drawnAt = 0;
  #pen = null;
  #stamp = "";
  #frameLength = SECOND;
  #lossy = [];

  constructor(signal, { speed = 1, hasScale = false } = {}) {
    Object.assign(this, {
      signal,
      speed,
      hasScale,
      node: el("canvas.sweep", { "aria-hidden": "true" }),
    });
  }

  add(frame) {
    const [last, stamp] = [this.#trace.pieces.at(-1), ms(frame.start)];
    const expected = last ? last.end + last.step : -Infinity;
    if (stamp < expected - JITTER) return;
    // Lay frames end to end, and let their step take up a drifting clock.
    const [follows, length] = [
      stamp - expected < JITTER,
      frame.values.length * frame.step_s * SECOND,
    ];
    const stretch = follows
      ? 1 + Math.min(Math.max((stamp - expected) / SECOND / 10, -0.02), 0.02)
      : 1;
    const piece = prepare({
      ...frame,
      start: follows ? expected : stamp,
      step_s: frame.step_s * stretch,
    });
    this.#trace.pieces = [
      ...this.#trace.pieces.filter((old) => old.end > piece.start - KEPT),
      piece,
    ];
    [this.#frameLength, this.#heardAt] = [Math.min(length, 3 * SECOND), performance.now()];
    if (this.#pen === null || piece.end - this.#pen > this.#frameLength + SECOND)
      this.#pen = piece.end - this.#frameLength;
    this.#rescale(piece.end);
    this.#stamp = frame.start;
    if (frame.codec) this.#lossy = [frame.codec, piece.end];
  }

  /** Stored pieces from just before it began, so that it does not start empty. */
  begin(stored, lossy) {
    if (lossy && !this.#lossy.length) this.#lossy = [lossy.codec, ms(lossy.end)];
    const first = this.#trace.pieces[0]?.start ?? Infinity;
    const earlier = stored.filter((piece) => piece.values && piece.end < first);
    this.#trace.pieces.unshift(...earlier);
    if (!earlier.length) return;
    const newest = this.#trace.pieces.at(-1).end;
    this.#pen ??= newest;
    this.#rescale(newest);
  }

  /** Start afresh after a time out of sight, in which no frames were asked for. */
  wake() {
    [this.#trace.pieces, this.#range, this.#pen, this.#heardAt] = [
      [],
      null,
      null,
      performance.now(),
    ];
  }

  /** The scale holds still while the signal fits it. A flat ECG is never magnified into beats. */
  #rescale(end) {
    const [low, high] = valueRange([this.#trace], end - 8 * SECOND, end + 1);
    if (low > high) return;
    const size = Math.max((high - low) * 1.2, this.signal.startsWith("ecg") ? 1 : 0, 1e-9);
    const [from, to] = this.#range ?? [Infinity, -Infinity];
    if (low < from || high > to || (this.signal.startsWith("ecg") ? 2 : 6) * size < to - from)
      this.#range = [(low + high - size) / 2, (low + high + size) / 2];
  }

  draw(time) {
    const { pen, width: whole, height } = surface(this.node);
    const width = whole - (this.hasScale ? SCALE_WIDTH : 0);
    if (width < 1) return; // a lap of no length would never end
    const elapsed = Math.min(time - this.#drawnAt, SECOND);
    this.#drawnAt = time;
    if (time - this.#heardAt > SILENCE + this.#frameLength)
      return label(pen, "No live signal", width / 2, height / 2, "center");
    if (!this.#range) return;
    const newest = this.#trace.pieces.at(-1).end;
    const wanted = newest - this.#frameLength - 150 + (time - this.#heardAt);
    this.#pen = stillness.matches
      ? newest
      : Math.min(
          this.#pen + elapsed * (1 + Math.min(Math.max((wanted - this.#pen) / SECOND, -0.3), 0.3)),
          newest,
        );
    const lap = width / (PIXELS_PER_MS * this.speed);
    const oldest =
      Math.max(newest, this.#pen + Math.min(this.#frameLength + 200, lap / 2)) - lap + lap / 50;
    const y = linear(...this.#range, height - 2, 2);
    Object.assign(pen, {
      strokeStyle: signalColour(this.signal),
      lineWidth: this.hasScale ? 1.8 : 1.4,
    });
    for (const [from, to, alpha] of [
      [oldest, this.#pen, 1],
      [this.#pen, newest, 0.3],
    ]) {
      pen.globalAlpha = alpha;
      for (let origin = Math.floor(from / lap) * lap; origin < to; origin += lap) {
        drawLine(pen, this.#trace, {
          start: Math.max(from, origin),
          end: Math.min(to, origin + lap),
          x: linear(origin, origin + lap, 0, width),
          y,
        });
      }
    }
    pen.globalAlpha = 1;
    const [codec, lossyUntil] = this.#lossy;
    if (lossyUntil > oldest) label(pen, `Reconstructed (${codec})`, 4, 8);
    if (this.node.dataset.newest !== this.#stamp) this.node.dataset.newest = this.#stamp;
    if (this.hasScale && this.signal.startsWith("ecg")) {
      const bar = y(0) - y(1);
      rule(pen, width + 6, (height - bar) / 2, width + 6, (height + bar) / 2, colour("quiet"));
      label(pen, "1 mV", whole, height / 2, "right");
    }
  }
}

/** Draw the sweeps that `current()` gives, until `signal` aborts. */
export function animate(current, perSecond, signal) {
  let last = 0;
  requestAnimationFrame(function step() {
    if (signal.aborted) return;
    const time = performance.now();
    if (time - last >= SECOND / (stillness.matches ? 4 : perSecond) - 3) {
      last = time;
      for (const sweep of current()) sweep.draw(time);
    }
    requestAnimationFrame(step);
  });
}
