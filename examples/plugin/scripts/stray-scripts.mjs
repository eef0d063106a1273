// PostToolUse on Write: reminds the model of the scripts folder when it leaves a script elsewhere.
import { dirname, relative, resolve } from "node:path";
import { git, hook, tellModel } from "./project.mjs";

hook((event, project) => {
  const { file_path: file = "", content = "" } = event.tool_input;
  const path = relative(project.root, resolve(event.cwd, file));
  const isScript = /\.(sh|bash|py|rb|pl)$/.test(path) || content.startsWith("#!");
  const isStray = dirname(path) === "." || path.startsWith("../");
  if (isScript && isStray && !git(project.root, "ls-files", "--", path)) {
    tellModel(event, `${path} looks like a stray script. Move it to ${project.scriptsFolder}/, or delete it after use.`);
  }
});
