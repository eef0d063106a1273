// Blocks force-pushes. It catches slips, not disguises: it does not parse shell quoting.
import { readFileSync } from "node:fs";

const FORCE = /^(--force(-with-lease)?(=.*)?|-[a-z]*f[a-z]*|\+.+)$/;

function isForcePush(command) {
  const words = command.trim().split(/\s+/);
  const git = words.indexOf("git");
  const push = words.indexOf("push", git);
  return git >= 0 && push >= 0 && words.slice(push + 1).some((word) => FORCE.test(word));
}

const event = JSON.parse(readFileSync(0, "utf8"));
const commands = (event.tool_input?.command ?? "").split(/[;&|\n]/);

if (commands.some(isForcePush)) {
  // Exit 2 blocks the tool call, and stderr tells the model why.
  console.error("Force-pushing rewrites shared history. Push a new commit instead.");
  process.exitCode = 2;
}
