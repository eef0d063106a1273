// Building elements. Every string on the page passes through here, and becomes printable text.

import { printable } from "./text.js";

const SHOWN_ATTRIBUTES = new Set(["title", "aria-label"]);

const absent = (value) => value === null || value === undefined || value === false;

function nodes(children) {
  const fragment = new DocumentFragment();
  for (const child of children.flat(Infinity)) {
    if (!absent(child)) fragment.append(child instanceof Node ? child : printable(String(child)));
  }
  return fragment;
}

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (absent(value)) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (SHOWN_ATTRIBUTES.has(name)) element.setAttribute(name, printable(value));
    else element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export function h(tag, attributes = {}, ...children) {
  return build(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function fill(element, ...children) {
  element.replaceChildren(nodes(children));
  return element;
}

/** Gives `parent` these children, leaving in place each one that is unchanged, and so its focus and selection. */
export function patch(parent, children) {
  const old = [...parent.children];
  children.forEach((child, index) => {
    if (!old[index]) parent.append(child);
    else if (!old[index].isEqualNode(child)) old[index].replaceWith(child);
  });
  for (const extra of old.slice(children.length)) extra.remove();
}
