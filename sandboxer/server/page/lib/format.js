// Numbers, times and names in words.

const figure = (value) => value.toLocaleString("en", { maximumSignificantDigits: 3 });
const CLOCK = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const TODAY = new Intl.DateTimeFormat(undefined, CLOCK);
const EARLIER = new Intl.DateTimeFormat(undefined, {
  month: "short",
  day: "numeric",
  ...CLOCK,
  second: undefined,
});
const IN_FULL = new Intl.DateTimeFormat(undefined, {
  dateStyle: "medium",
  timeStyle: "long",
  hourCycle: "h23",
});

export const STATUSES = {
  running: "Running",
  ok: "OK",
  blocked: "Blocked",
  error: "Error",
  timeout: "Timed out",
  out_of_memory: "Out of memory",
  unavailable: "Unavailable",
  skipped: "Skipped",
};

export function duration(ms) {
  if (ms < 999.5) return `${figure(Math.round(ms * 10) / 10)} ms`;
  return ms < 120_000 ? `${figure(ms / 1000)} s` : `${figure(ms / 60_000)} min`;
}

export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 3);
  return `${Number((bytes / 1024 ** power).toPrecision(4))} ${["bytes", "KiB", "MiB", "GiB"][power]}`;
}

export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export function shortTime(date) {
  return (date.toDateString() === new Date().toDateString() ? TODAY : EARLIER).format(date);
}

export const fullTime = (date) => IN_FULL.format(date);

/** The last part of a path or of a git remote. */
export const lastPart = (name) => name.split("/").at(-1);

// "${CLAUDE_PLUGIN_ROOT}/scripts/guard.py", with the quotes in any of their usual places.
const SCRIPT_PATH = /"?\$\{?\w+_(?:ROOT|DIR)\}?"?\/(?:[\w.-]+\/)*([\w.-]+)"?/g;

/** A command for a narrow column, where the folders before a script would push its name out of sight. */
export const shortCommand = (command) => command.slice(0, 500).replace(SCRIPT_PATH, "…/$1");
