// The alerts of the whole ward: those on screen now, and the past ones, a page at a time.

import { PRIORITIES } from "../shared/badges.js";
import { card, el, refill } from "../shared/dom.js";
import { capital } from "../shared/format.js";
import { get } from "./api.js";
import { choice } from "./forms.js";
import { live, on } from "./live.js";
import { actionTable, loaded } from "./sections.js";
import { alertList, worstFirst } from "./standing.js";

const PAGE = 50;

export function alertsView(query, signal) {
  const patient = new URLSearchParams(query).get("patient");
  const current = el(".stack");
  const cursors = [];
  const priority = choice("priority", [
    ["", "Every priority"],
    ...PRIORITIES.map((name) => [name, capital(name)]),
  ]);
  priority.setAttribute("aria-label", "Priority");
  priority.addEventListener("change", () => turn(() => cursors.splice(0)));

  function turn(move) {
    move();
    update();
    past.reload();
  }

  function update() {
    const all = [...live.patients.values()]
      .filter((own) => !patient || own.patient === patient)
      .flatMap((own) => own.alerts);
    const wanted = worstFirst(
      all.filter((alert) => !priority.value || alert.priority === priority.value),
    );
    refill(current, [wanted.slice(0, PAGE), wanted.length], () => [
      alertList(wanted.slice(0, PAGE), {
        withPatient: true,
        empty: "No alert is active or waiting.",
      }),
      wanted.length > PAGE &&
        el("p.quiet", `These are the worst ${PAGE} of ${wanted.length.toLocaleString()}.`),
    ]);
  }

  const page = ({ alerts, next }) => [
    alertList(alerts, { withPatient: true, empty: "No alert has ended yet." }),
    el(
      ".actions",
      cursors.length > 0 && el("button", { onclick: () => turn(() => cursors.pop()) }, "Newer"),
      next && el("button", { onclick: () => turn(() => cursors.push(next)) }, "Older"),
    ),
  ];
  const past = loaded(
    () =>
      get("alerts", {
        patient,
        priority: priority.value,
        state: "resolved",
        before: cursors.at(-1),
        limit: PAGE / 2,
      }),
    page,
    signal,
    15_000,
  );
  const record = loaded(
    () => get("actions", { patient, limit: 20 }),
    ({ actions }) => actionTable(actions, { withPatient: true }),
    signal,
    15_000,
  );
  on("ward", ({ isReordered }) => isReordered && update(), signal);
  update();
  const title = el(
    "h1",
    "Alerts",
    patient && [" of ", el("a", { href: `#/patients/${encodeURIComponent(patient)}` }, patient)],
  );
  return el(
    ".stack",
    el(".heading", title, priority),
    card("Active, or waiting to be acknowledged", current),
    card("Ended", past),
    card("Who did what", record),
  );
}
