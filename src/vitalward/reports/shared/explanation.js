// Why an alert fired: the rule in words and as a formula, each part's margin, and the verdicts.

import { KINDS } from "./badges.js";
import { card, el, icon } from "./dom.js";
import { verdictEvidence } from "./evidence.js";
import { forecastFigures, shapeFigures } from "./grounds.js";
import { amount, capital, duration, localised, moment, ms, signalName } from "./format.js";

// A longer rule leads with the parts that raised it.
const MOST_PARTS = 20;

export function alertFacts(alert) {
  const lasted =
    alert.resolved &&
    `${moment(alert.resolved)}, after ${duration(ms(alert.resolved) - ms(alert.onset))}`;
  return [
    ["Priority", capital(alert.priority)],
    ["Kind", KINDS[alert.kind]],
    ["Began", moment(alert.onset)],
    ["Raised", moment(alert.raised)],
    ["Resolved", lasted],
  ];
}

/** The cards for an alert that has its `explanation`. An integrity alert leads with its evidence. */
export function explanationCards(alert) {
  const verdicts = Object.entries(alert.evidence.vetting ?? {}).map(([signal, span]) =>
    verdictEvidence(signal, span),
  );
  const cards = [
    alert.evidence.forecast && card("What was expected", forecastFigures(alert)),
    alert.evidence.shapes && card("What matched", shapeFigures(alert.evidence)),
    card("Why it fired", why(alert)),
    verdicts.length > 0 && card("Could the data be trusted?", verdicts),
  ];
  return alert.kind === "integrity" ? cards.reverse() : cards;
}

function why({ explanation, evidence, priority }) {
  if (!explanation) {
    const limit = evidence.limit_s && ` The limit is ${duration(evidence.limit_s * 1_000)}.`;
    return el(
      "p",
      "The daemon raises this alert from its own clock and state, not from a formula.",
      limit,
    );
  }
  const limits = Object.entries(evidence.parameters).map(
    ([name, value]) => `${name} = ${amount(value, evidence.units[name])}`,
  );
  const isOnBound = evidence.prediction?.formula === evidence.formula;
  // The evidence is as it was at the raise, and the priority may have risen since.
  const lowered =
    priority === "medium"
      ? "It is of medium priority because a good second signal disagrees."
      : "No good second signal disagreed throughout, so it has its full priority.";
  const rows = (parts) =>
    el(
      "ul.parts",
      parts.map((part) => partRow(part, evidence.units)),
    );
  const inFull = [
    el(
      "p",
      "The rule requires that ",
      el("b", localised(explanation.words)),
      isOnBound
        ? `. At ${moment(evidence.time)} it could not be said, with ${Math.round(evidence.prediction.confidence * 100)}% confidence, that this would stay so for ${duration(evidence.prediction.ahead_s * 1_000)}.`
        : `. At ${moment(evidence.time)} that was not so.`,
    ),
    !isOnBound && rows(explanation.parts),
    el(
      "pre",
      el("code", evidence.formula),
      limits.length > 0 && el("span.quiet", `\n${limits.join(", ")}`),
    ),
  ];
  const causes = explanation.parts.length > MOST_PARTS ? causesIn(explanation.parts) : [];
  return [
    causes.length > 0
      ? [
          el("p", `At ${moment(evidence.time)} these parts of the rule raised the alert.`),
          rows(causes),
          el("details", el("summary", "The whole rule"), inFull),
        ]
      : inFull,
    evidence.medium_if && el("p.quiet", lowered),
  ];
}

/** The comparisons and whole windows that are to blame, as a flat list. */
function causesIn(parts) {
  let windowDepth = Infinity;
  return parts.flatMap((part, i) => {
    if (part.depth > windowDepth) return [];
    windowDepth = part.whole ? part.depth : Infinity;
    const isHeading = !part.whole && parts[i + 1]?.depth > part.depth;
    return part.cause && !isHeading ? { ...part, depth: 0, words: part.whole ?? part.words } : [];
  });
}

function partRow(part, units) {
  const [name, symbol] = {
    1: ["Held", "check"],
    0: ["Unknown", "unknown"],
    "-1": ["Failed", "cross"],
  }[part.verdict];
  const values = Object.entries(part.values).map(
    ([signal, value]) => `${signalName(signal)} was ${amount(value, units[signal])}`,
  );
  const margin =
    part.robustness === 0
      ? " at the limit"
      : part.robustness !== null &&
        (part.unit !== null || values.length > 0) &&
        ` by ${amount(Math.abs(part.robustness), part.unit)}`;
  const words = el(
    "span.words",
    capital(localised(part.words)),
    values.length > 0 && el("small", values.join("; ")),
  );
  words.style.marginInlineStart = `${Math.min(part.depth, 6)}rem`;
  return el(
    part.cause ? "li.cause" : "li",
    { title: part.formula },
    words,
    el("span.outcome", icon(symbol), name, margin),
  );
}
