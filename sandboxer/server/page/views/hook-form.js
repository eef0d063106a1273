// The form for a new hook.

import { get } from "../lib/api.js";
import { field, input, select, textarea } from "../lib/controls.js";
import { ask } from "../lib/dialog.js";
import { h } from "../lib/dom.js";

const TYPES = [
  ["command", "Command"],
  ["prompt", "Prompt"],
];

function fields(events) {
  const event = select(
    "event",
    events.map(({ name }) => name),
  );
  const type = select("type", TYPES);
  const matcher = input("matcher");
  const timeout = input("timeout", { type: "number", min: 0, step: "any" });
  // A disabled field is not sent.
  const onchange = () => {
    matcher.disabled = !events[event.selectedIndex].has_matcher;
    timeout.disabled = type.value !== "command";
  };
  onchange();
  return [
    h("div", { class: "halves", onchange }, field("Event", event), field("Type", type)),
    field(
      "Command or prompt",
      textarea("command", { rows: 4, required: true }),
      "A command runs in a sandbox. A prompt goes to the model as an instruction.",
    ),
    h(
      "div",
      { class: "halves" },
      field("Matcher", matcher, "Optional, such as Edit|Write."),
      field("Timeout", timeout, "Optional, in seconds."),
    ),
    field("Description", input("description"), "Optional."),
  ];
}

/** Calls `save(entry)`, and resolves to whether a hook was added. */
export async function addHook(save) {
  const submit = (values) => save(Object.fromEntries([...values].filter(([, value]) => value)));
  return ask({ title: "Add a hook", content: fields(await get("events")), verb: "Add", submit });
}
