// The page of `replay --html`. Its first block of data lists the patients, and each has one more.

import { alertBadge, alertRow, verdictBadge, VERDICTS } from "./badges.js";
import { card, el, facts, fill, icon, table } from "./dom.js";
import { embedded } from "./embedded.js";
import { alertFacts, explanationCards } from "./explanation.js";
import {
  count,
  duration,
  localised,
  MINUTE,
  moment,
  ms,
  SECOND,
  signalName,
  useZone,
} from "./format.js";
import { preferenceButtons } from "./preferences.js";
import { rangeAround, Timeline } from "./timeline.js";
import { prepare } from "./traces.js";

const patients = await embedded(0);
const main = el("main");
const options = patients.map(({ patient, alerts }) =>
  el("option", `${patient} (${count(alerts, "alert")})`),
);
const picker = el(
  "select",
  { "aria-label": "Patient", hidden: patients.length < 2, onchange: open },
  options,
);
document.body.append(
  el(
    "header.bar",
    el("span.brand", icon("logo"), "vitalward replay"),
    picker,
    el(".tools", preferenceButtons()),
  ),
  main,
);
let redraw = () => {};
addEventListener("preferences", () => redraw());
open();

/** A waveform that was too long to keep has an outline, and samples only around alerts. */
function sourceOf(data) {
  const traces = Object.entries(data.signals).map(([name, trace]) => [
    name,
    trace,
    trace.pieces.map(prepare),
    trace.outline && prepare(trace.outline),
  ]);
  return {
    extent: () => [ms(data.start), ms(data.end)],
    forecastAt: (time) => data.forecasts.findLast((one) => ms(one.time) <= time),
    load(_names, start, end) {
      const isWhole = (pieces) =>
        end - start <= 2 * MINUTE && pieces.some((piece) => piece.start < end && start < piece.end);
      const signals = traces.map(([name, trace, pieces, outline]) => [
        name,
        { ...trace, pieces: !outline || isWhole(pieces) ? pieces : [outline] },
      ]);
      return { ...data, signals: Object.fromEntries(signals) };
    },
  };
}

async function open() {
  const data = await embedded(picker.selectedIndex + 1);
  const { timezone } = patients[picker.selectedIndex];
  useZone(timezone);
  const source = sourceOf(data);
  const [start, end] = source.extent();
  const timeline = new Timeline({
    source,
    signals: Object.keys(data.signals),
    span: end - start,
    end,
    parameters: data.parameters,
  });
  const [details, list] = [el(".stack"), el(".alert-list.scrolling")];
  let chosen = null;

  function choose(alert, row) {
    const { span, end: until, marks, forecast } = rangeAround((chosen = alert));
    Object.assign(timeline, { marks, forecast });
    timeline.show(until, span);
    for (const other of list.children) other.setAttribute("aria-pressed", other === row);
    explain();
    timeline.node.scrollIntoView({ block: "nearest" });
  }

  function explain() {
    fill(
      details,
      chosen && [
        card(
          null,
          el("h2", alertBadge(chosen, true)),
          el("p.lead", localised(chosen.summary)),
          facts(alertFacts(chosen)),
        ),
        explanationCards(chosen),
      ],
    );
  }

  redraw = () => {
    const row = (alert) =>
      alertRow(
        alert,
        {
          "aria-pressed": alert === chosen,
          onclick: (event) => choose(alert, event.currentTarget),
        },
        { isLoud: true, status: moment(alert.raised) },
      );
    fill(list, data.alerts.length ? data.alerts.map(row) : el("p.quiet", data.no_alerts));
    explain();
    timeline.draw();
  };
  const shares = Object.entries(data.vetting_seconds).map(([signal, seconds]) => [
    signalName(signal),
    ...Object.keys(VERDICTS).map((verdict) => duration(seconds[verdict] * SECOND)),
  ]);
  const outlined =
    Object.values(data.signals).some((trace) => trace.outline) &&
    "To keep this page small, waveforms are whole only around alerts, and an outline elsewhere.";
  const pointing =
    data.forecasts.length > 0 && "Point at the glucose chart to see the forecast made then.";
  const notes = [outlined, pointing, ...data.notes].filter(Boolean);
  const findings = Object.entries(data.verdicts).flatMap(([signal, spans]) =>
    spans
      .filter((span) => span.verdict === "manipulated")
      .map((span) =>
        el(
          "p",
          verdictBadge(span.verdict),
          ` ${signalName(signal)}, ${moment(span.start)} to ${moment(span.end)}: ${span.reason}.`,
        ),
      ),
  );
  document.title = `${data.patient} · vitalward replay`;
  fill(
    main,
    el(
      ".heading",
      el("h1", data.patient),
      el("span.quiet", `${moment(start)} to ${moment(end)}, in ${timezone}`),
    ),
    card(count(data.alerts.length, "alert"), list),
    card("Signals", timeline.node),
    details,
    card(
      "Verdicts",
      table(["Signal", ...Object.values(VERDICTS)], shares, "No signal was vetted."),
      findings,
    ),
    notes.length > 0 &&
      card(
        "Notes",
        el(
          "ul",
          notes.map((note) => el("li", note)),
        ),
      ),
  );
  redraw();
}
