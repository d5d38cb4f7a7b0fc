// The panels of a chart: which signals share one, and how each is drawn.

import { colour, label, linear, rule, shade, signalColour, ticks } from "./canvas.js";
import { drawForecast, forecastRange } from "./forecasts.js";
import { amount, MINUTE, ms, number, scaleOf, SECOND, shownUnit, signalName } from "./format.js";
import {
  drawDots,
  drawEnvelope,
  drawLine,
  drawSteps,
  eachSample,
  isEnvelope,
  valueRange,
} from "./traces.js";

export const TITLE_HEIGHT = 24;

// `least` is the range that is always shown, and `limits` names the rule parameters that are drawn.
const SHARED_PANELS = [
  {
    signals: ["glucose", "glucose_reference"],
    height: 200,
    least: [40, 200],
    limits: ["urgent_low", "low", "high", "very_high"],
  },
  { signals: ["bolus", "long_acting", "carbs", "basal"], height: 100, isTherapy: true },
  { signals: ["iob"], height: 84, least: [0, 2] },
  {
    signals: ["heart_rate", "pulse_rate"],
    height: 124,
    least: [35, 145],
    limits: ["slow_heart", "fast_heart"],
  },
];
const [GLUCOSE_PANEL, DOSE_PANEL, ON_BOARD_PANEL, RATE_PANEL] = SHARED_PANELS;
export const DIABETES_SIGNALS = [GLUCOSE_PANEL, DOSE_PANEL, ON_BOARD_PANEL].flatMap(
  (panel) => panel.signals,
);
export const RATE_SIGNALS = RATE_PANEL.signals;
// Stored rates are 10 s apart.
const RATE_HOLD = MINUTE / 2;

export function panelsFor(names) {
  const shared = SHARED_PANELS.map((panel) => ({
    ...panel,
    signals: panel.signals.filter((name) => names.includes(name)),
  }));
  const others = names
    .filter((name) => !shared.some((panel) => panel.signals.includes(name)))
    .sort();
  others.sort((a, b) => b.startsWith("ecg") - a.startsWith("ecg"));
  const own = others.map((name) => ({ signals: [name], height: name === "ecg" ? 164 : 124 }));
  return [...shared.filter((panel) => panel.signals.length), ...own];
}

/** `box` has the panel's edges, its range of time and `x`. `data` has `signals`, `verdicts`
 * and perhaps a `forecast`. */
export function drawPanel(pen, panel, box, data, parameters) {
  const traces = panel.signals
    .filter((name) => data.signals[name])
    .map((name) => ({ name, ...data.signals[name] }));
  drawKey(pen, traces, box);
  const plot = { ...box, top: box.top + TITLE_HEIGHT };
  const [low, high] = valueRange(traces, box.start, box.end);
  const forecast = panel.signals[0] === "glucose" && data.forecast?.predicted && data.forecast;
  const [least, most] = forecastRange(forecast, box.start, box.end);
  const scale =
    !panel.isTherapy &&
    traces.length &&
    (panel.least || low <= high) &&
    drawAxis(pen, panel, plot, Math.min(low, least), Math.max(high, most), traces[0].unit);
  pen.save();
  pen.beginPath();
  pen.rect(plot.left, plot.top, plot.right - plot.left, plot.bottom - plot.top);
  pen.clip();
  drawVerdicts(pen, data.verdicts[panel.signals[0]] ?? [], plot);
  if (panel.isTherapy) for (const trace of traces.toReversed()) drawTherapy(pen, trace, plot);
  else if (scale) {
    if (forecast) drawForecast(pen, forecast, { x: plot.x, y: scale });
    for (const trace of traces.toReversed()) drawTrace(pen, trace, { ...plot, y: scale });
    drawLimits(
      pen,
      (panel.limits ?? []).map((name) => parameters[name]).filter(Boolean),
      plot,
      scale,
      traces[0].unit,
    );
  }
  pen.restore();
  drawReconstructed(pen, traces[0]?.reconstructed ?? [], plot);
  rule(pen, plot.left, plot.bottom, plot.right, plot.bottom, colour("line"));
  if (low > high && traces.length && !panel.isTherapy) {
    const why = traces[0].pieces ? "No data in this time" : "Zoom in to see this waveform";
    label(pen, why, (plot.left + plot.right) / 2, (plot.top + plot.bottom) / 2, "center");
  }
}

const SYMBOLS = {
  glucose: "●",
  glucose_reference: "◆",
  carbs: "▲",
  bolus: "▼",
  long_acting: "▽",
  basal: "▬",
  iob: "━",
  heart_rate: "━",
  pulse_rate: "┅",
};

function drawKey(pen, traces, box) {
  let x = box.left;
  for (const { name, unit } of traces) {
    const hasUnit = unit && traces.findLast((other) => other.unit === unit).name === name;
    for (const [text, fill] of [
      [`${SYMBOLS[name] ?? ""} ${signalName(name)}`.trim(), signalColour(name)],
      [hasUnit ? shownUnit(unit) : ""],
    ]) {
      label(pen, text, x, box.top + 14, "left", fill);
      x += pen.measureText(text).width + 6;
    }
  }
}

function drawAxis(pen, panel, plot, low, high, unit) {
  [low, high] = [Math.min(low, panel.least?.[0] ?? low), Math.max(high, panel.least?.[1] ?? high)];
  const margin = Math.max((high - low) * 0.07, unit === "mV" ? (0.5 - high + low) / 2 : 0) || 1;
  const [y, scale] = [linear(low - margin, high + margin, plot.bottom, plot.top), scaleOf(unit)];
  for (const tick of unit ? ticks(low * scale, high * scale + 1e-9, panel.height / 34) : []) {
    rule(pen, plot.left, y(tick / scale), plot.right, y(tick / scale), colour("grid"));
    label(pen, String(tick), plot.left - 6, y(tick / scale), "right");
  }
  return y;
}

