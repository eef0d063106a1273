// A plugin's review. Nothing that it would run is left out or cut short.

import { h } from "../lib/dom.js";
import { count, size } from "../lib/format.js";
import { block, card, chips, code, empty, facts, list, listCard, muted, note } from "../lib/parts.js";

const WITHHELD = {
  variable: "not passed on without a grant",
  folder: "all your conversations; hidden without a grant",
};

function hook(it) {
  const marks = [
    it.dialect,
    it.type,
    it.timeout && `${it.timeout} s`,
    it.background && "in the background",
    !it.enabled && "switched off",
  ];
  return h(
    "div",
    { class: "entry" },
    h("div", {}, h("strong", {}, it.event), " ", muted(marks.filter(Boolean).join(" · "))),
    block(it.command),
    facts({
      Arguments: chips(it.args),
      Matcher: it.matcher && code(it.matcher),
      If: it.condition && code(it.condition),
      With: chips(it.settings),
      Scripts: chips(it.scripts),
    }),
  );
}

/** Those that run something come one by one; the rest by kind. */
function uncontained(parts) {
  const running = parts.filter((part) => part.detail);
  const kinds = Map.groupBy(
    parts.filter((part) => !part.detail),
    (part) => part.kind,
  );
  const entry = (title, content) => h("div", { class: "entry" }, h("strong", {}, title), content);
  return card("Not contained", [
    note("warn", "sandboxer doesn't run these. If an agent loads them, they act with your account."),
    list([
      ...running.map((part) => entry(`${part.kind}: ${part.name}`, block(part.detail))),
      ...[...kinds].map(([kind, found]) => entry(kind, chips(found.map((part) => part.name)))),
    ]),
  ]);
}

const requirement = ({ kind, name, file }) => [
  code(name),
  muted([kind, file ?? WITHHELD[kind]].filter(Boolean).join(", ")),
];

function option(it) {
  const marks = [it.is_set ? "set" : "not set", it.required && "required", it.sensitive && "sensitive"];
  return [
    code(it.value === null ? it.key : `${it.key} = ${it.value}`),
    muted(marks.filter(Boolean).join(", ")),
    it.description && h("p", { class: "prose" }, it.description),
  ];
}

function about(review) {
  return facts({
    Version: review.version,
    Author: review.author ?? "Not given",
    Source: review.source,
    Fetched: review.fetched,
    Digest: code(review.digest.slice(0, 12)),
    Size: `${count(review.files, "file")}, ${size(review.bytes)}`,
    Transcript: review.reads_transcript ? "Its hooks get a copy of the conversation" : "Not read",
    Packages: review.dependencies_installed && "Installed",
  });
}

/** Returns the cards of the main column, and those of the side. */
export function reviewCards(review) {
  return [
    [
      listCard("Problems", review.problems),
      review.not_contained.length > 0 && uncontained(review.not_contained),
      listCard("Hooks", review.hooks, hook) || card("Hooks", empty("It has no hooks")),
    ],
    [
      card("About", about(review)),
      listCard("Requirements", review.requirements, requirement),
      listCard("Options", review.options, option),
    ],
  ];
}
