// Which view is shown, and the keys. A key presses whichever visible control names it in `data-key`.

import * as classes from "./classes.js";
import { $, isShortcut } from "./dom.js";
import "./export.js";
import * as groups from "./groups.js";
import * as labeling from "./labeling.js";
import * as lists from "./lists.js";
import "./progress.js";
import { refresh, state } from "./server.js";
import "./trust.js";

const POLL = 1000; // milliseconds

/** The address says all that is needed to show the same again: `#answers`, or `#row?id=7&from=answers`. */
function route() {
  const [view, query] = location.hash.slice(1).split("?");
  const shown = document.getElementById(`${view}-view`) ?? $("#label-view");
  for (const section of document.querySelectorAll("main > section")) section.hidden = section !== shown;
  for (const link of $("nav").children) link.ariaCurrent = view !== "row" && `${link.hash}-view` === `#${shown.id}` ? "page" : null;
  $("dialog").close();
  scrollTo(0, 0);
  labeling.enter(view, new URLSearchParams(query));
  lists.enter(view);
  classes.draw();
  groups.draw();
  $(state.numeric ? "#number" : state.classes.length ? "#row" : "#first-names", shown)?.focus({ preventScroll: true });
}

/** Where the layout gives no Latin letter or digit, as a Hebrew or a French one may not, the key's place counts. */
function keyOf({ key, code }) {
  if (/^([a-z0-9/]|Enter|Escape)$/i.test(key)) return key.length > 1 ? key : key.toLowerCase();
  return code === "Slash" ? "/" : code.match(/^(?:Key|Digit)(.)$/)?.[1].toLowerCase();
}

function press(event) {
  const [key, target] = [keyOf(event), event.target];
  if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey || $("dialog[open]")) return;
  if (target.matches("input, select, textarea") && !isShortcut(target, key)) {
    if (key === "Escape") target.blur();
    return;
  }
  if (key === "Enter" && target.matches("a, summary, button:not([aria-pressed])")) return;
  const control = [...document.querySelectorAll("[data-key]")].find((it) => it.dataset.key === key && it.offsetParent);
  if (!control) return;
  event.preventDefault();
  control[control.matches("input") ? "focus" : "click"]();
}

const pause = () => new Promise((resolve) => setTimeout(resolve, POLL));

history.scrollRestoration = "manual"; // a list knows its own place
for (const control of document.querySelectorAll("[data-key]")) control.ariaKeyShortcuts = control.dataset.key;
await Promise.all([refresh(), lists.recallPlaces()]);
while (!state) await pause().then(refresh);
addEventListener("keydown", press);
addEventListener("hashchange", route);
addEventListener("focus", refresh);
route();
(async () => {
  for (;;) await pause().then(refresh);
})();