function drawVerdicts(pen, spans, plot) {
  for (const span of spans) {
    const [left, right] = [
      Math.max(plot.x(ms(span.start)), plot.left),
      Math.min(plot.x(ms(span.end) ?? plot.known), plot.right),
    ];
    if (span.verdict === "consistent" || right < left) continue;
    shade(
      pen,
      span.verdict,
      left,
      plot.top,
      Math.max(right - left, span.verdict === "manipulated" ? 3 : 1),
      plot.bottom - plot.top,
    );
    pen.fillStyle = colour(span.verdict);
    if (span.verdict !== "enrolling") pen.fillRect(left, plot.top, Math.max(right - left, 2), 3);
  }
}

/** A dashed line over what a lossy codec drew, and its name beside the panel's key. */
function drawReconstructed(pen, stretches, plot) {
  const codecs = new Set();
  for (const { start, end, codec } of stretches) {
    const [left, right] = [
      Math.max(plot.x(ms(start)), plot.left),
      Math.min(plot.x(ms(end)), plot.right),
    ];
    if (right < left) continue;
    rule(pen, left, plot.top - 2, Math.max(right, left + 2), plot.top - 2, colour("quiet"), [2, 2]);
    codecs.add(codec);
  }
  const text = `Reconstructed (${[...codecs].join(", ")})`;
  if (codecs.size) label(pen, text, plot.right, plot.top - TITLE_HEIGHT + 14, "right");
}

/** A limit's value is written above its line, or below where there is no room. */
function drawLimits(pen, limits, plot, y, unit) {
  for (const limit of limits) {
    const isCramped =
      y(limit) < plot.top + 14 || limits.some((other) => other > limit && y(limit) - y(other) < 16);
    rule(pen, plot.left, y(limit), plot.right, y(limit), colour("quiet"), [5, 5]);
    if (y(limit) > plot.top)
      label(pen, number(limit, unit), plot.right - 2, y(limit) + (isCramped ? 8 : -6), "right");
  }
}

/** Between points far apart, a line would suggest values that were never measured. */
function spacing({ pieces: [first] }) {
  return first?.low.length > 1 ? first.timeAt(1) - first.timeAt(0) : RATE_HOLD;
}

export function drawTrace(pen, trace, plot) {
  const span = plot.end - plot.start;
  pen.save();
  pen.fillStyle = pen.strokeStyle = signalColour(trace.name);
  pen.lineWidth = trace.form === "waveform" && span > MINUTE ? 1 : 1.5;
  if (trace.name === "glucose_reference") drawDots(pen, trace, plot, 6, true);
  else if (isEnvelope(trace)) {
    pen.globalAlpha = 0.75;
    drawEnvelope(pen, trace, plot);
  } else if (trace.form === "waveform") drawLine(pen, trace, plot);
  else if (trace.name === "iob") drawLine(pen, trace, plot, trace.hold_s * SECOND);
  else if (trace.form === "derived" && plot.x(spacing(trace)) - plot.x(0) > 100)
    drawDots(pen, trace, plot, 4, trace.name === "pulse_rate");
  else if (trace.form === "derived") {
    pen.setLineDash(trace.name === "pulse_rate" ? [4, 3] : []);
    drawLine(pen, trace, plot, RATE_HOLD);
  } else {
    const room = plot.x(5 * MINUTE) - plot.x(0);
    if (room < 1) drawLine(pen, trace, plot, trace.hold_s * SECOND);
    else
      drawDots(
        pen,
        trace,
        plot,
        Math.min(Math.max(plot.x(spacing(trace)) / 2 - plot.x(0) / 2, 1.2), 3),
      );
  }
  pen.restore();
}

// Meals rise from the floor and doses hang from the top, each against its own usual size.
const USUAL = { carbs: 80, bolus: 10, long_acting: 30, basal: 3 };

function drawTherapy(pen, trace, plot) {
  const most = Math.max(valueRange([trace], plot.start, plot.end)[1], USUAL[trace.name]);
  const reach = (plot.bottom - plot.top) * 0.45;
  pen.save();
  pen.fillStyle = signalColour(trace.name);
  if (trace.name === "basal") {
    pen.globalAlpha = 0.3;
    drawSteps(
      pen,
      trace,
      {
        ...plot,
        end: Math.min(plot.end, plot.known),
        y: linear(0, most, plot.top, plot.top + reach),
      },
      trace.hold_s * SECOND,
    );
  } else {
    const [base, sign] = trace.name === "carbs" ? [plot.bottom, -1] : [plot.top, 1];
    const hasRoom = plot.x(60 * MINUTE) - plot.x(0) > 8;
    let free = -Infinity;
    eachSample(trace, plot.start, plot.end, (piece, i) => {
      const [x, value] = [plot.x(piece.timeAt(i)), piece.high[i]];
      if (!(value > 0)) return;
      const length = Math.max((value / most) * reach, 3);
      pen.fillRect(x - (hasRoom ? 2 : 0.5), base, hasRoom ? 4 : 1, sign * length);
      if (!hasRoom || x < free || value < most / 20) return;
      const text = amount(value, trace.unit);
      label(pen, text, x + 5, base + sign * Math.max(length - 5, 8), "left", pen.fillStyle);
      free = x + pen.measureText(text).width + 8;
    });
  }
  pen.restore();
}
