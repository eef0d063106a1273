// Logs in, then shows the view that the address names.

import { identity, logIn, logOut, whenLoggedOut } from "./lib/api.js";
import { button } from "./lib/controls.js";
import { fill, h } from "./lib/dom.js";
import { address, watchAddress } from "./lib/navigation.js";
import { failure, loading } from "./lib/parts.js";
import { auditView } from "./views/audit.js";
import { hooksView } from "./views/hooks.js";
import { loginView } from "./views/login.js";
import { pluginView } from "./views/plugin.js";
import { pluginsView } from "./views/plugins.js";
import { runView } from "./views/run.js";
import { runsView } from "./views/runs.js";
import { timingsView } from "./views/timings.js";

const TABS = [
  { title: "Runs", view: runsView },
  { title: "Timings", name: "timings", view: timingsView },
  { title: "Plugins", name: "plugins", view: (page) => (page.query.plugin ? pluginView : pluginsView)(page) },
  { title: "Hooks", name: "hooks", view: hooksView },
  { title: "Audit log", name: "audit", view: auditView, offered: (me) => me.team && me.admin },
];

const bar = document.getElementById("bar");
const main = document.getElementById("view");
let me = null;
let visit = new AbortController();

/** Ends the last view's streams and dialogs, and returns the signal that will end the next one's. */
function leaveView() {
  visit.abort();
  visit = new AbortController();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  return visit.signal;
}

function present(content) {
  fill(main, content);
  const heading = main.querySelector("h1");
  document.title = `${heading.textContent} · sandboxer`;
  (main.querySelector(".login input") ?? heading).focus({ preventScroll: true });
}

function drawBar(current) {
  const tab = (it) =>
    h("a", { href: address({ view: it.name }), "aria-current": it === current && "page" }, it.title);
  fill(
    bar,
    h("a", { class: "brand", href: "/" }, h("img", { src: "/page/icon.svg", alt: "" }), "sandboxer"),
    h("nav", { "aria-label": "Views" }, TABS.filter((it) => it.offered?.(me) ?? true).map(tab)),
    h(
      "div",
      { class: "account" },
      me.team && h("span", {}, me.name, " ", h("span", { class: "tag" }, me.role)),
      button("Log out", logOut, { class: "quiet" }),
    ),
  );
}

async function showView() {
  if (!me) return;
  const signal = leaveView();
  const query = Object.fromEntries(new URLSearchParams(location.search));
  const id = location.pathname.match(/^\/runs\/([^/]+)$/)?.[1];
  const tab = TABS.find((it) => it.name === query.view) ?? TABS[0];
  drawBar(tab);
  fill(main, loading());
  const content = await (id ? runView : tab.view)({ me, query, id, signal }).catch((error) =>
    failure(error, showView),
  );
  if (!signal.aborted) present(content);
}

function showLogin(error) {
  leaveView();
  me = null;
  fill(bar);
  present(loginView(enter, error));
}

function enter(user) {
  // An administrator whose token is limited to projects can't change what concerns all of them.
  me = { ...user, admin: user.role === "admin" && !user.projects.length };
  showView();
}

/** Takes the secret of a one-time link out of the address, and so out of the history. */
function takeSecret() {
  const secret = new URLSearchParams(location.hash.slice(1)).get("login");
  if (secret) history.replaceState(null, "", location.pathname + location.search);
  return secret;
}

async function start() {
  const secret = takeSecret();
  let refusal;
  if (secret) await logIn(secret).catch((error) => (refusal = error));
  try {
    const user = await identity();
    if (user) enter(user);
    else showLogin(refusal);
  } catch (error) {
    if (error.status === 401) showLogin(refusal ?? error);
    else present(failure(error, start));
  }
}

whenLoggedOut((error) => me && showLogin(error));
watchAddress(showView);
addEventListener("hashchange", start);
start();
