// A source's grants, and taking them back.

import { get, send } from "../lib/api.js";
import { button, toast } from "../lib/controls.js";
import { ask } from "../lib/dialog.js";
import { fill, h } from "../lib/dom.js";
import { badge, card, code, empty, list } from "../lib/parts.js";
import { EVERYWHERE, giveGrant, placeOf } from "./granting.js";
import { layerFacts } from "./policy.js";

const where = (grant) => (grant.project === EVERYWHERE ? "every project" : grant.project);

function revoke(grant) {
  return ask({
    title: `Revoke from ${grant.source}?`,
    content: [
      h("p", {}, `From the next event, it loses this grant in ${where(grant)}:`),
      layerFacts(grant.layer),
    ],
    verb: "Revoke",
    danger: true,
    submit: () =>
      send("POST", "grants/revocation", { source: grant.source, ...placeOf(grant.project) }).then(() => true),
  });
}

/** `digest` is that of the plugin whose review is on the page, if the source is one. */
export async function grantsCard(me, title, source, digest) {
  const content = h("div", { tabindex: -1 });
  const inCharge = me.role === "admin";
  // Such a grant is tied to the project's hooks as they are, and a team's page has no checkout to read them from.
  const needsCheckout = me.team && source === "project";
  const after = (change, news) => async () => {
    if (!(await change())) return;
    await draw();
    (give || content).focus();
    toast(news);
  };
  const entry = (grant) => {
    const lapsed = digest && grant.digest !== digest && badge("Lapsed: the plugin has changed", "warn");
    const label = { class: "quiet danger", "aria-label": `Revoke the grant in ${where(grant)}` };
    const undo =
      (grant.project === EVERYWHERE ? me.admin : inCharge) &&
      button(
        "Revoke…",
        after(() => revoke(grant), "Revoked."),
        label,
      );
    return h(
      "div",
      { class: "entry" },
      h("header", {}, h("strong", {}, `In ${where(grant)}`), lapsed, undo),
      layerFacts(grant.layer),
    );
  };
  const draw = async () => {
    const grants = await get("grants", { source });
    const none = empty(
      "No grants",
      "By default, hooks read the workspace, change nothing in it and have no network.",
    );
    fill(content, grants.length ? list(grants.map(entry)) : none);
  };
  const give =
    inCharge &&
    !needsCheckout &&
    button(
      "Grant…",
      after(() => giveGrant(me, source, digest), "Granted."),
    );
  await draw();
  const hint = inCharge && h("small", {}, "Run ", code("sandboxer allow project"), " in a checkout");
  return card(title, content, give || hint);
}
