// Preloaded into a parked Node: it waits on descriptor 3 for its event, and only then opens its script.
"use strict";

const fs = require("node:fs");
const Module = require("node:module");

const CONTROL = 3;
const COMMON = ["os", "url", "stream", "net", "tty", "child_process", "crypto", "readline", "fs/promises"];

// Node compiles its own functions at their first call, so call those that every hook needs.
function warmUp() {
  for (const name of COMMON) require(`node:${name}`);
  if (process.features.require_module) require("./warm.mjs");
  fs.writeFileSync("/dev/null", fs.readFileSync(__filename, "utf8"));
  new (require("node:net").Socket)().setEncoding("utf8").on("data", () => {}).destroy();
  const sink = new (require("node:stream").Writable)({ write: (data, encoding, done) => done() });
  new console.Console(sink).log("%s", JSON.stringify({}));
  for (const name of Object.keys(require.cache)) {
    if (/\/(park\.cjs|warm\.mjs)$/.test(name)) delete require.cache[name];
  }
  Module.enableCompileCache?.(`${process.env.HOME}/.cache/sandboxer/node`);
}

// Tearing Node down takes as long as a small hook, so the runner is told the exit code as soon as no
// more of the script can run.
function answerEarly() {
  const { emit, reallyExit } = process;
  const { writeSync } = fs;
  let [idle, crashed] = [false, false];
  const answer = (code) => {
    try {
      Module.flushCompileCache?.();
      writeSync(CONTROL, Buffer.of(code));
    } catch {}
  };
  process.reallyExit = function (code) {
    answer(code);
    return reallyExit.call(this, code);
  };
  process.emit = function emitAndAnswer(name) {
    crashed ||= name === "uncaughtExceptionMonitor";
    const listened = emit.apply(this, arguments);
    idle ||= name === "beforeExit" && !listened;
    // After a crash Node has yet to print it, and an ES module may yet fail on an unsettled `await`.
    // A library that wraps `emit`, as signal-exit does, has its own work left.
    const over = idle && !crashed && process.mainModule?.loaded && process.emit === emitAndAnswer;
    if (name === "exit" && over) answer(process.exitCode ?? 0);
    return listened;
  };
}

const saved = process.env.SANDBOXER_PARKED;
delete require.cache[__filename];

// Worker threads and loader threads run preloads again.
if (saved !== undefined) {
  delete process.env.SANDBOXER_PARKED;
  if (saved.startsWith("=")) process.env.NODE_OPTIONS = saved.slice(1);
  else delete process.env.NODE_OPTIONS;
  if (saved === "?") fs.writeSync(CONTROL, "!");
  warmUp();
  answerEarly();

  if (fs.readSync(CONTROL, Buffer.alloc(1)) === 0) process.exit(1);

  const { uptime } = process;
  const parkedFor = uptime();
  process.uptime = () => uptime() - parkedFor;
}
