// The ward: a tile for each patient, worst first.

import { el, fill, refill } from "../shared/dom.js";
import { count } from "../shared/format.js";
import { live, on, SYSTEM, watch } from "./live.js";
import {
  careBadge,
  currentTrust,
  handledBadge,
  severity,
  trustBadges,
  worstFirst,
} from "./standing.js";
import { animate, Sweep } from "./sweep.js";
import { readingsOf, vital } from "./vitals.js";

const PAGE = 48;
const MOST_BADGES = 3;
const MEASURED_LOWS = ["GlucoseLow", "GlucoseUrgentLow"];
const collator = new Intl.Collator(undefined, { numeric: true });

const isDoubted = (patient) =>
  currentTrust(patient).some(
    ([, verdict]) => verdict === "manipulated" || verdict === "cannot_judge",
  );
const FILTERS = {
  All: (patient) => patient.care.state !== "discharged" || patient.alerts.length > 0,
  Alerts: (patient) => patient.alerts.length > 0,
  "In doubt": isDoubted,
  Paused: (patient) => patient.care.state === "paused",
  Discharged: (patient) => patient.care.state === "discharged",
};
const rank = (patient) =>
  Math.max(
    patient.care.state === "monitored" ? 1 + isDoubted(patient) : 0,
    ...patient.alerts.map(severity),
  );

class Tile {
  constructor(id) {
    this.parts = {
      head: el(".head"),
      vitals: el(".vitals"),
      strip: el(".strip"),
      foot: el(".foot"),
    };
    this.node = el(
      "a.tile",
      { href: `#/patients/${id}`, "data-patient": id },
      Object.values(this.parts),
    );
  }

  update(patient) {
    // An episode that was answered must not stand for one that still sounds.
    const kindOf = (alert) => `${alert.rule} ${alert.signals[0]} ${alert.sounding}`;
    // Beside a low that has come, "expected" would read as if it had not.
    const isLow = patient.alerts.some((one) => MEASURED_LOWS.includes(one.rule) && !one.resolved);
    const alerts = worstFirst(patient.alerts)
      .filter((alert, i, all) => all.findIndex((other) => kindOf(other) === kindOf(alert)) === i)
      .filter((alert) => !(isLow && alert.rule === "GlucoseLowExpected"));
    const loudest = alerts.find((alert) => alert.sounding);
    this.node.className = `tile ${patient.care.state} ${loudest ? `sounding ${loudest.priority}` : ""}`;
    const hasOnlyPulse =
      patient.freshness.pulse_rate === "fresh" && patient.freshness.heart_rate !== "fresh";
    const readings = readingsOf(patient)
      .filter(({ key }) => key !== "heart_rate" || !hasOnlyPulse)
      .slice(0, 2);
    refill(this.parts.head, patient.care, () => [
      el("h2", patient.patient),
      careBadge(patient.care),
    ]);
    refill(this.parts.vitals, readings, () => readings.map(vital));
    refill(this.parts.foot, [alerts, currentTrust(patient)], () => [
      el(".trust", trustBadges(patient)),
      alerts.slice(0, MOST_BADGES).map(handledBadge),
      alerts.length > MOST_BADGES && el("small", `and ${alerts.length - MOST_BADGES} more`),
    ]);
    const signal =
      patient.freshness.heart_rate && !hasOnlyPulse ? "ecg" : patient.freshness.pulse_rate && "ppg";
    if (signal === this.sweep?.signal) return false;
    this.sweep = signal && new Sweep(signal, { speed: 0.75 });
    fill(this.parts.strip, this.sweep?.node);
    return true;
  }
}

