// The ward as the stream tells it, and whether the stream can still be believed.
//
// It fires "ward" with the ids that changed, "frames" with waveforms, and "tick" twice a second.

import { DAY, ms, SECOND } from "../shared/format.js";
import { get } from "./api.js";

export const SYSTEM = "_system";
const MOST_WATCHED = 48;
// The daemon speaks at least once a second.
const SILENCE = 5 * SECOND;
const RETRY = SECOND;

export const live = {
  user: null,
  patients: new Map(),
  problem: null,
  hasWard: false,
  isLost: false,
  heardTime: null,
};

const events = new EventTarget();
const fire = (name, detail) => events.dispatchEvent(new CustomEvent(name, { detail }));
export const on = (name, handle, signal) =>
  events.addEventListener(name, (event) => handle(event.detail), { signal });

let socket = null;
let watched = [];
let [heardAt, triedAt, renewedAt] = [0, 0, 0];
let offset = Date.now() - performance.now();

/** The daemon's clock, so that a browser's wrong one cannot make old data look new. */
export const now = () => performance.now() + offset;
export const canAct = () => live.user.role !== "viewer";
export const patientOf = (id) =>
  live.patients.get(id) ?? {
    patient: id,
    freshness: {},
    trust: {},
    alerts: [],
    snoozes: [],
    care: { state: "monitored" },
  };

export function start(user) {
  live.user = user;
  heardAt = renewedAt = performance.now();
  connect();
}

export function stop() {
  hangUp();
  Object.assign(live, {
    user: null,
    patients: new Map(),
    problem: null,
    hasWard: false,
    isLost: false,
  });
}

/** Ask for the waveforms of these [patient, signal] pairs, and no others. */
export function watch(pairs) {
  watched = pairs.slice(0, MOST_WATCHED);
  if (socket?.readyState === WebSocket.OPEN) socket.send(JSON.stringify({ watch: watched }));
}

function hangUp() {
  if (socket) Object.assign(socket, { onmessage: null, onclose: null }).close();
  socket = null;
}

function connect() {
  hangUp();
  triedAt = performance.now();
  let [leastLate, isWhole] = [-Infinity, false];
  socket = new WebSocket(new URL("api/stream", location.href.replace(/^http/, "ws")));
  socket.onopen = () => watch(watched);
  socket.onclose = () => {
    socket = null;
    renew(); // which tells a lost daemon from an ended login
  };
  socket.onmessage = ({ data }) => {
    const message = JSON.parse(data);
    if (message.type === "frames") fire("frames", message.frames);
    if (message.type !== "ward") return;
    // A message counts from when it was sent, so a link that only trickles is lost too.
    offset = leastLate = Math.max(leastLate, ms(message.time) - performance.now());
    heardAt = ms(message.time) - offset;
    // Until this connection has given the whole ward, the page holds what an earlier one said.
    isWhole ||= message.full;
    if (!isWhole && live.hasWard) message.problem ??= "The daemon is still reading its patients";
    take(message);
  };
}

function renew() {
  renewedAt = performance.now();
  get("session").catch(() => {});
}

function take({ full, changes, problem, time }) {
  if (full) live.patients = new Map();
  const changed = new Set();
  for (const [field, values] of Object.entries(changes)) {
    for (const [id, value] of Object.entries(values)) {
      live.patients.set(id, Object.assign(patientOf(id), { [field]: value }));
      changed.add(id);
    }
  }
  Object.assign(live, {
    problem,
    hasWard: live.hasWard || full,
    heardTime: ms(time),
    isLost: performance.now() - heardAt > SILENCE,
  });
  fire("ward", {
    changed,
    isReordered: full || ["alerts", "care", "trust", "freshness"].some((field) => field in changes),
  });
}

new Worker(new URL("ticker.js", import.meta.url)).onmessage = () => {
  const time = performance.now();
  if (live.user) {
    live.isLost = time - heardAt > SILENCE;
    if (socket ? live.isLost && time - triedAt > SILENCE : time - triedAt > RETRY) connect();
    if (time - renewedAt > DAY) renew();
  }
  fire("tick");
};
