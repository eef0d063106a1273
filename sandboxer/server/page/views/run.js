// One run: what it printed, said, changed and was refused.

import { get } from "../lib/api.js";
import { fill, h, patch } from "../lib/dom.js";
import { follow } from "../lib/feed.js";
import { duration, fullTime } from "../lib/format.js";
import { address } from "../lib/navigation.js";
import {
  badge,
  block,
  card,
  code,
  empty,
  facts,
  heading,
  listCard,
  muted,
  note,
  panel,
  problem,
  statusBadge,
  time,
} from "../lib/parts.js";
import { outputCard } from "./output.js";
import { policyFacts } from "./policy.js";
import { payloadCard, sharingCard } from "./sharing.js";

function details(run) {
  const others = (name) => run[name] && h("a", { href: address({ [name]: run[name] }) }, run[name]);
  return facts({
    Started: time(run.started_at, fullTime),
    Took: run.status !== "running" && duration(run.duration_ms),
    "Exit code": run.exit_code,
    Project: others("project"),
    Source: others("source"),
    Member: others("owner"),
    Conversation: others("session_id"),
    "Hook file": run.file.replace(`${run.project}/`, ""),
    Sandbox: [run.backend, run.image].filter(Boolean).join(", "),
    Start: run.parked && "Its interpreter was started ahead",
    Background: run.background && "The turn didn't wait for it",
  });
}

function connection({ host, port, allowed, reason }) {
  return [
    allowed ? badge("Allowed", "good") : badge("Refused", "bad"),
    code(`${host}:${port}`),
    reason && muted(reason),
  ];
}

function effects(run) {
  return [
    listCard("Instructions for the model", run.instructions, (text) => h("p", { class: "prose" }, text)),
    listCard("Changed files", run.changed, code),
    listCard("Refused changes", run.refused, ({ path, reason }) => [code(path), muted(reason)]),
    listCard("Dropped from its reply", run.dropped, code),
    listCard("Connections", run.connections, connection),
  ];
}

function silence(run) {
  if (run.withheld)
    return empty(
      "This run isn't shared",
      `Ask ${run.owner} to share it, to see its output and instructions.`,
    );
  if (run.stdout || run.stderr) return null;
  return empty(run.status === "running" ? "No output so far" : "It printed nothing");
}

/** A part of the view that is drawn again only where `render(run)` has changed. */
function region(render, tag = "div") {
  const element = h(tag, { class: "region" });
  return [element, (run) => patch(element, [render(run)].flat().filter(Boolean))];
}

export async function runView({ me, id, signal }) {
  const first = await get(`runs/${id}`);
  const painters = [];
  const live = ([element, paint], pick = (run) => run) => {
    painters.push((run) => paint(pick(run)));
    return element;
  };
  const trouble = h("div", { class: "region" });
  const status = live(region((run) => statusBadge(run.status), "span"));
  const body = [
    trouble,
    live(region((run) => run.detail && note(run.status === "blocked" ? "warn" : "bad", run.detail))),
    card("Hook", block(first.hook)),
    live(region((run) => silence(run) && panel(silence(run)))),
    live(outputCard("Standard output"), (run) => run.stdout),
    live(outputCard("Standard error"), (run) => run.stderr),
    live(region(effects)),
    me.team && !first.withheld && payloadCard(first),
  ];
  const aside = [
    live(region((run) => card("Details", details(run)))),
    sharingCard(first, me),
    live(region((run) => run.policy?.limits && card("Policy", policyFacts(run.policy)))),
  ];

  const ended = new AbortController();
  const onData = (run) => {
    fill(trouble);
    for (const paint of painters) paint(run);
    if (run.status !== "running") ended.abort();
  };
  const onBreak = (error) => fill(trouble, error ? problem(error) : note("warn", "Reconnecting…"));
  onData(first);
  follow(`runs/${id}/feed`, { signal: AbortSignal.any([signal, ended.signal]), onData, onBreak });

  return [
    heading(`${first.event} · ${first.source}`, {
      above: [h("a", { href: "/" }, "Runs"), " / ", first.id],
      beside: h("span", { role: "status" }, status),
    }),
    h("div", { class: "columns" }, h("div", { class: "stack" }, body), h("div", { class: "stack" }, aside)),
  ];
}
