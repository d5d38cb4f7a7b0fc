// What stays above every view: the bar, the worst waiting alarm, and warnings about the page itself.

import { alertName, MARKS, PRIORITIES } from "../shared/badges.js";
import { el, icon, refill } from "../shared/dom.js";
import { clock, localised, SECOND } from "../shared/format.js";
import { preferenceButtons } from "../shared/preferences.js";
import { live, now, on } from "./live.js";
import { isBlocked, pausedFor, sound, togglePause } from "./sound.js";
import { handledBadge, nameOf, worstFirst } from "./standing.js";

const PAGES = { "#/": "Ward", "#/alerts": "Alerts", "#/system": "System" };
const preferences = preferenceButtons();

/** Why nothing on this page can be believed, if that is so. */
function outage() {
  if (live.isLost)
    return [
      "No connection to the daemon",
      `No new alarm can reach this screen${live.heardTime ? `, and every value is from ${clock(live.heardTime)}` : ""}. Trying again.`,
    ];
  return live.problem && ["Patients are not being monitored", `${live.problem}.`];
}

export function station(logOut, signal) {
  const links = Object.entries(PAGES).map(([href, text]) => el("a", { href }, text));
  const [time, warnings, worst, tally] = [
    el("span.clock"),
    el("div", { role: "alert" }),
    el(".worst", { "aria-live": "assertive" }),
    el("a.tally", { href: "#/alerts" }),
  ];
  const quiet = el("button", { onclick: () => update(togglePause()) });
  const alarms = el(".alarms", worst, tally, quiet);
  let alerts = [];

  function update() {
    const [trouble, sounding] = [outage(), alerts.filter((alert) => alert.sounding)];
    const tones = new Map(
      sounding.map((alert) => [`${alert.id} ${alert.calls} ${alert.priority}`, alert.priority]),
    );
    if (trouble) tones.set(trouble[0], "lost");
    sound(tones);

    const [first] = sounding.length ? sounding : alerts;
    document.title = `${trouble ? `⚠ ${trouble[0]}` : first ? `${MARKS[first.priority]} ${nameOf(first.patient)}: ${alertName(first)}` : "No alerts"} · vitalward`;
    document.body.classList.toggle("unwatched", Boolean(trouble));
    refill(time, clock(now()), () => clock(now()));
    refill(warnings, [trouble, isBlocked()], () => [
      trouble &&
        el(
          ".banner.alarm",
          icon("warning"),
          el("div", el("strong", trouble[0]), el("p", trouble[1])),
        ),
      isBlocked() &&
        el(
          "button.banner.blocked",
          icon("muted"),
          el(
            "span",
            el("b", "Alarms are silent."),
            " The browser blocks sound until you press here.",
          ),
        ),
    ]);
    const [loudest] = sounding;
    const calm =
      trouble || !live.hasWard
        ? "Alarms are unknown"
        : alerts.length
          ? "Every alert has been answered"
          : "No alerts";
    alarms.className = `alarms ${loudest ? `sounding ${loudest.priority}` : ""}`;
    refill(worst, loudest ?? calm, () =>
      loudest
        ? el(
            "a",
            { href: `#/alerts/${loudest.id}` },
            el("b", nameOf(loudest.patient)),
            handledBadge(loudest),
            el("span.text", localised(loudest.summary)),
          )
        : el("span.quiet", calm),
    );
    const counts = PRIORITIES.map((priority) => [
      priority,
      sounding.filter((alert) => alert.priority === priority).length,
    ]).filter(([, n]) => n);
    refill(tally, counts, () =>
      counts.map(([priority, n]) =>
        el(
          `span.alert.loud.${priority}`,
          { title: `${n} of ${priority} priority not acknowledged` },
          el("span.marks", MARKS[priority]),
          n.toLocaleString(),
        ),
      ),
    );
    const left = Math.ceil(pausedFor() / SECOND);
    quiet.hidden = !tones.size && !left;
    quiet.setAttribute("aria-pressed", left > 0);
    refill(quiet, left, () => [
      icon(left ? "muted" : "sound"),
      left ? `Quiet for ${left} s` : "Quiet 2 min",
    ]);
    const page = Object.keys(PAGES).findLast((href) => location.hash.startsWith(href)) ?? "#/";
    for (const link of links) link.ariaCurrent = link.hash === page ? "page" : null;
  }

  on(
    "ward",
    ({ isReordered }) => {
      if (!isReordered) return;
      alerts = worstFirst([...live.patients.values()].flatMap((patient) => patient.alerts));
      update();
    },
    signal,
  );
  on("tick", update, signal);
  addEventListener("hashchange", update, { signal });
  update();
  const who = el(
    "button.plain",
    { onclick: logOut, title: `Logged in as ${live.user.name} (${live.user.role})` },
    el("span.who", live.user.name),
    "Log out",
  );
  const bar = el(
    "header.bar",
    el("a.brand", { href: "#/", "aria-label": "vitalward" }, icon("logo"), el("span", "vitalward")),
    el("nav", links),
    el(".tools", time, preferences, who),
  );
  return [bar, el("section.station", { "aria-label": "Alarms" }, warnings, alarms)];
}
