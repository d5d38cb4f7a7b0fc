// Devices, their keys, and users, for admins.

import { card, el, facts, table } from "../shared/dom.js";
import { age, capital, moment, ms } from "../shared/format.js";
import { api, get } from "./api.js";
import { ask, attempt, choice, field } from "./forms.js";
import { now } from "./live.js";
import { loaded } from "./sections.js";

const MOST_ROWS = 50;
const text = (name, required = true) =>
  el("input", { name, required, autocomplete: "off", autocapitalize: "none" });

function revokeCell(account, path, name, effect, list) {
  const revoke = async () => {
    await api("DELETE", `${path}/${encodeURIComponent(name)}`);
    list.reload();
  };
  return account.revoked
    ? `Revoked at ${moment(account.revoked)}`
    : el(
        "button",
        { onclick: () => ask(`Revoke ${name}`, el("p", effect), "Revoke", revoke) },
        "Revoke",
      );
}

function addButton(title, path, fields, secrets, list) {
  const add = async (values) => {
    const added = await api("POST", path, values);
    list.reload();
    ask(
      "Keep this now",
      [
        el("p", "It cannot be shown again."),
        facts(secrets.map((name) => [capital(name), el("code.secret", added[name])])),
      ],
      "Done",
    );
  };
  return el(".actions", el("button", { onclick: () => ask(title, fields(), "Add", add) }, title));
}

const METHODS = [
  ["", "By heartbeat if possible, or else by a code"],
  ["heartbeat", "By heartbeat"],
  ["secret", "By a code"],
  ["pska", "By PSKA (weak: for study only)"],
  ["pska-model", "By model-based PSKA (weak: for study only)"],
];

const pairingPath = (username) => `devices/${encodeURIComponent(username)}/pairing`;

function keysCell({ username, keys, revoked }, onOpen) {
  const open = async (content) => {
    const { code, qr } = await api("POST", pairingPath(username), content);
    onOpen();
    if (!code) return;
    const picture = new DOMParser().parseFromString(qr, "text/html").body.firstChild;
    ask(
      "Give the sensor this code",
      [el("p", "It works once, within two minutes."), picture, el("code.secret", code)],
      "Done",
    );
  };
  const pair = () =>
    ask(
      `Pair ${username}`,
      [
        field("Signals", text("signals"), "All that it sends, such as ecg, ppg."),
        field("Method", choice("method", METHODS), "For a heartbeat, the patient keeps still."),
      ],
      "Open a window",
      ({ signals, method }) =>
        open({ signals: signals.split(/[\s,]+/).filter(Boolean), method: method || null }),
    );
  const describe = (key) =>
    el("div", `${key.signals.join(", ")}: ${key.state === "live" ? "sealed" : "key revoked"}`);
  const rotate = attempt(() => open({ method: "renewal" }));
  return [
    keys.length ? keys.map(describe) : el("div", "Not sealed"),
    !revoked &&
      el(
        ".actions",
        el("button", { onclick: pair }, "Pair"),
        keys.some((key) => key.state === "live") && el("button", { onclick: rotate }, "Rotate"),
      ),
  ];
}

export function pairingsCard(signal) {
  const outcome = (own) => {
    if (own.state === "paired") return "Paired";
    if (own.state === "failed") return el("b.problem", `Not paired: ${own.explanation}`);
    const cancel = attempt(() => api("DELETE", pairingPath(own.device)).then(list.reload));
    return [
      own.state === "begun" ? "The sensor has answered " : "Waiting for the sensor ",
      el("button", { onclick: cancel }, "Cancel"),
    ];
  };
  const row = (own) => [
    moment(own.asked),
    own.patient,
    el("code", own.device),
    `${own.signals.join(", ")} by ${own.method}`,
    outcome(own),
  ];
  const list = loaded(
    () => get("devices/pairings"),
    ({ pairings }) =>
      table(["Opened", "Patient", "Device", "For", "Outcome"], pairings.map(row), "None yet."),
    signal,
    2_000,
  );
  return Object.assign(card("Pairings", list), { reload: list.reload });
}

/** `search()` gives the text that narrows the list. `onPairing` hears of each new window. */
export function devicesCard(search, signal, onPairing) {
  const load = async () => {
    const found = (await get("devices")).devices.filter((device) =>
      `${device.patient} ${device.username} ${device.label}`.toLowerCase().includes(search()),
    );
    const seen = (device) =>
      device.last_seen ? age(now() - ms(device.last_seen)) : "not since the daemon started";
    return [
      found.slice(0, MOST_ROWS).map((device) => ({ ...device, last_seen: seen(device) })),
      found.length,
    ];
  };
  const row = (device) => [
    device.patient,
    el("code", device.username),
    device.label,
    device.last_seen,
    keysCell(device, onPairing),
    revokeCell(
      device,
      "devices",
      device.username,
      `It can no longer send data for ${device.patient}.`,
      list,
    ),
  ];
  const render = ([devices, total]) => [
    table(
      ["Patient", "Username", "Label", "Last seen", "Keys", ""],
      devices.map(row),
      "No device matches.",
    ),
    total > MOST_ROWS &&
      el("p.quiet", `These are ${MOST_ROWS} of ${total.toLocaleString()}. Search for the others.`),
  ];
  const list = loaded(load, render, signal, 15_000);
  const fields = () => [
    field("Patient", text("patient"), "The only patient it may publish for."),
    field("Label (optional)", text("label", false)),
  ];
  return Object.assign(
    card(
      "Devices",
      list,
      addButton("Add a device", "devices", fields, ["username", "password"], list),
    ),
    { reload: list.reload },
  );
}

export function usersCard(signal) {
  const row = (user) => [
    user.name,
    capital(user.role),
    moment(user.added),
    revokeCell(
      user,
      "users",
      user.name,
      "Their token stops working, and their open pages are logged out.",
      list,
    ),
  ];
  const list = loaded(
    () => get("users"),
    ({ users }) => table(["Name", "Role", "Added", ""], users.map(row)),
    signal,
    30_000,
  );
  const roles = [
    ["viewer", "Viewer: only watches"],
    ["clinician", "Clinician: handles alerts and patients"],
    ["admin", "Admin: also users and devices"],
  ];
  return card(
    "Users",
    list,
    addButton(
      "Add a user",
      "users",
      () => [field("Name", text("name")), field("Role", choice("role", roles))],
      ["token"],
      list,
    ),
  );
}
