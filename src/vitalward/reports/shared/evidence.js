// What the consistency models found, drawn: a verdict, its reason, and a figure for each check.

import { verdictBadge } from "./badges.js";
import {
  colour,
  label,
  linear,
  onResize,
  rule,
  signalColour,
  surface,
  ticks,
  timeTicks,
} from "./canvas.js";
import { el } from "./dom.js";
import {
  amount,
  capital,
  localised,
  moment,
  ms,
  scaleOf,
  shownUnit,
  signalName,
} from "./format.js";

const MARKS = { dot: "●", diamond: "◆", hollow: "○" };

/** `span` is a verdict span of `signal`, with its evidence. */
export function verdictEvidence(signal, span) {
  const figures =
    span.verdict === "manipulated"
      ? (signal === "glucose" ? glucoseFigures : heartFigures)(signal, span.evidence)
      : [];
  return el(
    ".evidence",
    el(
      "p",
      verdictBadge(span.verdict),
      " ",
      el("b", signalName(signal)),
      ` since ${moment(span.start)}`,
      span.reason && `: ${span.reason}.`,
    ),
    span.checks?.length > 0 &&
      el("p.quiet", `Checks that ran: ${localised(span.checks.join(", "))}.`),
    figures.length > 0 && el(".figures", figures),
  );
}

function glucoseFigures(signal, evidence) {
  if (!evidence.times) return [];
  const times = evidence.times.map(ms);
  const points = (values) => values.map((value, i) => [times[i], value * scaleOf("mg/dL")]);
  const lines = [
    {
      name: "Sensor",
      points: points(evidence.observed),
      colour: signalColour(signal),
      mark: "dot",
    },
  ];
  const other = (name, values) =>
    lines.push({ name, points: points(values), colour: colour("quiet"), dashed: true });
  let caption = "";
  if (evidence.check === "jump") {
    other("Without the jump", evidence.expected);
    caption = `The readings jumped ${evidence.jump > 0 ? "up" : "down"} by ${amount(Math.abs(evidence.jump), "mg/dL")} at ${moment(evidence.jump_time)}.`;
  } else if (evidence.check === "repeat") {
    other("The earlier stretch", evidence.earlier);
    caption = `The readings follow a stretch that ended about ${moment(evidence.earlier_end)}.`;
  } else if (evidence.check === "frozen") {
    caption = `The readings have stayed at ${amount(evidence.value, "mg/dL")} since ${moment(evidence.frozen_since)}.`;
  } else if (evidence.check === "finger stick") {
    lines.push({
      name: "Finger stick",
      points: [[ms(evidence.stick_time), evidence.stick * scaleOf("mg/dL")]],
      colour: signalColour("glucose_reference"),
      mark: "diamond",
    });
    const then = evidence.observed[times.findIndex((time) => time >= ms(evidence.stick_time))];
    caption = `A finger stick read ${amount(evidence.stick, "mg/dL")} at ${moment(evidence.stick_time)}. The sensor then read ${amount(then, "mg/dL")}.`;
  }
  return [
    figure(`${capital(evidence.check)}, in ${shownUnit("mg/dL")}`, caption, lines, {
      isTimed: true,
    }),
  ];
}

