// Giving a grant: a form, then the server's account of it to agree to.

import { ApiError, get, send } from "../lib/api.js";
import { checkbox, field, input, select, textarea } from "../lib/controls.js";
import { ask } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { note } from "../lib/parts.js";
import { layerFacts } from "./policy.js";

export const EVERYWHERE = "*";

export const placeOf = (project) => (project === EVERYWHERE ? { everywhere: true } : { project });

function fields(places) {
  const group = (title, ...boxes) => h("fieldset", {}, h("legend", {}, title), boxes);
  return [
    field("Where", select("project", places, new URLSearchParams(location.search).get("project"))),
    field("Write to", textarea("write"), "Paths in the workspace, one a line."),
    h(
      "div",
      { class: "halves" },
      field("Hosts", textarea("hosts"), "NAME or NAME:PORT, one a line."),
      field("Variables", textarea("env"), "Names to pass on, one a line."),
      field("Memory", input("memory"), "Such as 2g."),
      field("Timeout", input("timeout", { type: "number", min: 0, step: "any" }), "In seconds."),
      group(
        "Answers",
        checkbox("Approve tool calls", "answers", "approve"),
        checkbox("Rewrite tool calls", "answers", "rewrite"),
        checkbox("Set the agent's variables", "answers", "env"),
      ),
      group(
        "Also",
        checkbox("Read the transcript", "transcript", "always"),
        checkbox("Leave processes running", "background"),
      ),
    ),
  ];
}

function layerOf(values) {
  const lines = (name) =>
    values
      .get(name)
      .split("\n")
      .map((line) => line.trim())
      .filter(Boolean);
  const timeout = values.get("timeout") ? Number(values.get("timeout")) : undefined;
  return {
    write: lines("write"),
    hosts: lines("hosts"),
    env: lines("env"),
    answers: values.getAll("answers"),
    transcript: values.get("transcript") ?? undefined,
    background: values.has("background") || undefined,
    // As `allow --timeout` does: a hook that declares its own timeout may ask for as much.
    limits: { memory: values.get("memory").trim() || undefined, timeout, max_timeout: timeout },
  };
}

async function propose(wish, reviewed) {
  const { place, layer, digest, risks } = await send("POST", "grants/proposal", wish);
  if (reviewed && digest !== reviewed) {
    throw new ApiError(
      `${wish.source} has changed since this page showed it.`,
      "Reload, and review it again.",
    );
  }
  return ask({
    title: `Grant this to ${wish.source}?`,
    content: [h("p", {}, `In ${place}:`), layerFacts(layer), risks.map((risk) => note("warn", risk))],
    verb: "Allow",
    danger: risks.length > 0,
    submit: () => send("POST", "grants", { ...wish, digest }),
  });
}

/** Resolves to whether a grant was given. */
export async function giveGrant(me, source, reviewed) {
  const projects = await get("projects");
  return ask({
    title: `Grant to ${source}`,
    content: fields(me.admin ? [...projects, [EVERYWHERE, "Every project"]] : me.projects),
    verb: "Review…",
    submit: (values) =>
      propose({ source, ...placeOf(values.get("project")), layer: layerOf(values) }, reviewed),
  });
}
