// Logging in with a token.

import { logIn } from "../lib/api.js";
import { field, form, input } from "../lib/controls.js";
import { h } from "../lib/dom.js";
import { code } from "../lib/parts.js";

export function loginView(enter, error) {
  const token = field("Token", input("token", { type: "password", required: true }));
  const submit = async (values) => enter(await logIn(values.get("token").trim()));
  return h(
    "div",
    { class: "login card stack" },
    h("img", { src: "/page/icon.svg", alt: "" }),
    h("h1", { tabindex: -1 }, "Log in"),
    form(token, h("button", { class: "primary" }, "Log in"), submit, error),
    h(
      "p",
      { class: "muted" },
      "On a team server, an administrator makes a token with ",
      code("sandboxer token create"),
      ".",
    ),
    h("p", { class: "muted" }, "On your own machine, open the link that ", code("sandboxer ui"), " prints."),
  );
}
