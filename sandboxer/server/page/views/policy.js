// A policy, or a grant's part of one, in words.

import { size } from "../lib/format.js";
import { chips, code, facts } from "../lib/parts.js";

const TRANSCRIPT = { never: "Never", "if-used": "If its code refers to it", always: "Always" };
const LIMITS = {
  memory: ["Memory", size],
  cpus: ["CPUs", String],
  processes: ["Processes", String],
  temp: ["Temp folder", size],
  output: ["Output", size],
  timeout: ["Timeout", (seconds) => `${seconds} s`],
  max_timeout: ["Longest timeout", (seconds) => `${seconds} s`],
};

function entries(layer) {
  const limits = Object.entries(LIMITS).filter(([key]) => layer.limits?.[key]);
  return {
    Name: layer.name ?? layer.policy,
    Workspace: layer.workspace === false && "Not mounted",
    Writes: chips(layer.write),
    Network: chips(layer.hosts),
    Reads: chips(layer.read),
    "Sees hidden": chips(layer.reveal),
    Variables: chips(layer.env),
    Answers: chips(layer.answers),
    Transcript: TRANSCRIPT[layer.transcript],
    Background: layer.background && "Processes may outlive their hook",
    Image: layer.image && code(layer.image),
    "Set-up": layer.setup && code(layer.setup.command),
    ...Object.fromEntries(limits.map(([key, [label, show]]) => [label, show(layer.limits[key])])),
  };
}

export const layerFacts = (layer) => facts(entries(layer));

export function policyFacts(policy) {
  const given = entries(policy);
  return facts({ ...given, Writes: given.Writes || "None", Network: given.Network || "None" });
}
