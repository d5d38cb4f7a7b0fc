// The form that trades a token for a session.

import { el, icon } from "../shared/dom.js";
import { api } from "./api.js";
import { field, form } from "./forms.js";

/** `warning` says why the user is here again. */
export function loginView(onLogin, warning) {
  const token = el("input", {
    name: "token",
    type: "password",
    required: true,
    autofocus: true,
    autocomplete: "current-password",
  });
  const hint = ["An admin makes one with ", el("code", "vitalward user add NAME"), "."];
  return el(
    "main.login",
    warning && el(".banner.alarm", { role: "alert" }, icon("warning"), warning),
    el(
      "section.card",
      el("h1.brand", icon("logo"), "vitalward"),
      form(
        async (values) => onLogin(await api("POST", "session", values)),
        field("Your token", token, hint),
        el("button.primary", "Log in"),
      ),
    ),
  );
}
