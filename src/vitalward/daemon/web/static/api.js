// Calls to the JSON API. A 401 fires "logged-out".

import { DAY } from "../shared/format.js";
import { prepare } from "../shared/traces.js";

const PATIENCE_MS = 15_000;

export async function api(method, path, content) {
  const isGet = method === "GET";
  const given = Object.entries(content ?? {}).filter(([, value]) => value != null && value !== "");
  const options = {
    method,
    signal: AbortSignal.timeout(PATIENCE_MS),
    body: isGet ? null : JSON.stringify(content ?? {}),
  };
  let response, answer;
  try {
    response = await fetch(
      `api/${path}${isGet && given.length ? `?${new URLSearchParams(given)}` : ""}`,
      options,
    );
    answer = await response.json();
  } catch {
    throw new Error("The daemon does not answer.");
  }
  if (response.ok) return answer;
  if (response.status === 401 && !(method === "POST" && path === "session"))
    dispatchEvent(new Event("logged-out"));
  throw Object.assign(new Error(answer.error), { status: response.status, field: answer.field });
}

export const get = (path, query) => api("GET", path, query);
export const iso = (time) => new Date(time).toISOString();

/** Where a chart gets a patient's data. `first` is when that data begins. */
export function chartSource(patient, first, now) {
  return {
    now,
    extent: () => [first, now()],
    async load(names, start, end, points) {
      const range = { start: iso(start), end: iso(end) };
      // A basal rate that was set before the range still holds in it.
      const rangeOf = (name) => (name === "basal" ? { ...range, start: iso(start - DAY) } : range);
      const one = (name) =>
        get(`patients/${patient}/signals/${name}`, {
          ...rangeOf(name),
          points: Math.min(Math.max(points, 10), 4_000),
        });
      const [{ alerts, next }, forecast, ...traces] = await Promise.all([
        get("alerts", { patient, ...range, limit: 200 }),
        names.includes("glucose") && get(`patients/${patient}/forecast`),
        ...names.map(one),
      ]);
      const byName = (part) =>
        Object.fromEntries(traces.map((trace, i) => [names[i], part(trace)]));
      return {
        alerts,
        forecast,
        hasMoreAlerts: next !== null,
        signals: byName((trace) => ({ ...trace, pieces: trace.pieces?.map(prepare) })),
        verdicts: byName((trace) => trace.verdicts),
      };
    },
  };
}
