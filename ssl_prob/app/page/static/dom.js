// Elements are built from nodes and never from markup, so a cell stays text whatever it holds.

export const $ = (selector, root = document) => root.querySelector(selector);
export const number = (n) => n.toLocaleString("en");
export const counted = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
export const percent = (p) => (p > 0.995 ? "over 99%" : p < 0.005 ? "under 1%" : `${Math.round(100 * p)}%`);

/** `make("p.soft", {dir: "auto"}, "text", child)`. Children that are false, null or empty are left out. */
export function make(name, { style, onclick, ...attributes } = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = Object.assign(document.createElement(tag), { onclick });
  element.classList.add(...classes);
  Object.assign(element.style, style);
  for (const [key, value] of Object.entries(attributes)) if (value != null) element.setAttribute(key, value);
  element.append(...children.flat().filter(Boolean));
  return element;
}

/** Call `draw` only if `data` has changed, so that focus stays and a screen reader does not repeat itself. */
export function redraw(element, data, draw) {
  const key = JSON.stringify(data);
  if (element.drawnFrom === key) return;
  element.drawnFrom = key;
  element.replaceChildren(...[draw(data)].flat(2).filter(Boolean));
}

/** Classes or tags. */
export function chips(names) {
  return names.length ? names.map((name) => make("bdi.chip", {}, name)) : [make("span.chip.empty", {}, "no tag")];
}

/** What was said of a row. */
export function answerChips({ label, names, skipped, whole }) {
  const remark = skipped ? "skipped" : label !== null && !whole && "incomplete";
  const given = label === null ? [] : chips(whole || names.length ? names : [label]);
  return [...given, remark && make("span.chip.empty", {}, remark)].filter(Boolean);
}

/** The box for a number always has the focus. While it is empty, a letter is a key as anywhere else. */
export const isShortcut = (target, key) => target.id === "number" && !target.value && /^([a-z]|Escape)$/i.test(key);

export const focusRow = () => $($("#number").offsetParent ? "#number" : "#row").focus({ preventScroll: true });

/** Of a predicted class or number. */
export const sureness = ({ probability, interval }) => (interval ? `(90% interval: ${interval})` : percent(probability));

/** From a header and lines of texts, of which the first names the line. */
export function figureTable([headings, ...lines]) {
  const figure = (cell, i) => make("td", { "data-title": headings[i + 1] }, cell || "–");
  const line = ([name, ...cells]) => make("tr", {}, make("th", { scope: "row" }, make("bdi", {}, name)), cells.map(figure));
  const head = make("tr", {}, headings.map((title) => make("th", { scope: "col" }, title)));
  return make("div.scroll", { tabindex: 0 }, make("table", {}, make("thead", {}, head), make("tbody", {}, lines.map(line))));
}
