// Who changed what on a team server.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { empty, heading, table, time } from "../lib/parts.js";

const LIMIT = 500;
const COLUMNS = [
  { title: "When", class: "when start", cell: (entry) => time(entry.at) },
  { title: "Who", class: "event wrapped", cell: (entry) => entry.actor },
  { title: "Action", class: "event", cell: (entry) => entry.action },
  { title: "Detail", class: "wrapped whole", cell: (entry) => h("p", { class: "mono prose" }, entry.detail) },
];

export async function auditView() {
  const entries = await get("audit", { limit: LIMIT });
  const about = entries.length < LIMIT ? "Who changed what, newest first." : `The latest ${LIMIT} changes.`;
  const rows = entries.length ? table("Audit log", COLUMNS, entries) : empty("No changes yet");
  return [heading("Audit log", { about }), h("div", { class: "card wrapping" }, rows)];
}
