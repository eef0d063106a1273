// Numbers, times and names in words.

const figure = (value) => value.toLocaleString("en", { maximumSignificantDigits: 3 });
const CLOCK = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const TODAY = new Intl.DateTimeFormat(undefined, CLOCK);
const EARLIER = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", ...CLOCK, second: undefined });
const IN_FULL = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long", hourCycle: "h23" });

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
