// A table whose rows change under the reader without taking their focus or selection.

import { h, patch } from "./dom.js";
import { cells, table } from "./parts.js";

function isInUse(row) {
  const selection = getSelection();
  return (
    row.contains(document.activeElement) || (!selection.isCollapsed && selection.containsNode(row, true))
  );
}

/** Moving an element resets it, so a row in use stays where it is and the others go round it. */
function arrange(body, rows) {
  const wanted = new Set(rows);
  const held = new Set([...body.rows].filter(isInUse));
  for (const row of [...body.rows]) {
    if (!wanted.has(row) && !held.has(row)) row.remove();
  }
  let next = body.firstChild;
  for (const row of rows) {
    if (row === next || held.has(row)) next = row.nextSibling;
    else body.insertBefore(row, next);
  }
}

/** Returns the table, and the function that shows items in it. Each item has an `id`. */
export function liveTable(label, columns) {
  const element = table(label, columns, []);
  const [body] = element.tBodies;
  const show = (items) => {
    const known = new Map([...body.rows].map((row) => [row.dataset.id, row]));
    const rows = items.map((item) => {
      const row = known.get(item.id) ?? h("tr", { "data-id": item.id });
      patch(row, cells(columns, item));
      return row;
    });
    arrange(body, rows);
  };
  return [element, show];
}
