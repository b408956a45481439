// Building elements. Strings only ever become text nodes, so no name or body is read as markup.

import { path } from "./api.js";

/** @typedef {Node | string | number | null | undefined | false} Child */
/** @typedef {{element: HTMLElement, refresh: () => Promise<unknown>}} View */

/** @param {Element} element @param {Child[]} children */
export function fill(element, ...children) {
  const shown = children.filter((child) => child || child === 0);
  element.replaceChildren(...shown.map((child) => (child instanceof Node ? child : `${child}`)));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Partial<HTMLElementTagNameMap[Tag]> | string} properties Or a class.
 * @param {Child[]} children
 */
export function h(tag, properties, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, typeof properties === "string" ? { className: properties } : properties);
  fill(element, ...children);
  return element;
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, `${value}`);
  fill(element, ...children);
  return element;
}

/** @param {string} label @param {() => unknown} onclick */
export const button = (label, onclick, className = "") =>
  h("button", { type: "button", className, onclick }, label);

/** @param {string} text */
export const badge = (text, tone = "") => h("span", `badge ${tone}`, text);

/** @param {Child[]} children */
export const group = (...children) => h("span", "group", ...children);

/** @param {Record<string, unknown> | undefined} table */
export const settings = (table) =>
  group(...Object.entries(table ?? {}).map(([name, value]) => badge(`${name}: ${show(value)}`)));

/** @param {unknown} value */
export const show = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/** @param {string} title @param {Child[]} actions */
export const heading = (title, ...actions) =>
  h("header", "", h("h1", "", title), group(...actions));

/** @param {string} title @param {Child} content @param {Child[]} actions */
export const card = (title, content, ...actions) =>
  h("section", "card", h("header", "", h("h2", "", title), group(...actions)), content);

/** @param {string} label @param {string} value */
export const tile = (label, value) => h("div", "tile", h("span", "", label), h("b", "", value));

/** @param {string} type "queue" or "exchange" @param {string} vhost @param {string} name */
export const linkTo = (type, vhost, name) =>
  h("a", { href: path`#/${type}/${vhost}/${name || "amq.default"}` }, name || "(default)");

/**
 * A view that is made of others.
 * @param {Child[]} children
 * @param {View[]} views
 * @returns {View}
 */
export const compose = (children, ...views) => ({
  element: h("div", "page", ...children),
  refresh: () => Promise.all(views.map((view) => view.refresh())),
});

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

/** @param {number} number */
export const count = (number) => number.toLocaleString("en");

/** @param {number} number */
export const brief = (number) => compact.format(number);

/** @param {{rate: number} | undefined} details */
export const rate = (details) => (details?.rate ? `${brief(details.rate)}/s` : "–");

/** @param {number} size */
export function bytes(size) {
  const power = Math.min(4, Math.floor(Math.log2(size || 1) / 10));
  const scaled = size / 1024 ** power;
  return `${+scaled.toFixed(scaled < 10 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {string} text */
export function toast(text) {
  const element = h("div", { className: "toast", role: "status" }, text);
  document.querySelector(".toast")?.remove();
  document.body.append(element);
  setTimeout(() => element.remove(), 4000);
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : `${error}`);