function heartFigures(signal, evidence) {
  if (!evidence.timing) return [];
  const points = (values) => values.map((value, i) => [i, value]);
  const timings = Object.entries(evidence.timing).map(
    ([partner, { band_ms: band, lags_ms: lags }]) => {
      const isOutside = ([, lag]) => lag < band[0] || lag > band[1];
      const known = points(lags).filter(([, lag]) => lag !== null);
      const lines = [
        {
          name: "In step",
          points: known.filter((point) => !isOutside(point)),
          colour: signalColour(signal),
          mark: "dot",
        },
        {
          name: "Out of step",
          points: known.filter(isOutside),
          colour: colour("manipulated"),
          mark: "diamond",
        },
      ];
      const caption = `${lines[1].points.length} of the last ${known.length} beats fell outside this patient's usual delay of ${band[0]} to ${band[1]} ms.`;
      return figure(`Delay against ${signalName(partner)}, in ms`, caption, lines, { band });
    },
  );
  if (!evidence.shape) return timings; // a reconstruction is judged by its timing alone
  const shapes = [
    { name: "Now", points: points(evidence.shape.observed), colour: signalColour(signal) },
    {
      name: "This patient's own",
      points: points(evidence.shape.own),
      colour: colour("quiet"),
      dashed: true,
    },
  ];
  const scores = {
    "Repeats earlier signal": evidence.repeat,
    "Beats too alike": evidence.liveliness,
  };
  for (const [partner, { score }] of Object.entries(evidence.timing))
    scores[`Out of step with ${signalName(partner)}`] = score;
  const meters = Object.entries(scores).map(([name, score]) =>
    el(
      "label.score",
      el("span", name),
      el("meter", { value: score ?? 0, max: 1, high: 0.99, low: 0.5, optimum: 0 }),
      el("b", score >= 1 ? "failed" : score?.toFixed(2)),
    ),
  );
  return [
    ...timings,
    figure(
      "Shape of a beat",
      "The newest beat, over the nearest shape learned from this patient.",
      shapes,
      { isBare: true },
    ),
    el(
      "figure",
      el("h3", "Scores"),
      meters,
      el("figcaption", "A check fails when its score reaches 1."),
    ),
  ];
}

/** `under(pen, x, y)` draws beneath the lines. A line with the mark "hollow" is left to it. */
export function figure(title, caption, lines, { band, isTimed, isBare, under }) {
  const canvas = el("canvas", { role: "img", "aria-label": `${title}. ${caption}` });
  const all = lines.flatMap((line) => line.points);
  const [xs, ys] = [all.map(([x]) => x), [...all.map(([, y]) => y), ...(band ?? [])]];
  const [first, last, low, high] = [
    Math.min(...xs),
    Math.max(...xs),
    Math.min(...ys),
    Math.max(...ys),
  ];
  const margin = (high - low) * 0.12 || 1;
  onResize(canvas, () => {
    const { pen, width, height } = surface(canvas);
    const [left, bottom] = [isBare ? 0 : 40, height - (isTimed ? 20 : 4)];
    const [x, y] = [
      linear(first, last, left + 10, width - 10),
      linear(low - margin, high + margin, bottom, 6),
    ];
    for (const tick of isBare ? [] : ticks(low - margin, high + margin, 5)) {
      rule(pen, left, y(tick), width, y(tick), colour("grid"));
      label(pen, String(tick), left - 6, y(tick), "right");
    }
    for (const [time, text] of isTimed ? timeTicks(first, last, width / 90) : [])
      label(pen, text, Math.min(x(time), width - 20), height - 8, "center");
    if (band) {
      Object.assign(pen, { fillStyle: colour("consistent"), globalAlpha: 0.15 });
      pen.fillRect(left, y(band[1]), width - left, y(band[0]) - y(band[1]));
      pen.globalAlpha = 1;
      for (const edge of band) rule(pen, left, y(edge), width, y(edge), colour("quiet"), [5, 5]);
    }
    under?.(pen, x, y);
    for (const line of lines.toReversed()) drawSeries(pen, line, x, y);
  });
  const key = lines.map((line) => {
    const symbol = el("b", MARKS[line.mark] ?? (line.dashed ? "┅" : "━"));
    symbol.style.color = line.colour;
    return el("span", symbol, line.name);
  });
  return el("figure", el("h3", title), canvas, el(".key", key), el("figcaption", caption));
}

function drawSeries(pen, { points, colour: fill, mark, dashed }, x, y) {
  Object.assign(pen, { fillStyle: fill, strokeStyle: fill, lineWidth: 2 });
  pen.setLineDash(dashed ? [5, 4] : []);
  pen.beginPath();
  for (const [px, py] of points.map(([a, b]) => [x(a), y(b)])) {
    if (mark === "diamond") pen.fill(new Path2D(`M${px - 6} ${py}l6 6l6 -6l-6 -6z`));
    else if (mark === "dot") pen.fill(new Path2D(`M${px} ${py - 3}a3 3 0 1 0 .01 0`));
    else if (!mark) pen.lineTo(px, py);
  }
  pen.stroke();
  pen.setLineDash([]);
}
