// The filters of the run list and of the timings.

import { get } from "../lib/api.js";
import { button, field, input, select } from "../lib/controls.js";
import { h } from "../lib/dom.js";
import { STATUSES } from "../lib/format.js";
import { remember } from "../lib/navigation.js";

const ANY = ["", "All"];

async function filterFields({ me, query }) {
  const [projects, events] = await Promise.all([get("projects"), get("events")]);
  const choice = (label, name, choices) => field(label, select(name, [ANY, ...choices], query[name]));
  const text = (label, name) => field(label, input(name, { value: query[name], placeholder: "All" }));
  // Only a team server records a run before it has ended.
  const statuses = Object.entries(STATUSES).filter(([status]) => me.team || status !== "running");
  return [
    choice("Project", "project", projects),
    choice(
      "Event",
      "event",
      events.map((event) => event.name),
    ),
    choice("Status", "status", statuses),
    text("Source", "source"),
    me.team && text("Member", "owner"),
    text("Conversation", "session_id"),
  ];
}

/** Calls `apply(values)` now and after each change, and keeps the values in the address. */
export async function filterBar(page, apply, ...ownFields) {
  const fields = await filterFields(page);
  const clearable = () => [...bar.querySelectorAll("input, select")].slice(ownFields.length);
  const read = () => {
    clear.hidden = !clearable().some((control) => control.value);
    return Object.fromEntries([...new FormData(bar)].map(([name, value]) => [name, value.trim()]));
  };
  const changed = () => {
    const values = read();
    remember({ view: page.query.view, ...values });
    apply(values);
  };
  const reset = () => {
    for (const control of clearable()) control.value = "";
    bar.elements[0].focus();
    changed();
  };
  const clear = button("Clear", reset, { class: "quiet", "aria-label": "Clear the filters" });
  const attributes = {
    class: "filters",
    role: "search",
    onchange: changed,
    onsubmit: (event) => event.preventDefault(),
  };
  const bar = h("form", attributes, ownFields, fields, clear);
  apply({ ...read(), before: page.query.before });
  return bar;
}
