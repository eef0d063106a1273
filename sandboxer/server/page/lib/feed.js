// Following a stream of server-sent events. EventSource can't send the login's header.

import { request } from "./api.js";

const FIRST_WAIT_MS = 500;
const LONGEST_WAIT_MS = 10_000;

async function read(response, onData) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let part; !(part = await reader.read()).done;) {
    const lines = (rest + part.value).split("\n");
    rest = lines.pop();
    // Each event is the whole state, so only the latest counts.
    const latest = lines.findLast((line) => line.startsWith("data:"));
    if (latest) onData(JSON.parse(latest.slice("data:".length)));
  }
}

function nextVisibilityChange(signal) {
  return new Promise((resolve) =>
    document.addEventListener("visibilitychange", resolve, { once: true, signal }),
  );
}

const isLasting = (error) => error.status >= 400 && error.status < 500 && error.status !== 429;

/**
 * Calls `onData` with each event until `signal` aborts, and connects again when the stream breaks.
 * `onBreak(error)` is told of each break, with the error only if trying again can't help.
 */
export async function follow(path, { query, signal, onData, onBreak }) {
  let wait = FIRST_WAIT_MS;
  while (!signal.aborted) {
    // A browser has six connections to a server for all its tabs, so a hidden tab gives its own up.
    if (document.hidden) await nextVisibilityChange(signal);
    const attempt = new AbortController();
    const either = AbortSignal.any([signal, attempt.signal]);
    nextVisibilityChange(either).then(() => attempt.abort());
    try {
      await read(await request("GET", path, { query, signal: either }), (data) => {
        wait = FIRST_WAIT_MS;
        onData(data);
      });
    } catch (error) {
      if (isLasting(error) && !either.aborted) return onBreak(error);
    }
    if (either.aborted) continue;
    attempt.abort();
    onBreak();
    await new Promise((resolve) => setTimeout(resolve, wait));
    wait = Math.min(wait * 2, LONGEST_WAIT_MS);
  }
}
