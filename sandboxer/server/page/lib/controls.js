// Buttons, fields and forms, and how they report what happened.

import { fill, h } from "./dom.js";
import { code, problem } from "./parts.js";

const TOAST_MS = 4000;
let toastTimer;

/** An error stays until it is dismissed. */
export function toast(news) {
  const place = document.getElementById("toast");
  const clear = () => fill(place);
  clearTimeout(toastTimer);
  if (news instanceof Error) {
    fill(place, problem(news), button("Dismiss", clear));
  } else {
    fill(place, h("div", { class: "note good" }, news));
    toastTimer = setTimeout(clear, TOAST_MS);
  }
}

/** A listener that runs one `act` at a time. It doesn't disable its control, which would drop the focus. */
function once(act, onError) {
  return async (event) => {
    event.preventDefault();
    const control = event.currentTarget;
    if (control.ariaBusy) return;
    control.ariaBusy = "true";
    try {
      await act(control);
    } catch (error) {
      onError(error);
    } finally {
      control.ariaBusy = null;
    }
  };
}

export function button(label, act, attributes) {
  return h("button", { type: "button", onclick: once(act, toast), ...attributes }, label);
}

/** A switch that moves once `change(wanted)` has succeeded. */
export function toggle(label, on, change) {
  const flip = async (control) => {
    const wanted = control.ariaChecked !== "true";
    await change(wanted);
    control.ariaChecked = String(wanted);
  };
  return button(null, flip, { role: "switch", "aria-checked": String(on), "aria-label": label });
}

export function copyable(what, text) {
  const copy = async () => {
    await navigator.clipboard.writeText(text);
    toast(`Copied the ${what}.`);
  };
  // Browsers offer the clipboard only over HTTPS and on loopback.
  const offer =
    navigator.clipboard && button("Copy", copy, { class: "quiet", "aria-label": `Copy the ${what}` });
  return h("div", { class: "copyable" }, code(text), offer);
}

let fields = 0;

export function field(label, control, hint) {
  control.id = `field-${++fields}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  return h(
    "div",
    { class: "field" },
    h("label", { for: control.id }, label),
    control,
    hint && h("small", { id: `${control.id}-hint` }, hint),
  );
}

const VERBATIM = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };

export const input = (name, attributes) => h("input", { name, ...VERBATIM, ...attributes });

export const textarea = (name, attributes) => h("textarea", { name, rows: 2, ...VERBATIM, ...attributes });

export function checkbox(label, name, value) {
  return h("label", { class: "check" }, h("input", { type: "checkbox", name, value }), label);
}

/** Each choice is a value or `[value, label]`. A chosen value that is not among them is added. */
export function select(name, choices, chosen) {
  const pairs = choices.map((choice) => (Array.isArray(choice) ? choice : [choice, choice]));
  if (chosen && !pairs.some(([value]) => value === chosen)) pairs.push([chosen, chosen]);
  return h(
    "select",
    { name },
    pairs.map(([value, label]) => h("option", { value, selected: value === chosen }, label)),
  );
}

/** Calls `submit(FormData)`, and shows its error above the buttons with the input kept. */
export function form(content, buttons, submit, error) {
  const errors = h("div", { class: "errors" }, error && problem(error));
  const act = (element) => {
    fill(errors);
    return submit(new FormData(element));
  };
  const onsubmit = once(act, (failed) => fill(errors, problem(failed)));
  return h("form", { class: "stack", onsubmit }, content, errors, h("div", { class: "actions" }, buttons));
}
