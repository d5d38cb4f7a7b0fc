// The glucose unit and the theme, which each browser remembers. A change fires "preferences".

import { el, fill, icon } from "./dom.js";

export const preferences = { unit: "mg/dL", theme: null };

try {
  Object.assign(preferences, JSON.parse(localStorage.vitalward ?? "{}"));
} catch {
  // A page in a sandbox has no storage.
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const isDark = () => (preferences.theme ? preferences.theme === "dark" : prefersDark.matches);

function apply() {
  document.documentElement.style.colorScheme = isDark() ? "dark" : "light";
  dispatchEvent(new Event("preferences"));
}

function choose(change) {
  Object.assign(preferences, change);
  apply();
  localStorage.vitalward = JSON.stringify(preferences);
}

prefersDark.addEventListener("change", apply);
apply();

export function preferenceButtons() {
  const toggleUnit = () => choose({ unit: preferences.unit === "mg/dL" ? "mmol/L" : "mg/dL" });
  const toggleTheme = () => choose({ theme: isDark() ? "light" : "dark" });
  const unit = el(
    "button.plain",
    { title: "Change the glucose unit", onclick: toggleUnit },
    preferences.unit,
  );
  addEventListener("preferences", () => fill(unit, preferences.unit));
  const label = "Change between light and dark";
  return [
    unit,
    el("button.plain", { title: label, "aria-label": label, onclick: toggleTheme }, icon("theme")),
  ];
}
