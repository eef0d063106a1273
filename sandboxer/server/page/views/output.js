// A stream of a hook's output, which may still be growing.

import { h } from "../lib/dom.js";
import { card } from "../lib/parts.js";
import { printable } from "../lib/text.js";

/** Returns the card, and the function that shows all the text so far in it. */
export function outputCard(title) {
  const pre = h("pre", { class: "output", tabindex: 0 });
  const element = card(title, pre);
  let shown = "";
  const show = (output) => {
    const text = printable(output);
    element.hidden = !text;
    if (text === shown) return;
    const following = pre.isConnected && pre.scrollHeight - pre.scrollTop - pre.clientHeight < 8;
    // Adding only the new part keeps the reader's selection.
    if (text.startsWith(shown)) pre.append(text.slice(shown.length));
    else pre.textContent = text;
    shown = text;
    if (following) pre.scrollTop = pre.scrollHeight;
  };
  return [element, show];
}
