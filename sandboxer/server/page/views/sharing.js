// Passing a run on: its link and, on a team server, sharing, its event and replay.

import { get, request } from "../lib/api.js";
import { copyable, toast, toggle } from "../lib/controls.js";
import { fill, h } from "../lib/dom.js";
import { runAddress } from "../lib/navigation.js";
import { card, loading, problem } from "../lib/parts.js";

const hint = (text) => h("small", {}, text);

function shareSwitch(run) {
  const label = "Share with the team";
  const change = async (shared) => {
    await request(shared ? "PUT" : "DELETE", `runs/${run.id}/share`);
    toast(shared ? "Shared with the team." : "No longer shared.");
  };
  return h(
    "div",
    {},
    h("label", { class: "check" }, toggle(label, run.shared, change), label),
    hint("Lets teammates read its output and its event, prompts included."),
  );
}

export function sharingCard(run, me) {
  const link = h("div", {}, copyable("link", location.origin + runAddress(run.id)));
  if (!me.team) return card("Link", h("div", { class: "stack padded" }, link));
  const mayShare = me.role === "admin" || (me.role === "member" && run.owner === me.name);
  const replay = h(
    "div",
    {},
    copyable("replay command", `sandboxer runs replay ${run.id}`),
    hint("Fires the same event at your own checkout."),
  );
  const mayReplay = me.role !== "viewer" && !run.withheld;
  return card(
    "Share",
    h("div", { class: "stack padded" }, link, mayShare && shareSwitch(run), mayReplay && replay),
  );
}

/** The payload may be large, so it is fetched when the card is opened. */
export function payloadCard(run) {
  const content = h("div");
  const show = ({ payload }) => h("pre", { class: "output", tabindex: 0 }, JSON.stringify(payload, null, 2));
  const ontoggle = async ({ target }) => {
    if (!target.open) return;
    fill(content, loading());
    fill(content, await get(`runs/${run.id}/event`).then(show, problem));
  };
  return h("details", { class: "card", ontoggle }, h("summary", {}, "Event payload"), content);
}
