// The daemon itself: deliveries, patients' enrolment, devices, keys, users and the rules in force.

import { alertBadge } from "../shared/badges.js";
import { card, el, facts, icon, table } from "../shared/dom.js";
import {
  age,
  capital,
  count,
  duration,
  localised,
  moment,
  ms,
  SECOND,
  signalName,
} from "../shared/format.js";
import { devicesCard, pairingsCard, usersCard } from "./accounts.js";
import { get } from "./api.js";
import { live, now } from "./live.js";
import { enrolmentOf } from "./patient.js";
import { loaded } from "./sections.js";
import { play } from "./sound.js";

const state = (problem, fine) =>
  problem ? el("b.problem", icon("warning"), ` ${problem}`) : [icon("check"), ` ${fine}`];

const followerRow = ({ patient, collection, error, last_read }) => [
  patient,
  collection === "entries" ? "Glucose" : "Insulin and carbs",
  error || last_read
    ? state(error && capital(error), last_read && `Last read at ${moment(last_read)}`)
    : "Not read yet",
];

function overview(system) {
  const record = system.health_record;
  const rows = system.channels.map((channel) => [
    [channel.name, channel.service !== channel.name && el("span.quiet", ` ${channel.service}`)],
    [
      state(
        channel.failing_since &&
          `Failing since ${moment(channel.failing_since)}: ${channel.last_error}`,
        channel.last_delivery
          ? `Last delivered at ${moment(channel.last_delivery)}`
          : "Nothing sent yet",
      ),
      channel.dropped > 0 &&
        el("div.problem", `${count(channel.dropped, "notice")} dropped: ${channel.last_error}`),
    ],
    count(channel.waiting, "notice"),
  ]);
  const refusals = record.refused
    .map(
      (own) => `${count(own.observations, "observation")} of ${own.patient} refused: ${own.reason}`,
    )
    .join("; ");
  const sent = `${count(record.delivered, "observation")} sent${record.last_delivery ? `, the last at ${moment(record.last_delivery)}` : ""}`;
  const waiting = record.waiting_patients
    ? `${count(record.waiting_patients, "patient")}, for up to ${duration(record.behind_s * SECOND)}`
    : "nothing";
  rows.push([
    "Health record",
    ...(record.state === "off"
      ? ["No FHIR server is set", ""]
      : [state(record.error ?? refusals, sent), waiting]),
  ]);
  return [
    card(
      "Daemon",
      facts([
        ["Monitoring", state(system.problem, "Running")],
        ["Patients", system.patients.toLocaleString()],
        ["Open dashboards", String(system.streams)],
        ["Free disk", `${(system.disk_free_bytes / 2 ** 30).toFixed(1)} GB`],
        ["Version", system.version],
      ]),
    ),
    card("Deliveries", table(["To", "State", "Waiting"], rows)),
    system.nightscout.length > 0 &&
      card(
        "Nightscout sites",
        table(["Patient", "Reads", "State"], system.nightscout.map(followerRow)),
      ),
  ];
}

function enrolment({ patients, total }) {
  const models = (own) => {
    const all = Object.entries(own);
    const enrolled = all
      .filter(([, one]) => one.reason === "enrolled")
      .map(([name]) => signalName(name));
    return [
      enrolled.length > 0 && el("div", `${enrolled.join(", ")}: enrolled`),
      all
        .filter(([, one]) => one.reason !== "enrolled")
        .map(([name, one]) => el("div", `${signalName(name)}: `, enrolmentOf(one))),
    ];
  };
  const rows = patients.map((own) => [
    el("a", { href: `#/patients/${own.patient}` }, own.patient),
    own.last_data ? age(now() - ms(own.last_data)) : "none",
    models(own.enrolment),
  ]);
  return [
    table(["Patient", "Last data", "Personal models"], rows, "No patient matches."),
    total > patients.length &&
      el(
        "p.quiet",
        `These are ${patients.length} of ${total.toLocaleString()}. Search for the others.`,
      ),
  ];
}

const ruleRow = (rule) => [
  alertBadge(rule, false),
  [
    capital(localised(rule.words)),
    rule.ahead_s && `, on the forecast of the next ${rule.ahead_s / 60} min`,
    el("div.quiet", el("code", rule.require)),
  ],
];

export function systemView(_, signal) {
  let typing = 0;
  const narrow = () => {
    clearTimeout(typing);
    typing = setTimeout(() => [patients, devices].forEach((list) => list && list.reload()), 250);
  };
  const input = el("input", {
    type: "search",
    placeholder: "Find a patient",
    "aria-label": "Find a patient",
    oninput: narrow,
  });
  const search = () => input.value.trim().toLowerCase();
  const isAdmin = live.user.role === "admin";
  const patients = loaded(
    () => get("enrolment", { search: search(), limit: 20 }),
    enrolment,
    signal,
    10_000,
  );
  const pairings = isAdmin && pairingsCard(signal);
  const devices = isAdmin && devicesCard(search, signal, pairings.reload);
  const rules = loaded(
    () => get("rules"),
    (answer) =>
      table(
        ["Alert", "Raised when this is not so"],
        answer.rules.map(ruleRow),
        "No rule is in force.",
      ),
    signal,
    60_000,
  );
  const tones = { high: "High", medium: "Medium", low: "Low", lost: "Not monitoring" };
  return el(
    ".stack",
    el(".heading", el("h1", "System")),
    loaded(() => get("system"), overview, signal, 5_000),
    card(null, el(".toolbar", el("h2", "Enrolment"), input), patients),
    devices,
    pairings,
    isAdmin && usersCard(signal),
    card(
      "Hear the alarm tones",
      el(
        ".actions",
        Object.entries(tones).map(([name, text]) =>
          el("button", { onclick: () => play(name) }, icon("sound"), text),
        ),
      ),
    ),
    card(
      "Rules in force",
      el("p.quiet", "With the usual limits. A patient's own are on their page."),
      rules,
    ),
  );
}