export function wardView(_, signal) {
  const tiles = new Map();
  const inSight = new Set();
  let [filter, most, byName] = ["All", PAGE, []];
  const search = el("input", {
    type: "search",
    placeholder: "Find a patient",
    "aria-label": "Find a patient",
    "aria-keyshortcuts": "/",
    oninput: arrange,
  });
  const buttons = Object.keys(FILTERS).map((name) => el("button", { onclick: () => choose(name) }));
  const [grid, rest] = [el(".tiles"), el(".rest")];

  const sweeping = () => [...inSight].filter((id) => tiles.get(id)?.sweep);
  const askForSweeps = () =>
    signal.aborted || watch(sweeping().map((id) => [id, tiles.get(id).sweep.signal]));
  const sight = new IntersectionObserver((entries) => {
    for (const { target, isIntersecting } of entries) {
      const id = target.dataset.patient;
      if (isIntersecting && !inSight.has(id)) tiles.get(id)?.sweep?.wake();
      inSight[isIntersecting ? "add" : "delete"](id);
    }
    askForSweeps();
  });
  signal.addEventListener("abort", () => sight.disconnect());

  function choose(name) {
    [filter, most] = [name, PAGE];
    arrange();
  }

  function showMore() {
    most += PAGE;
    arrange();
  }

  function arrange() {
    if (byName.length !== live.patients.size || !byName.every((id) => live.patients.has(id)))
      byName = [...live.patients.keys()].sort(collator.compare);
    const all = byName.filter((id) => id !== SYSTEM).map((id) => live.patients.get(id));
    Object.entries(FILTERS).forEach(([name, passes], i) => {
      const passing = all.filter(passes).length;
      refill(buttons[i], passing, () => [name, el("b", passing.toLocaleString())]);
      buttons[i].setAttribute("aria-pressed", name === filter);
      buttons[i].hidden = i > 2 && !passing && name !== filter;
    });
    const wanted = search.value.trim().toLowerCase();
    const found = all.filter(
      (patient) =>
        ((wanted && filter === "All") || FILTERS[filter](patient)) &&
        patient.patient.toLowerCase().includes(wanted),
    );
    const ranked = found
      .map((patient) => [rank(patient), patient.patient])
      .sort((a, b) => b[0] - a[0]);
    place(ranked.slice(0, most).map(([, id]) => id));
    const alerting = ranked.slice(most).filter(([own]) => own > 2).length;
    refill(rest, [ranked.length, most, alerting, all.length, live.hasWard], () => {
      if (ranked.length > most)
        return el(
          "button",
          { onclick: showMore },
          `Show more of the other ${count(ranked.length - most, "patient")}${alerting ? `, ${alerting.toLocaleString()} with alerts` : ""}`,
        );
      if (ranked.length || !live.hasWard) return [];
      return el(
        "p.quiet",
        all.length
          ? "No patient matches."
          : [
              "No device has sent anything yet. Add one with ",
              el("code", "vitalward device add PATIENT"),
              ".",
            ],
      );
    });
  }

  /** Tiles that keep their place are not touched, and one that moves keeps the keyboard's focus. */
  function place(ids) {
    const [kept, focused] = [new Set(ids), document.activeElement];
    for (const [id, tile] of tiles) {
      if (kept.has(id)) continue;
      sight.unobserve(tile.node);
      tile.node.remove();
      tiles.delete(id);
      inSight.delete(id);
    }
    ids.forEach((id, i) => {
      if (!tiles.has(id)) sight.observe(tiles.set(id, new Tile(id)).get(id).node);
      if (grid.children[i] !== tiles.get(id).node)
        grid.insertBefore(tiles.get(id).node, grid.children[i] ?? null);
    });
    if (focused !== document.activeElement) focused.focus({ preventScroll: true });
    update(ids);
  }

  function update(ids) {
    if (ids.filter((id) => tiles.get(id).update(live.patients.get(id))).length) askForSweeps();
  }

  const findBySlash = (event) => {
    if (event.key !== "/" || event.target.matches("input")) return;
    event.preventDefault();
    search.focus();
  };
  addEventListener("keydown", findBySlash, { signal });
  on(
    "ward",
    ({ changed, isReordered }) =>
      isReordered ? arrange() : update([...tiles.keys()].filter((id) => changed.has(id))),
    signal,
  );
  on("tick", () => update([...inSight].filter((id) => tiles.has(id))), signal);
  on(
    "frames",
    (frames) => frames.forEach((frame) => tiles.get(frame.patient)?.sweep?.add(frame)),
    signal,
  );
  animate(() => sweeping().map((id) => tiles.get(id).sweep), 15, signal);
  arrange();
  return el(
    ".stack.ward",
    el(".heading", el("h1", "Ward"), el(".segments", buttons), search),
    grid,
    rest,
  );
}
