// The pieces that views are made of.

import { h } from "./dom.js";
import { fullTime, shortCommand, shortTime, STATUSES } from "./format.js";

const TONES = {
  running: "busy",
  ok: "good",
  blocked: "warn",
  error: "bad",
  timeout: "bad",
  out_of_memory: "bad",
  unavailable: "bad",
};

export const badge = (text, tone = "plain") => h("span", { class: `badge ${tone}` }, text);

export const statusBadge = (status) => badge(STATUSES[status] ?? status, TONES[status]);

export const code = (text) => h("code", {}, text);

export const muted = (...content) => h("span", { class: "muted" }, content);

export const block = (text) => h("pre", {}, text);

export const chips = (items) => items?.length > 0 && h("span", { class: "chips" }, items.map(code));

export const list = (items) =>
  h(
    "ul",
    { class: "rows" },
    items.map((item) => h("li", {}, item)),
  );

export const note = (tone, ...content) => h("div", { class: `note ${tone}` }, content);

export const hookLink = (href, command) =>
  h("a", { class: "mono", href, title: command }, shortCommand(command));

export function time(moment, format = shortTime) {
  const date = new Date(moment);
  return h("time", { datetime: date.toISOString(), title: fullTime(date) }, format(date));
}

export function heading(title, { above, beside, about, actions } = {}) {
  return h(
    "header",
    { class: "heading" },
    h(
      "div",
      {},
      above && h("div", { class: "above" }, above),
      h("div", { class: "title" }, h("h1", { tabindex: -1 }, title), beside),
      about && h("p", { class: "muted" }, about),
    ),
    actions && h("div", { class: "actions" }, actions),
  );
}

export function card(title, content, actions) {
  return h(
    "section",
    { class: "card", "aria-label": title },
    h("header", {}, h("h2", {}, title), actions),
    content,
  );
}

/** A card that lists these items, or nothing if there are none. */
export const listCard = (title, items, show = (item) => item) =>
  items?.length > 0 && card(title, list(items.map(show)));

/** Labels and their values. One with no value is left out. */
export function facts(entries) {
  const given = Object.entries(entries).filter(([, value]) => value || value === 0);
  return h(
    "dl",
    {},
    given.map(([label, value]) => [h("dt", {}, label), h("dd", {}, value)]),
  );
}

export const cells = (columns, item) =>
  columns.map((column) => h("td", { class: column.class }, column.cell(item)));

/** Each column is `{title, cell(item), class}`. */
export function table(label, columns, items) {
  return h(
    "table",
    { "aria-label": label },
    h(
      "thead",
      {},
      h(
        "tr",
        {},
        columns.map((column) => h("th", { scope: "col", class: column.class }, column.title)),
      ),
    ),
    h(
      "tbody",
      {},
      items.map((item) => h("tr", {}, cells(columns, item))),
    ),
  );
}

export const panel = (...content) => h("div", { class: "card" }, content);

export const empty = (title, ...advice) =>
  h("div", { class: "empty" }, h("strong", {}, title), h("p", {}, advice));

export const loading = () => h("p", { class: "loading", role: "status" }, "Loading…");

export function problem(error) {
  return h("div", { class: "note bad", role: "alert" }, error.message, error.fix && h("p", {}, error.fix));
}

export function failure(error, retry) {
  const title = { 403: "Not for your role", 404: "Not found" }[error.status];
  const again = !title && h("button", { type: "button", onclick: retry }, "Try again");
  return [heading(title ?? "This can't be shown", { actions: again }), problem(error)];
}
