// Which view is shown, and the keys. A key presses whichever visible control names it in `data-key`.

import { $ } from "./dom.js";
import * as labeling from "./labeling.js";
import * as lists from "./lists.js";
import "./progress.js";
import { refresh } from "./server.js";

const POLL = 1000; // milliseconds

function route() {
  const view = location.hash.slice(1);
  const shown = document.getElementById(`${view}-view`) ?? $("#label-view");
  for (const section of $("main").children) section.hidden = section !== shown;
  for (const link of $("nav").children) link.ariaCurrent = `${link.hash}-view` === `#${shown.id}` ? "page" : null;
  labeling.enter(view);
  lists.enter(view);
  $("#row", shown)?.focus({ preventScroll: true });
}

/** Where the layout gives no Latin letter or digit, as a Hebrew or a French one may not, the key's place counts. */
function keyOf({ key, code }) {
  if (/^([a-z0-9/]|Enter|Escape)$/i.test(key)) return key.length > 1 ? key : key.toLowerCase();
  return code === "Slash" ? "/" : code.match(/^(?:Key|Digit)(.)$/)?.[1].toLowerCase();
}

function press(event) {
  const [key, target] = [keyOf(event), event.target];
  if (event.ctrlKey || event.metaKey || event.altKey || $("dialog[open]")) return;
  if (target.matches("input, select")) {
    if (key === "Escape") target.blur();
    return;
  }
  if (key === "Enter" && target.matches("a, summary, button:not([aria-pressed])")) return;
  const control = [...document.querySelectorAll("[data-key]")].find((it) => it.dataset.key === key && it.offsetParent);
  if (!control) return;
  event.preventDefault();
  if (event.repeat) return; // a key that is held down must not answer rows unseen
  control[control.matches("input") ? "focus" : "click"]();
}

async function poll() {
  await refresh();
  setTimeout(poll, POLL);
}

for (const control of document.querySelectorAll("[data-key]")) control.ariaKeyShortcuts = control.dataset.key;
addEventListener("keydown", press);
addEventListener("hashchange", route);
addEventListener("focus", refresh);
route();
poll();
