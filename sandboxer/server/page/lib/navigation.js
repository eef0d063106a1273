// The address bar holds the view and its filters, so that each can be linked to.

import { queryString } from "./api.js";

let onChange = () => {};

export const address = (query) => `/${queryString(query)}`;

export const runAddress = (id) => `/runs/${encodeURIComponent(id)}`;

/** Records a change that the view has already made. */
export function remember(query) {
  history.replaceState(null, "", address(query));
}

export function go(target) {
  history.pushState(null, "", target);
  scrollTo(0, 0);
  onChange();
}

export function watchAddress(listener) {
  onChange = listener;
  addEventListener("popstate", listener);
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[href]");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    go(link.getAttribute("href"));
  });
}
