// The list of runs, live.

import { get } from "../lib/api.js";
import { button } from "../lib/controls.js";
import { fill, h, patch } from "../lib/dom.js";
import { follow } from "../lib/feed.js";
import { count, duration, lastPart } from "../lib/format.js";
import { liveTable } from "../lib/live-table.js";
import { address, runAddress } from "../lib/navigation.js";
import {
  badge,
  code,
  empty,
  heading,
  hookLink,
  loading,
  panel,
  problem,
  statusBadge,
  time,
} from "../lib/parts.js";
import { filterBar } from "./filters.js";

const PAGE_SIZE = 50;

function effects(run) {
  const refused =
    run.refused.length + run.dropped.length + run.connections.filter((it) => !it.allowed).length;
  const all = [
    refused > 0 && `${refused} refused`,
    run.changed.length > 0 && `${count(run.changed.length, "file")} changed`,
    run.instructions.length > 0 && count(run.instructions.length, "instruction"),
  ].filter(Boolean);
  const more = all.length > 1 && ` +${all.length - 1}`;
  return (
    all.length > 0 && h("span", { class: refused ? "tag warn" : "tag", title: all.join(", ") }, all[0], more)
  );
}

function columns(me) {
  const named = (text, whole = text) => h("span", { title: whole }, text);
  return [
    { title: "Status", class: "status", cell: (run) => statusBadge(run.status) },
    { title: "Hook", cell: (run) => hookLink(runAddress(run.id), run.hook) },
    { title: "Effects", class: "effects from-large", cell: effects },
    { title: "Event", class: "event from-small", cell: (run) => named(run.event) },
    { title: "Source", class: "name from-medium", cell: (run) => named(run.source) },
    { title: "Project", class: "name from-large", cell: (run) => named(lastPart(run.project), run.project) },
    me.team && { title: "Member", class: "member from-medium", cell: (run) => named(run.owner) },
    { title: "Took", class: "number", cell: (run) => run.status !== "running" && duration(run.duration_ms) },
    { title: "Started", class: "when from-small", cell: (run) => time(run.started_at) },
  ].filter(Boolean);
}

function nothing(query) {
  if (query.before) return empty("No older runs");
  if (Object.values(query).some(Boolean)) return empty("No runs match", "New ones that do will appear here.");
  return empty(
    "No runs yet",
    "They appear here as hooks run. Try ",
    code("sandboxer fire SessionStart"),
    " in a project.",
  );
}

function pages(runs, query) {
  const link = (label, before) => h("a", { class: "button", href: address({ ...query, before }) }, label);
  return [
    query.before && link("Latest runs"),
    runs.length >= PAGE_SIZE && link("Older runs", runs.at(-1).id),
  ].filter(Boolean);
}

/** The table, with what stands in for it while there are no rows. */
function results(me) {
  const [table, showRows] = liveTable("Runs", columns(me));
  const instead = h("div");
  const pager = h("div", { class: "pager" });
  const replace = (content) => {
    fill(table.tBodies[0]);
    table.hidden = true;
    fill(instead, content);
    fill(pager);
  };
  const show = (runs, query) => {
    showRows(runs);
    table.hidden = !runs.length;
    fill(instead, !runs.length && nothing(query));
    patch(pager, pages(runs, query));
  };
  return { element: h("div", { class: "runs" }, panel(table, instead), pager), replace, show };
}

export async function runsView(page) {
  const list = results(page.me);
  const state = h("span", { role: "status" });
  const say = (text, tone) => patch(state, text ? [badge(text, tone)] : []);
  let filters, stream;

  const connect = () => {
    stream = new AbortController();
    const signal = AbortSignal.any([page.signal, stream.signal]);
    const query = { ...filters, limit: PAGE_SIZE };
    const onData = (runs) => {
      if (signal.aborted) return;
      list.show(runs, filters);
      say(!query.before && "Live", "good");
    };
    const onBreak = (error) => {
      if (signal.aborted) return;
      say(!error && "Reconnecting…", "warn");
      if (error) list.replace(problem(error));
    };
    fill(pause, "Pause updates").hidden = Boolean(query.before);
    if (query.before) get("runs", query).then(onData, onBreak);
    else follow("runs/feed", { query, signal, onData, onBreak });
  };
  const pause = button("Pause updates", () => {
    if (stream.signal.aborted) return connect();
    stream.abort();
    fill(pause, "Resume updates");
    say("Paused");
  });
  const bar = await filterBar(page, (values) => {
    filters = values;
    stream?.abort();
    list.replace(loading());
    connect();
  });
  return [heading("Runs", { beside: state, actions: pause }), bar, list.element];
}
