// Loaded by park.cjs, so that Node's ES module loader has run once before the hook needs it.
import "node:child_process";
import "node:fs";
import "node:os";
import "node:path";
import "node:url";
