// Builds elements. A string always becomes text, never markup.

/**
 * A child that is false, absent or an empty string is left out.
 * @typedef {Node | string | false | null | undefined} Child
 * @typedef {Record<string, string | number | undefined>} Attributes
 */

/** @type {(children: Child[]) => (Node | string)[]} */
export const present = (children) => children.flatMap((child) => (child ? [child] : []));

/** @type {<E extends Element>(element: E, attributes: Attributes, children: Child[]) => E} */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined) element.setAttribute(name, String(value));
  }
  element.append(...present(children));
  return element;
}

/**
 * @type {<K extends keyof HTMLElementTagNameMap>(tag: K, attributes?: Attributes,
 *   ...children: Child[]) => HTMLElementTagNameMap[K]}
 */
export const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

/** @type {(tag: string, attributes?: Attributes, ...children: Child[]) => SVGElement} */
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/**
 * Sets an element's style. The security policy forbids the `style` attribute, but not its
 * properties.
 * @type {<E extends HTMLElement>(element: E, style: Partial<CSSStyleDeclaration>) => E}
 */
export function styled(element, style) {
  Object.assign(element.style, style);
  return element;
}

/** @type {(fraction: number) => string} */
export const along = (fraction) => `${100 * fraction}%`;

/** @type {(label: Child, act: () => void, attributes?: Attributes) => HTMLButtonElement} */
export function button(label, act, attributes = {}) {
  const element = html("button", { type: "button", ...attributes }, label);
  element.addEventListener("click", act);
  return element;
}

/**
 * Calls `act` once `element` is in the page, where its width is known, and after each resize.
 * @type {(element: Element, act: () => void) => void}
 */
export function whenSized(element, act) {
  const run = () => element.isConnected && act();
  queueMicrotask(run);
  addEventListener("resize", run);
}

/**
 * Makes a search box. `find` is called with what was typed, trimmed and in lower case.
 * @type {(label: string, find: (text: string) => void) => HTMLElement}
 */
export function searchBox(label, find) {
  const box = html("input", { type: "search", placeholder: label, "aria-label": label });
  box.addEventListener("input", () => find(box.value.trim().toLowerCase()));
  return box;
}

/**
 * Shows one of several views of the same thing, with a menu to choose among them.
 * @type {(label: string, names: string[], view: (index: number) => Element) => HTMLElement}
 */
export function views(label, names, view) {
  const stage = html("div", {}, view(0));
  const menu = html("select", {}, ...names.map((name) => html("option", {}, name)));
  menu.addEventListener("change", () => stage.replaceChildren(view(menu.selectedIndex)));
  return html("div", {}, names.length > 1 && html("label", { class: "tools" }, label, menu), stage);
}

/** @type {(...children: Child[]) => HTMLElement} */
export const aside = (...children) => html("p", { class: "aside" }, ...children);

/** @type {(tone: string, name: string) => HTMLElement} */
export const swatch = (tone, name) => html("span", { class: `swatch ${tone}` }, name);

/**
 * Makes a titled part of a section, or nothing if it has no content.
 * @type {(id: string, title: string, help: string, ...content: Child[]) => Child}
 */
export const panel = (id, title, help, ...content) =>
  content.some(Boolean) &&
  html("div", { id, class: "panel" }, html("h3", {}, title), help && aside(help), ...content);

/** @type {(...panels: Child[]) => Child} */
export const abreast = (...panels) =>
  panels.some(Boolean) && html("div", { class: "abreast" }, ...panels);

/** @type {typeof abreast} */
export const stacked = (...panels) => panels.some(Boolean) && html("div", {}, ...panels);

/**
 * Formats one of sonde's own sentences, whose backticks enclose commands.
 * @type {(text: string) => Child[]}
 */
export const prose = (text) =>
  text.split("`").map((part, index) => (index % 2 ? html("code", {}, part) : part));

/**
 * Makes a section that the page's menu lists, or nothing if it has no content.
 * @type {(id: string, title: string, ...content: Child[]) => Child}
 */
export const section = (id, title, ...content) =>
  content.some(Boolean) && html("section", { id }, html("h2", {}, title), ...content);
