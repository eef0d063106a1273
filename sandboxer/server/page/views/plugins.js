// The installed plugins, and switching them on and off.

import { get, request } from "../lib/api.js";
import { toast, toggle } from "../lib/controls.js";
import { h } from "../lib/dom.js";
import { address } from "../lib/navigation.js";
import { badge, code, empty, heading, muted, panel, table, time } from "../lib/parts.js";

export const pluginPath = (name) => `plugins/${encodeURIComponent(name)}`;

/** A switch for an administrator, and the state in words for others. */
export function pluginState({ name, status }, me) {
  if (status === "damaged") return badge("Damaged", "bad");
  const on = status === "enabled";
  if (!me.admin) return on ? badge("Enabled", "good") : badge("Disabled");
  return toggle(`Enable ${name}`, on, async (enabled) => {
    await request("PATCH", pluginPath(name), { body: { enabled } });
    toast(`${name} is ${enabled ? "enabled" : "disabled"}.`);
  });
}

function columns(me) {
  const name = (plugin) => [
    h("a", { class: "strong", href: address({ view: "plugins", plugin: plugin.name }) }, plugin.name),
    plugin.system && h("span", { class: "tag" }, "system"),
    plugin.description && h("p", { class: "muted clipped" }, plugin.description),
  ];
  return [
    { title: "Enabled", class: "state", cell: (plugin) => pluginState(plugin, me) },
    { title: "Plugin", cell: name },
    { title: "Version", class: "name from-small", cell: (plugin) => plugin.version ?? muted("none") },
    { title: "Digest", class: "name from-medium", cell: (plugin) => code(plugin.digest.slice(0, 12)) },
    { title: "Installed", class: "when from-medium", cell: (plugin) => time(plugin.installed_at) },
  ];
}

export async function pluginsView({ me }) {
  const plugins = await get("plugins");
  const advice = me.admin
    ? ["Add one with ", code("sandboxer plugin install SOURCE"), "."]
    : "An administrator installs them.";
  return [
    heading("Plugins", {
      about: "Each runs in a sandbox of its own. Open one to review it and see its grants.",
    }),
    panel(plugins.length ? table("Plugins", columns(me), plugins) : empty("No plugins", advice)),
  ];
}
