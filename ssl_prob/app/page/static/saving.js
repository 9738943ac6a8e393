// Answers and undos, one at a time, and only those that were meant for what is on the screen.

import { $, isShortcut } from "./dom.js";
import { onState, post, refresh, showAlerts, state, takeState } from "./server.js";

const BOUNCE = 170; // milliseconds: longer than a worn key chatters, and too short to read a row
let press = { key: null, at: -Infinity }; // the last key or click
let deafUntil = 0;
let undone = null; // the words for the last undo, until the next act

/** A key that bounces or is held down counts once. Text is typed as ever, and so are the keys that move. */
function hearKey(event) {
  const again = event.repeat || (event.key === press.key && event.timeStamp - press.at < BOUNCE);
  const { key, target } = event;
  const typed = target.matches(key === "Enter" ? "textarea" : "input, textarea, select") && !isShortcut(target, key);
  const moves = key === " " ? !target.matches("button") : key !== "Enter" && key?.length !== 1;
  press = { key, at: event.timeStamp };
  if (again && !typed && !moves && !event.ctrlKey && !event.metaKey) swallow(event);
}

/** So does a double click. The click that a key or a screen reader makes has no `detail`. */
function hearClick(event) {
  if (event.detail > 1 && event.target.closest("button, a")) swallow(event);
  else if (event.detail) press = { key: null, at: event.timeStamp };
  else if (event.isTrusted) press.at = event.timeStamp;
}

function swallow(event) {
  event.preventDefault();
  event.stopPropagation();
}

/** A key or click from before this moment was meant for something else. */
export function screenChanged() {
  deafUntil = Math.max(deafUntil, performance.now());
}

/** The page moves on only once the act is on disk. `saved` runs before the new state is drawn.
 * Gives the server's doubt, if it wants the act confirmed. */
export async function save(path, body, saved = () => {}) {
  const { at } = press;
  if (at < deafUntil) return;
  deafUntil = Infinity;
  try {
    const next = await post(path, body);
    showAlerts("refused");
    undone = next.undone && { text: next.undone, act: next.last?.said.act };
    saved();
    takeState(next);
  } catch (error) {
    showAlerts("refused", ...(error.unconfirmed ? [] : [error.message]));
    if (error.unconfirmed) return error.message;
    await refresh();
  } finally {
    deafUntil = Math.max(at + BOUNCE, performance.now());
  }
}

addEventListener("keydown", hearKey, true);
addEventListener("click", hearClick, true);
$("#undo").onclick = () => save("undo", { was: state.last.said });
onState(({ last }) => {
  if (undone?.act !== last?.said.act) undone = null;
  const text = undone ? `Undone: ${undone.text}` : last ? `Saved: ${last.text}` : "";
  if ($("#last").textContent !== text) $("#last").textContent = $("#last").title = text;
  $("#undo").disabled = !last;
});
