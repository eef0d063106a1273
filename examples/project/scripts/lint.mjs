// A linter with no dependencies, so that the example needs no install.
import { readdirSync, readFileSync } from "node:fs";

const RULES = [
  [/\bvar\s/, "use let or const, not var"],
  [/[^=!]==[^=]/, "use ===, not =="],
];

for (const name of readdirSync("src").filter((name) => name.endsWith(".js"))) {
  const lines = readFileSync(`src/${name}`, "utf8").split("\n");
  for (const [index, line] of lines.entries()) {
    for (const [pattern, advice] of RULES) {
      if (pattern.test(line)) {
        console.log(`src/${name}:${index + 1}: ${advice}`);
        process.exitCode = 1;
      }
    }
  }
}
