// Which hooks slow the turn.

import { get } from "../lib/api.js";
import { field, select } from "../lib/controls.js";
import { fill, h } from "../lib/dom.js";
import { duration, shortCommand } from "../lib/format.js";
import { address } from "../lib/navigation.js";
import { card, empty, heading, hookLink, loading, panel, problem, table } from "../lib/parts.js";
import { filterBar } from "./filters.js";
import { plot } from "./plot.js";

const PLOTTED = 8;
const PERIODS = [
  ["1", "Last hour"],
  ["24", "Last 24 hours"],
  ["168", "Last 7 days"],
  ["720", "Last 30 days"],
];

function columns(filters) {
  const ms = (title, key, more = "") => ({
    title,
    class: `number ${more}`,
    cell: (row) => duration(row[key]),
  });
  const runs = ({ source, event }) => address({ ...filters, hours: null, source, event });
  return [
    { title: "Hook", cell: (row) => hookLink(runs(row), row.hook) },
    { title: "Event", class: "event from-medium", cell: (row) => row.event },
    { title: "Source", class: "name from-medium", cell: (row) => row.source },
    { title: "Runs", class: "number from-small", cell: (row) => row.runs.toLocaleString("en") },
    ms("Median", "median_ms"),
    ms("95%", "p95_ms", "from-small"),
    ms("Longest", "max_ms", "from-medium"),
    ms("Total", "total_ms"),
  ];
}

function plots(timings) {
  const worst = (key, measure) =>
    timings
      .toSorted((a, b) => b[key] - a[key])
      .slice(0, PLOTTED)
      .map((row) => ({ name: row.source, label: shortCommand(row.hook), ...measure(row) }));
  const figure = (title, rows, legend) =>
    card(
      title,
      h("div", { class: "padded" }, plot(`${title}, by hook. The table below has the figures.`, rows)),
      legend,
    );
  const total = (row) => ({ value: row.total_ms, caption: duration(row.total_ms) });
  const each = (row) => ({ value: row.median_ms, reach: row.p95_ms, caption: duration(row.median_ms) });
  const legend = h(
    "small",
    { class: "legend" },
    h("i", { class: "value" }),
    "median",
    h("i", { class: "reach" }),
    "95% of runs",
  );
  return h(
    "div",
    { class: "halves" },
    figure("Total time", worst("total_ms", total)),
    figure("Time for one run", worst("p95_ms", each), legend),
  );
}

function report(timings, filters) {
  if (!timings.length)
    return panel(empty("No runs in this period", "Choose a longer one, or fewer filters."));
  return [plots(timings), panel(table("Timings", columns(filters), timings))];
}

export async function timingsView(page) {
  const results = h("div", { class: "stack" });
  let latest;
  const apply = async (filters) => {
    latest = filters;
    fill(results, loading());
    const content = await get("timings", filters).then((timings) => report(timings, filters), problem);
    if (latest === filters) fill(results, content);
  };
  const bar = await filterBar(
    page,
    apply,
    field("Period", select("hours", PERIODS, page.query.hours ?? "24")),
  );
  return [
    heading("Timings", { about: "Which hooks slow the turn, over the period's latest 5,000 runs." }),
    bar,
    results,
  ];
}
