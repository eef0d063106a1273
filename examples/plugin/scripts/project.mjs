// What all four hooks share: the event, the project's rules, and the way to answer.
import { spawnSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";

const RULES = "house-rules.json";
const DEFAULTS = { protectedBranches: ["main"], scriptsFolder: "scripts", conventions: [] };

/** Calls `act(event, project)`, but only in a project that has opted in. */
export function hook(act) {
  const event = JSON.parse(readFileSync(0, "utf8"));
  let root = event.cwd || process.cwd();
  while (!existsSync(join(root, RULES))) {
    if (root === dirname(root)) return;
    root = dirname(root);
  }
  act(event, { ...DEFAULTS, ...readRules(join(root, RULES)), root });
}

// A mistake in the file must not switch the guard off, so the defaults stand in.
function readRules(file) {
  try {
    return JSON.parse(readFileSync(file, "utf8").trim() || "{}");
  } catch (error) {
    console.error(`${RULES} is not valid JSON, so the default rules apply: ${error.message}`);
    return {};
  }
}

/** git's output, or "" if it fails. */
export function git(folder, ...args) {
  const done = spawnSync("git", ["--no-optional-locks", "-C", folder, ...args], { encoding: "utf8" });
  return done.status === 0 ? done.stdout.trimEnd() : "";
}

export function tellModel(event, text) {
  const hookSpecificOutput = { hookEventName: event.hook_event_name, additionalContext: text };
  console.log(JSON.stringify({ hookSpecificOutput }));
}

export const checkpointFile = (project) => join(project.root, ".house-rules", "checkpoint.json");
