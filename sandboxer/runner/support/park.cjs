// Preloaded into a parked Node: it waits on descriptor 3 for its event, and only then opens its script.
"use strict";

const fs = require("node:fs");
const Module = require("node:module");

const saved = process.env.SANDBOXER_PARKED;
delete process.env.SANDBOXER_PARKED;
if (saved?.startsWith("=")) process.env.NODE_OPTIONS = saved.slice(1);
else delete process.env.NODE_OPTIONS;
delete require.cache[__filename];

// Worker threads and loader threads run preloads again.
if (saved !== undefined) {
  if (saved === "?") fs.writeSync(3, "!");
  for (const name of ["os", "url", "stream", "net", "tty", "child_process", "crypto", "readline", "fs/promises"]) {
    require(`node:${name}`);
  }
  Module.enableCompileCache?.(`${process.env.HOME}/.cache/sandboxer/node`);

  if (fs.readSync(3, Buffer.alloc(1)) === 0) process.exit(1);
  fs.closeSync(3);

  const { uptime } = process;
  const parkedFor = uptime();
  process.uptime = () => uptime() - parkedFor;
}
