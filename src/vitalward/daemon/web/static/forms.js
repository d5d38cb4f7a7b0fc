// Dialogs that ask for a few fields, send them, and show the daemon's refusal beside them.

import { el, fill } from "../shared/dom.js";
import { capital } from "../shared/format.js";

export const field = (label, control, hint) =>
  el("label.field", el("span", label), control, hint && el("small", hint));
export const choice = (name, options) =>
  el(
    "select",
    { name },
    options.map(([value, text]) => el("option", { value }, text)),
  );
export const noteField = () =>
  field("Note (optional)", el("input", { name: "note", maxlength: 1_000, autocomplete: "off" }));

/** A form whose `submit(values)` may throw an error of the API. */
export function form(submit, content, buttons) {
  const problem = el("p.problem", { role: "alert" });
  let isBusy = false;
  async function onsubmit(event) {
    event.preventDefault();
    if (isBusy) return;
    isBusy = true;
    try {
      fill(problem);
      await submit(Object.fromEntries(new FormData(node)));
    } catch (error) {
      fill(problem, capital(error.message));
      node.elements[error.field?.split(".").at(-1)]?.focus();
    }
    isBusy = false;
  }
  const node = el("form", { onsubmit }, content, problem, el(".actions", buttons));
  return node;
}

/** Without `submit`, the dialog only tells. */
export function ask(title, content, action, submit) {
  const close = () => dialog.close();
  const buttons = [
    el("button.primary", action),
    submit && el("button", { type: "button", onclick: close }, "Cancel"),
  ];
  const send = async (values) => {
    await submit?.(values);
    close();
  };
  const dialog = el(
    "dialog",
    { "aria-label": title, onclose: () => dialog.remove() },
    el("h2", title),
    form(send, content, buttons),
  );
  document.body.append(dialog);
  dialog.showModal();
}

/** A handler for an action that needs no form, and must not fail unseen. */
export const attempt = (act) => () =>
  act().catch((error) => ask("That was not done", el("p", capital(error.message)), "Close"));
