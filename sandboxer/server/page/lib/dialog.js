// Asking before something is done.

import { form } from "./controls.js";
import { h } from "./dom.js";

/**
 * Shows `content` in a modal form, and resolves to whether it was carried out.
 * The dialog stays open if `submit(FormData)` throws or gives `false`.
 */
export function ask({ title, content, verb, danger = false, submit }) {
  const dialog = h("dialog", { "aria-label": title }, h("h2", {}, title));
  const buttons = [
    h("button", { type: "button", autofocus: danger, onclick: () => dialog.close() }, "Cancel"),
    h("button", { class: danger ? "primary danger" : "primary" }, verb),
  ];
  const carryOut = async (values) => {
    if ((await submit(values)) !== false) dialog.close("done");
  };
  dialog.append(form(content, buttons, carryOut));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "done");
    });
  });
}
