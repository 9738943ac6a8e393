// One row and its answer: the next in the queue, or one that a list has opened for correction.

import { $, answerChips, chips, make, percent, redraw } from "./dom.js";
import { get, onState, post, refresh, showAlerts, takeState } from "./server.js";

const KEYS = [..."1234567890"];
const search = $("#class-search");
let state = null;
let opened = null; // a row with what is said of it, and the view to go back to
let shownKey = null;
let ticked = new Set();
let saving = false;

const shown = () => opened ?? state.row;

function matching() {
  const typed = search.value.trim().toLowerCase();
  const rank = (name) => [name === typed, name.startsWith(typed), name.includes(typed)].indexOf(true);
  const ranked = state.classes.map(({ name }) => [name, rank(name.toLowerCase())]).filter(([, at]) => at >= 0);
  return ranked.sort((one, other) => one[1] - other[1]).map(([name]) => name);
}

function cellsOf({ id, cells }) {
  const of = (kind) => cells.filter((cell) => cell.kind === kind);
  const picture = ({ name, value, source }) =>
    make("img", { src: source, alt: `The image of row ${id}: ${name} ${value}` });
  const text = ({ name, value }) => [
    of("text").length > 1 && make("h3", { dir: "auto" }, name),
    value ? make("p.document", { dir: "auto" }, value) : make("p.soft", {}, "(empty)"),
  ];
  const pair = ({ name, value }) =>
    make("div", {}, make("dt", { dir: "auto" }, name), make("dd", { dir: "auto" }, value || "–"));
  return [of("image").map(picture), of("text").flatMap(text), of("cell").length > 0 && make("dl", {}, of("cell").map(pair))];
}

/** A class that is called by a digit gets that key. The others get the rest in turn. */
function keyed(names) {
  const free = KEYS.filter((key) => !names.includes(key));
  return names.map((name) => [name, KEYS.includes(name) ? name : free.shift()]);
}

function choice([name, key]) {
  const pressed = state.tags || opened ? ticked.has(name) : null;
  const attributes = { "data-key": key, "aria-keyshortcuts": key, "aria-pressed": pressed, onclick: () => choose(name) };
  return make("button", attributes, make("bdi", {}, name));
}

const partial = ({ said }) => said.label !== null && !said.whole;

function draw() {
  const row = shown();
  const key = JSON.stringify([row?.id, !!opened]);
  if (key !== shownKey) {
    shownKey = key;
    ticked = new Set(row?.said.names);
    search.value = "";
    $("#guess").replaceChildren();
    $("#row").scrollTop = 0;
  }
  redraw($("#row-title"), [key, row?.said], () =>
    row ? [opened ? "Correct row " : "Row ", make("bdi", {}, row.id), partial(row) && " was labeled before some tags were added"] : "Nothing is left to label",
  );
  redraw($("#cells"), key, () => (row ? cellsOf(row) : make("p", {}, "Every row has a label, or was skipped.")));
  const noun = state.tags ? "tag" : "class";
  const names = row ? matching() : [];
  const focused = $("#choices :focus")?.textContent;
  redraw($("#choices"), [names, [...ticked], !!opened, !!row], () => {
    const hint = state.classes.length ? `No ${noun} has such a name.` : `Press N to name your first ${noun}.`;
    return names.length ? keyed(names).map(choice) : row && make("p.soft", {}, hint);
  });
  if (focused && state.tags) [...$("#choices").children].find((button) => button.textContent === focused)?.focus();
  redraw($("#last"), state.last, (last) => last && ["Saved: row ", make("bdi", {}, last.id), " ", answerChips(last.said)]);
  for (const span of document.querySelectorAll(".noun")) span.textContent = noun;
  $("#confirm").textContent = ticked.size ? "Save these tags" : "Save with no tag";
  $("#confirm").hidden = !(state.tags && row);
  $("#find-class").hidden = !row || state.classes.length <= KEYS.length;
  $("#controls").hidden = false;
  $("#back").hidden = !opened;
  $("#undo").hidden = $("#last").hidden = !!opened;
  $("#undo").disabled = !state.last;
  $("#skip").disabled = $("#ask-guess").disabled = !row;
  for (const source of state.upcoming) new Image().src = source;
}

/** The page moves on only once the answer is on disk. A key pressed before that was not meant for the next row. */
async function save(path, { id, said }, answer) {
  if (saving) return;
  saving = true;
  try {
    const next = await post(path, { id, was: said, ...answer });
    showAlerts("refused");
    if (opened) close();
    takeState(next);
    if (document.activeElement !== search) $("#row").focus({ preventScroll: true });
  } catch (error) {
    showAlerts("refused", error.message);
    if (opened) opened = await get("row", { id: opened.id }).then((row) => ({ ...opened, ...row }), () => opened);
    await refresh();
  } finally {
    saving = false;
  }
}

const answer = (names) => save("answer", shown(), { names });

function choose(name) {
  if (!state.tags) return answer([name]);
  if (!ticked.delete(name)) ticked.add(name);
  search.value = "";
  draw();
}

async function showGuess() {
  const key = shownKey;
  const line = await get("guess", { id: shown().id }).then(
    (guesses) => ["The model guesses", guesses.flatMap(({ name, probability }) => [" ", ...chips([name]), ` ${percent(probability)}`])],
    (error) => [error.message],
  );
  if (key === shownKey) $("#guess").replaceChildren(...line.flat());
}

async function addClass(event) {
  event.preventDefault();
  try {
    const next = await post("class", { name: $("#class-name").value });
    if (next.tags) ticked.add(next.added);
    takeState(next);
    $("#new-class").close();
    $("#row").focus();
  } catch (error) {
    $("#class-problem").textContent = error.message;
  }
}

/** Show an answered row, to confirm or correct it. */
export async function open(id) {
  opened = { ...(await get("row", { id })), from: location.hash };
  location.hash = "#correct";
  draw();
}

function close() {
  location.hash = opened.from;
  opened = null;
}

export function enter(view) {
  if (view !== "correct") opened = null;
  if (state) draw();
}

$("#confirm").onclick = () => answer(state.classes.map(({ name }) => name).filter((name) => ticked.has(name)));
$("#skip").onclick = () => save("answer", shown(), { skip: true });
$("#undo").onclick = () => save("undo", state.last);
$("#ask-guess").onclick = showGuess;
$("#back").onclick = close;
$("#new").onclick = () => {
  $("#class-name").value = search.value;
  $("#class-problem").textContent = "";
  $("#new-class").showModal();
};
$("#cancel").onclick = () => $("#new-class").close();
$("#new-class form").onsubmit = addClass;
search.oninput = draw;
$("#find-class").onsubmit = (event) => {
  event.preventDefault();
  if (search.value.trim()) $("#choices button")?.click();
  else if (state.tags) $("#confirm").click();
};
onState((next) => {
  state = next;
  draw();
});
