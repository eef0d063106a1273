// One plugin: its review, its grants, and removing it.

import { ApiError, get, request } from "../lib/api.js";
import { button, toast } from "../lib/controls.js";
import { ask } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { address, go } from "../lib/navigation.js";
import { badge, heading, problem } from "../lib/parts.js";
import { grantsCard } from "./grants.js";
import { pluginPath, pluginState } from "./plugins.js";
import { reviewCards } from "./review.js";

const LIST = address({ view: "plugins" });

async function remove(name, me) {
  const removed = await ask({
    title: `Remove ${name}?`,
    content: h(
      "p",
      {},
      `Its hooks stop running${me.team ? " for the whole team" : ""}, and its grants and private data are deleted. To keep them, disable it.`,
    ),
    verb: "Remove",
    danger: true,
    submit: () => request("DELETE", pluginPath(name)),
  });
  if (!removed) return;
  go(LIST);
  toast(`Removed ${name}.`);
}

async function reviewed(name, me) {
  const { review } = await get(pluginPath(name));
  const [body, aside] = reviewCards(review);
  const grants = await grantsCard(me, "Grants", name, review.digest);
  return h(
    "div",
    { class: "columns" },
    h("div", { class: "stack" }, grants, body),
    h("div", { class: "stack" }, aside),
  );
}

export async function pluginView({ me, query }) {
  const plugin = (await get("plugins")).find(({ name }) => name === query.plugin);
  if (!plugin) throw new ApiError(`No plugin named ${query.plugin} is installed.`, null, 404);
  const { name } = plugin;
  const state = pluginState(plugin, me);
  return [
    heading(name, {
      above: h("a", { href: LIST }, "Plugins"),
      beside: plugin.system && badge("System"),
      about: plugin.description,
      actions: [
        state.role === "switch" ? h("label", { class: "check" }, state, "Enabled") : state,
        h("a", { class: "button", href: address({ source: name }) }, "Its runs"),
        me.admin && !plugin.system && button("Remove…", () => remove(name, me), { class: "danger" }),
      ],
    }),
    // A damaged plugin has no review, but can still be removed.
    await reviewed(name, me).catch(problem),
  ];
}
