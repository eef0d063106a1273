// Stop: saves where the work stands. This is the one hook that needs a grant: --write .house-rules
import { mkdirSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { checkpointFile, git, hook } from "./project.mjs";

hook((event, project) => {
  const status = git(project.root, "status", "--porcelain", "--no-renames", "-z", "--", ":!.house-rules");
  const checkpoint = {
    savedAt: new Date().toISOString(),
    session: event.session_id,
    branch: git(project.root, "branch", "--show-current"),
    commit: git(project.root, "rev-parse", "HEAD"),
    changed: status.split("\0").filter(Boolean).map((entry) => entry.slice(3)),
  };
  const file = checkpointFile(project);
  mkdirSync(dirname(file), { recursive: true });
  writeFileSync(file, `${JSON.stringify(checkpoint, null, 2)}\n`);
});
