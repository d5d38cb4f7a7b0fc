// Parts of a view that come from the API: loading them, the record of actions, and the quarantine.

import { verdictBadge } from "../shared/badges.js";
import { el, fill, refill, table } from "../shared/dom.js";
import {
  capital,
  duration,
  localised,
  moment,
  ms,
  ruleName,
  signalName,
} from "../shared/format.js";
import { api, get } from "./api.js";
import { ask, field } from "./forms.js";
import { limitName } from "./handling.js";
import { canAct, on } from "./live.js";
import { nameOf } from "./standing.js";

/**
 * A node that shows `render(await load())`. It loads again on `node.reload()`, after a failure, and
 * each `every` milliseconds. It is redrawn only when the answer has changed.
 */
export function loaded(load, render, signal, every = Infinity) {
  const [problem, content] = [el("p.problem", { hidden: true }), el(".stack")];
  let [dueAt, latest] = [Infinity, 0];
  async function reload() {
    const turn = ++latest;
    dueAt = Infinity;
    let failure = null;
    try {
      const answer = await load();
      if (turn === latest && !signal.aborted) refill(content, answer, () => render(answer));
    } catch (error) {
      failure = error;
    }
    if (turn !== latest) return;
    fill(problem, failure && capital(failure.message)).hidden = !failure;
    dueAt = performance.now() + (failure && !(failure.status < 429) ? 3_000 : every);
  }
  on("tick", () => performance.now() > dueAt && reload(), signal);
  reload();
  return Object.assign(el(".stack", problem, content), { reload });
}

const DEEDS = {
  acknowledge: "Acknowledged",
  note: "Noted on",
  snooze: "Snoozed",
  unsnooze: "Ended the snooze of",
  escalate: "Escalated",
  limits: "Set limits",
  pause: "Paused",
  resume: "Resumed",
  discharge: "Discharged",
  readmit: "Readmitted",
  reenrol: "Began learning again",
};

export function actionTable(actions, { withPatient = false } = {}) {
  const rows = actions.map(({ time, who, action, patient, details }) => {
    const rule = details.rule && ruleName(details.rule);
    const limits = Object.entries(details.after ?? {}).map(
      ([name, typed]) => `${limitName(name).toLowerCase()} ${typed ?? "back to usual"}`,
    );
    const more = [...limits, ...(details.models ?? [])].join(", ");
    const what = [
      DEEDS[action] ?? capital(action),
      " ",
      details.alert ? el("a", { href: `#/alerts/${details.alert}` }, rule) : rule,
      more && `(${more})`,
      details.until && ` until ${moment(details.until)}`,
    ];
    return [moment(time), ...(withPatient ? [nameOf(patient)] : []), who, what, details.note];
  });
  return table(
    ["When", ...(withPatient ? ["Patient"] : []), "Who", "What", "Note"],
    rows,
    "Nobody has acted yet.",
  );
}

/** `ranges` are the queries to list, and `chartWith(signal)` gives the chart to review a span on. */
export function quarantine(patient, ranges, chartWith, signal) {
  const load = async () =>
    (
      await Promise.all(ranges.map((range) => get(`patients/${patient}/quarantine`, range)))
    ).flatMap((answer) => answer.spans);
  const row = (span) => [
    signalName(span.signal),
    `${moment(span.start)}, for ${duration(ms(span.end) - ms(span.start))}`,
    [verdictBadge(span.verdict), el("div.quiet", capital(localised(span.reason)))],
    span.released && `by ${span.released.by} at ${moment(span.released.at)}: ${span.released.why}`,
    el(
      ".actions",
      el("button", { onclick: () => review(span, chartWith(span.signal)) }, "Review"),
      !span.released &&
        canAct() &&
        el("button", { onclick: () => release(span, node.reload) }, "Release"),
    ),
  ];
  const render = (spans) => [
    el(
      "p.quiet",
      "This data is kept out of the health record until a clinician releases it. A span is listed once its verdict is final, which takes minutes for the heart and hours for glucose.",
    ),
    table(
      ["Signal", "From", "Why", "Released", ""],
      spans.map(row),
      "Nothing is quarantined in this time.",
    ),
  ];
  const node = loaded(load, render, signal, 30_000);
  return node;
}

function release({ patient, signal, start, end, verdict }, onReleased) {
  const content = [
    el(
      "p",
      `${signalName(signal)} from ${moment(start)} to ${moment(end)} will go to the health record under your name. This cannot be undone.`,
    ),
    field(
      "Why it can be trusted",
      el("input", { name: "why", required: true, maxlength: 500, autocomplete: "off" }),
    ),
    verdict === "manipulated" &&
      el(
        "label.confirm",
        el("input", { type: "checkbox", name: "manipulated", required: true }),
        "It was found to be manipulated, and I am releasing it all the same.",
      ),
  ];
  ask(`Release data of ${patient}`, content, "Release", async ({ why, manipulated }) => {
    await api("POST", `patients/${patient}/release`, {
      signal,
      start,
      end,
      why,
      manipulated: Boolean(manipulated),
    });
    onReleased();
  });
}

function review(span, timeline) {
  const [start, end] = [ms(span.start), ms(span.end)];
  const width = Math.max((end - start) * 1.5, 10_000);
  timeline.show((start + end + width) / 2, width);
  timeline.canvas.focus();
}
