// SessionStart: tells the model about the project, and where the last conversation left it.
import { readFileSync } from "node:fs";
import { basename } from "node:path";
import { checkpointFile, hook, tellModel } from "./project.mjs";

function lastCheckpoint(project) {
  try {
    const { savedAt, branch, changed } = JSON.parse(readFileSync(checkpointFile(project), "utf8"));
    return `Last checkpoint: ${savedAt}, on ${branch || "no branch"}, uncommitted files: ${changed.length}.`;
  } catch {
    return null;
  }
}

hook((event, project) => {
  const lines = [
    `Project: ${project.name ?? basename(project.root)}.`,
    `Never commit or push to: ${project.protectedBranches.join(", ")}.`,
    `Scripts belong in ${project.scriptsFolder}/.`,
    ...project.conventions,
    lastCheckpoint(project),
  ];
  tellModel(event, lines.filter(Boolean).join("\n"));
});
