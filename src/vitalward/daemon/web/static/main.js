// Logs in, and shows the view that the address names.

import { el, fill, icon } from "../shared/dom.js";
import { alertView } from "./alert.js";
import { alertsView } from "./alerts.js";
import { api, get } from "./api.js";
import { attempt } from "./forms.js";
import { live, on, start, stop, watch } from "./live.js";
import { loginView } from "./login.js";
import { patientView } from "./patient.js";
import { sound } from "./sound.js";
import { station } from "./station.js";
import { systemView } from "./system.js";
import { wardView } from "./ward.js";

const ROUTES = [
  [/^#\/patients\/(\w[\w.-]*)$/, patientView],
  [/^#\/alerts\/(\w+)$/, alertView],
  [/^#\/alerts(\?.*)?$/, alertsView],
  [/^#\/system$/, systemView],
  [/(?:)/, wardView],
];

const main = el("main", { tabindex: -1 });
let [session, view] = [new AbortController(), new AbortController()];

/** Ends the last session's listeners, and gives the signal of the next. */
function nextSession() {
  for (const old of [session, view]) old.abort();
  session = new AbortController();
  return session.signal;
}

function route() {
  view.abort();
  view = new AbortController();
  watch([]);
  const [pattern, show] = ROUTES.find(([own]) => own.test(location.hash));
  fill(main, show(location.hash.match(pattern)[1], view.signal));
}

function navigate() {
  // A dialog about one patient must never stand over another's page.
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  route();
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
}

function enter(user) {
  const signal = nextSession();
  start(user);
  const logOut = attempt(async () => {
    await api("DELETE", "session");
    leave();
  });
  fill(document.body, station(logOut, signal), main);
  addEventListener("hashchange", () => location.hash.startsWith("#token=") || navigate(), {
    signal,
  });
  addEventListener("preferences", route, { signal });
  addEventListener(
    "logged-out",
    () => leave("Your login has ended. No alarm is shown here until you log in again.", true),
    { signal },
  );
  const stayAwake = () => navigator.wakeLock?.request().catch(() => {});
  document.addEventListener("visibilitychange", stayAwake, { signal });
  stayAwake();
  route();
}

/** A screen that stops watching by itself sounds until someone comes to it. */
function leave(warning, isUnasked = false) {
  const signal = nextSession();
  stop();
  fill(main);
  document.title = `${isUnasked ? "⚠ Logged out" : "Log in"} · vitalward`;
  document.body.className = "";
  fill(document.body, loginView(enter, warning));
  for (const name of ["pointerdown", "keydown"])
    addEventListener(name, () => (isUnasked = false), { signal });
  on("tick", () => isUnasked && sound(new Map([["logged out", "lost"]])), signal);
}

/** A link's token is in its fragment, which no request carries. It leaves the history at once. */
function takeToken() {
  const token = location.hash.match(/^#token=(.*)/)?.[1];
  if (token) history.replaceState(null, "", "#/");
  return token;
}

async function logIn(token) {
  try {
    enter(await (token ? api("POST", "session", { token }) : get("session")));
  } catch (error) {
    if (error.status === 401) return leave(token && "This link's token is wrong or revoked.");
    if (!live.user)
      fill(
        document.body,
        el(
          ".banner.alarm",
          { role: "alert" },
          icon("warning"),
          `Alarms are not shown here: ${error.message}`,
        ),
      );
    setTimeout(logIn, 2_000, token);
  }
}

addEventListener("hashchange", () => {
  const token = takeToken();
  if (token) logIn(token);
});
logIn(takeToken());
