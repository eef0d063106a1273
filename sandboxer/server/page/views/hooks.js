// A project's hooks or, on a team server, the shared ones.

import { get, send } from "../lib/api.js";
import { button, field, select, toast, toggle } from "../lib/controls.js";
import { ask } from "../lib/dialog.js";
import { fill, h } from "../lib/dom.js";
import { remember } from "../lib/navigation.js";
import {
  badge,
  block,
  code,
  empty,
  heading,
  loading,
  muted,
  note,
  panel,
  problem,
  table,
} from "../lib/parts.js";
import { grantsCard } from "./grants.js";
import { addHook } from "./hook-form.js";

function summary(hook, project) {
  const marks = [hook.description, hook.type, hook.timeout && `${hook.timeout} s`, project && hook.file];
  return [
    h("p", { class: hook.type === "command" ? "mono prose" : "prose" }, hook.command),
    muted(marks.filter(Boolean).join(" · ")),
  ];
}

function columns(me, project, { change, remove }) {
  const mayEdit = (hook) => me.admin && hook.editable;
  const name = (hook) => hook.description || hook.command;
  const state = (hook) => {
    if (mayEdit(hook))
      return toggle(`Enable ${name(hook)}`, hook.enabled, (enabled) => change(hook, enabled));
    return hook.enabled ? badge("Enabled", "good") : badge("Disabled");
  };
  const removal = (hook) =>
    mayEdit(hook) &&
    button("Remove…", () => remove(hook), { class: "quiet danger", "aria-label": `Remove ${name(hook)}` });
  return [
    { title: "Enabled", class: "state", cell: state },
    {
      title: "Event",
      class: "event wrapped",
      cell: (hook) => [h("p", {}, hook.event), hook.matcher && code(hook.matcher)],
    },
    { title: "Hook", class: "wrapped whole", cell: (hook) => summary(hook, project) },
    me.admin && { title: h("span", { class: "unseen" }, "Actions"), class: "last", cell: removal },
  ].filter(Boolean);
}

/** The hooks of one project, or with none the shared ones. Returns the list and the way to add to it. */
function hookList(me, project, afterRemoval) {
  const element = h("div", { class: "stack wrapping" }, loading());
  const edit = (method, hook, body) =>
    send(method, hook ? `hooks/${encodeURIComponent(hook.id)}` : "hooks", body, { project });
  const change = async (hook, enabled) => {
    await edit("PATCH", hook, { enabled });
    toast(`The hook is ${enabled ? "enabled" : "disabled"}.`);
  };
  const remove = async (hook) => {
    const submit = () => edit("DELETE", hook).then(show);
    const title = `Remove this ${hook.event} hook?`;
    if (await ask({ title, content: block(hook.command), verb: "Remove", danger: true, submit }))
      afterRemoval();
  };
  const show = ({ hooks, problems }) => {
    const none = empty(
      "No hooks",
      me.admin ? "Add a command to run, or a prompt for the model." : "An administrator adds them.",
    );
    const rows = hooks.length ? table("Hooks", columns(me, project, { change, remove }), hooks) : none;
    fill(
      element,
      problems.map((text) => note("warn", text)),
      panel(rows),
    );
  };
  get("hooks", { project }).then(show, (error) => fill(element, problem(error)));
  return { element, add: (entry) => edit("POST", null, entry).then(show) };
}

export async function hooksView({ me, query }) {
  const [projects, ...grants] = await Promise.all([
    me.team ? [] : get("projects"),
    grantsCard(me, "Grants to projects' own hooks", "project"),
    grantsCard(me, me.team ? "Grants to shared hooks" : "Grants to the hooks in your home", "user"),
  ]);
  if (!me.team && !projects.length) {
    return [
      heading("Hooks"),
      panel(empty("No project", "Start ", code("sandboxer ui"), " in a project's folder to see its hooks.")),
    ];
  }
  const place = h("div");
  let hooks;
  const open = (project) => {
    hooks = hookList(me, project, () => add.focus());
    fill(place, hooks.element);
  };
  const add =
    me.admin &&
    button("Add a hook…", async () => (await addHook(hooks.add)) && toast("Added."), { class: "primary" });
  const choice = select("project", projects, query.project);
  choice.addEventListener("change", () => {
    remember({ view: "hooks", project: choice.value });
    open(choice.value);
  });
  open(me.team ? null : choice.value);
  const about = me.team
    ? "Shared hooks run for every member, beside each project's own."
    : "From the project's hook files. A change applies from the next event.";
  return [
    heading("Hooks", { about, actions: add }),
    !me.team && h("div", { class: "filters single" }, field("Project", choice)),
    h("div", { class: "stack" }, place, h("div", { class: "halves" }, grants)),
  ];
}
