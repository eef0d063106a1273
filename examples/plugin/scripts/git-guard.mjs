// PreToolUse on Bash: refuses git commands that lose work or touch a protected branch.
// It catches mistakes. It does not see into scripts, aliases or `sh -c`.
import { resolve } from "node:path";
import { git, hook } from "./project.mjs";

const TOKEN = /(?:[^\s;&|()'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")+|[;&|()\n]/gs;
const BEFORE_PROGRAM = /^(\w+=.*|sudo|env|command|time|if|then|else|do|!|\{)$/s;

/** Each git command in a shell line, as its folder, subcommand and arguments. */
function* gitCommands(line, cwd) {
  let words = [];
  for (const token of [...(line.match(TOKEN) ?? []), ";"]) {
    if (!/^[;&|()\n]$/.test(token)) {
      words.push(token.replace(/['"\\]/g, ""));
      continue;
    }
    while (BEFORE_PROGRAM.test(words[0] ?? "")) words.shift();
    if (/(^|\/)git$/.test(words.shift() ?? "")) {
      let folder = cwd;
      while (words[0]?.startsWith("-")) {
        const option = words.shift();
        if (option === "-C") folder = resolve(folder, words.shift() ?? "");
        if (option === "-c") words.shift();
      }
      yield { folder, name: words[0], args: words.slice(1) };
    }
    words = [];
  }
}

function objection({ name, args }, branch, project) {
  const has = (flag) => args.some((arg) => flag.test(arg));
  if (has(/^--no-verify$/)) return "--no-verify skips the project's checks.";
  if (name === "push" && has(/^(--force|-[a-z]*f[a-z]*$|\+)/)) return "A force-push can erase others' work.";
  if (name === "reset" && has(/^--hard$/)) return "reset --hard discards uncommitted work.";
  if (name === "clean" && has(/^(--force$|-[a-zA-Z]*f)/)) return "clean -f deletes untracked files.";
  if (name === "branch" && has(/^-D$/)) return "branch -D can delete unmerged commits.";
  if (name !== "commit" && name !== "push") return null;

  const refs = name === "push" ? args.filter((arg) => !arg.startsWith("-")).slice(1) : [];
  const targets = (refs.length ? refs : ["HEAD"]).map((ref) => ref.replace(/^.*:|refs\/heads\//g, ""));
  const hit = targets.map((ref) => (ref === "HEAD" ? branch : ref)).find((ref) => project.protectedBranches.includes(ref));
  return hit && `${hit} is protected; work on a branch.`;
}

hook((event, project) => {
  let newBranch;
  for (const command of gitCommands(event.tool_input.command ?? "", event.cwd)) {
    const { folder, name, args } = command;
    if (["switch", "checkout"].includes(name) && /^-[bc]$/i.test(args[0])) newBranch = args[1];
    const reason = objection(command, newBranch ?? git(folder, "branch", "--show-current"), project);
    if (reason) {
      console.error(`House rules: ${reason}`);
      process.exitCode = 2;
      return;
    }
  }
});
