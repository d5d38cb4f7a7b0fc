// Devices and users, for admins.

import { card, el, facts, table } from "../shared/dom.js";
import { age, capital, moment, ms } from "../shared/format.js";
import { api, get } from "./api.js";
import { ask, choice, field } from "./forms.js";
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

/** `search()` gives the text that narrows the list. */
export function devicesCard(search, signal) {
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
      ["Patient", "Username", "Label", "Last seen", ""],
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
