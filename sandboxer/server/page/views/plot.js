// A plot of durations as horizontal bars. Widths are percentages, so it fits any window with no script.

import { svg } from "../lib/dom.js";
import { duration } from "../lib/format.js";

const ROW = 44;
const AXIS = 22;
const BAR = { top: 22, height: 12 };

/** Round values from 0 to at least `most` milliseconds. */
function ticks(most) {
  const unit = most >= 120_000 ? 60_000 : 1;
  const rough = Math.max(most, 1) / unit / 4;
  const magnitude = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].find((factor) => factor * magnitude >= rough) * magnitude * unit;
  return Array.from({ length: Math.ceil(Math.max(most, 1) / step) + 1 }, (_, index) => index * step);
}

function axis(values, rows, place) {
  return values.map((value, index) => {
    const anchor = index === 0 ? "start" : index === values.length - 1 ? "end" : "middle";
    const x = place(value);
    return [
      rows.map((_, row) =>
        svg("line", { x1: x, x2: x, y1: row * ROW + BAR.top - 2, y2: row * ROW + BAR.top + BAR.height + 2 }),
      ),
      svg(
        "text",
        { class: "tick", x, y: rows.length * ROW + 12, "text-anchor": anchor },
        value ? duration(value) : "0",
      ),
    ];
  });
}

function bar({ name, label, value, reach, caption }, index, place) {
  const rect = (kind, ms) =>
    svg("rect", { class: kind, y: BAR.top, height: BAR.height, rx: 2, width: place(ms) });
  return svg(
    "g",
    { transform: `translate(0 ${index * ROW})` },
    svg("title", {}, `${name} ${label}: ${caption}`),
    // An inner <svg> cuts a long label off before it meets the caption.
    svg(
      "svg",
      { width: "78%", height: BAR.top },
      svg(
        "text",
        { y: 14 },
        svg("tspan", { class: "name" }, name),
        svg("tspan", { dx: 8, class: "label" }, label),
      ),
    ),
    svg("text", { x: "100%", y: 14, "text-anchor": "end" }, caption),
    reach > 0 && rect("reach", reach),
    rect("value", value),
  );
}

/** Each row is `{name, label, caption, value, reach}`; `reach` is an optional paler bar behind the value's. */
export function plot(description, rows) {
  const values = ticks(Math.max(...rows.map((row) => row.reach ?? row.value)));
  const place = (ms) => `${(100 * ms) / values.at(-1)}%`;
  return svg(
    "svg",
    {
      class: "plot",
      role: "img",
      "aria-label": description,
      width: "100%",
      height: rows.length * ROW + AXIS,
    },
    axis(values, rows, place),
    rows.map((row, index) => bar(row, index, place)),
  );
}
