// One row and its answer: the next in the queue, or one that a list has opened.

import { ask } from "./dialog.js";
import { $, answerChips, chips, counted, focusRow, make, redraw, sureness } from "./dom.js";
import { save, screenChanged } from "./saving.js";
import { get, onState, post, showAlerts, state, takeState } from "./server.js";

const MOST_WITHOUT_SEARCH = 10;
const search = $("#class-search");
const note = $("#note");
const box = $("#number");
const CONFIRMED = "!"; // after a number that lies far outside the rest
let opened = null; // what the address names: {id, from}, with its `row` once that has come
let shownKey = null;
let ticked = new Set();
let marked = 0; // the match that Enter takes

const shown = () => (opened ? opened.row : state.row);
const words = (text) => text.toLowerCase().normalize("NFKD").replace(/\p{M}/gu, "").replace(/[\s_./-]+/g, " ").trim();

/** The best match first. */
function matching() {
  const typed = words(search.value);
  const rank = (name) => [name === typed, name.startsWith(typed), typed.split(" ").every((word) => name.includes(word))];
  const ranked = state.classes.map((each) => [each, typed ? rank(words(each.name)).indexOf(true) : 0]);
  return ranked.filter(([, at]) => at >= 0).sort((one, other) => one[1] - other[1]).map(([each]) => each);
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

function title(row) {
  if (!row) return opened ? "Opening the row…" : "Nothing is left to ask";
  const { label, whole, skipped, second } = row.said;
  const why = state.tags ? "Your tags have changed since, so check it." : "That class was split since, so choose again.";
  const earlier = (label !== null || skipped) && [" · so far: ", ...answerChips(row.said)];
  return [["Row ", make("bdi", {}, row.id)], second && " · a second opinion: the first answer is hidden", earlier, label !== null && !whole && ` ${why}`];
}

function ending() {
  if (opened) return [];
  const skipped = `You skipped ${counted(state.skipped, "row")}. To label those after all, look under Answers.`;
  return make("p", {}, state.skipped ? skipped : "Every row has a label.", " Export gives you your file with the labels.");
}

function drawChoices(row) {
  const found = row ? matching() : [];
  const searching = document.activeElement === search;
  const focused = $("#choices :focus")?.textContent;
  const choice = ({ name, key, description }, i) => {
    const pressed = state.tags || opened ? ticked.has(name) : null;
    const attributes = { "data-key": key, "aria-keyshortcuts": key, "aria-pressed": pressed, onclick: () => choose(name) };
    const help = description && state.classes.length <= MOST_WITHOUT_SEARCH && make("small", { dir: "auto" }, description);
    return make(searching && i === marked ? "button.marked" : "button", { ...attributes, title: description || null }, make("span", {}, make("bdi", {}, name), help));
  };
  const names = found.map(({ name, key, description }) => [name, key, description]);
  redraw($("#choices"), [names, [...ticked], !!opened, search.value, searching && marked], () =>
    found.length ? found.map(choice) : search.value && make("p.soft", {}, `No ${state.noun} has such a name.`),
  );
  if (focused && state.tags) [...$("#choices").children].find((button) => button.textContent === focused)?.focus();
}

function drawFirstClasses(row) {
  const form = $("#first-classes");
  const due = !!row && !state.numeric && state.classes.length < (state.tags ? 1 : 2);
  const which = state.tags ? "Which tags can a row have?" : `Which ${state.classes.length ? "other " : ""}classes are there?`;
  $("label", form).textContent = `${which} Write one on each line. You can change them later.`;
  $("#use-numbers").hidden = state.tags || state.classes.length > 0;
  const appears = due && form.hidden;
  form.hidden = !due;
  if (appears && !state.classes.length) $("#first-names").focus();
}

function drawNumber(row, isNew) {
  const form = $("#number-form");
  form.hidden = !(state.numeric && row);
  redraw($("label", form), state.asks, (text) => text);
  if (isNew && box.offsetParent && !$("dialog[open]")) {
    focusRow();
    box.select();
  }
}

function draw() {
  const row = shown();
  const key = JSON.stringify([row?.id, !!opened, row?.said.second]);
  const isNew = key !== shownKey;
  if (isNew) {
    shownKey = key;
    box.value = row?.said.label ?? "";
    ticked = new Set(row?.said.names);
    search.value = "";
    note.value = row?.said.note ?? "";
    $("#note-form").hidden = !note.value;
    $("#guess").replaceChildren();
    $("#row").scrollTop = $("#choices").scrollTop = 0;
    screenChanged();
  }
  redraw($("#row-title"), [key, row?.said], () => title(row));
  redraw($("#cells"), [key, !row && state.skipped], () => (row ? cellsOf(row) : ending()));
  $("#controls").hidden = !row && !opened;
  drawFirstClasses(row);
  drawChoices(row);
  drawNumber(row, isNew);
  $("#confirm").textContent = ticked.size ? "Save these tags" : "Save with no tag";
  $("#confirm").hidden = !(state.tags && row && state.classes.length);
  $("#find-class").hidden = !row || state.classes.length <= MOST_WITHOUT_SEARCH;
  $("#back").hidden = !opened;
  $("#skip").disabled = $("#ask-guess").disabled = $("#add-note").disabled = !row;
  for (const source of state.upcoming) new Image().src = source;
}

async function answer(given) {
  const { id, said } = shown();
  const from = opened;
  let saved = false;
  const doubt = await save("answer", { id, was: said, note: note.value, ...given }, () => {
    saved = true;
    if (opened && opened === from) close();
  });
  if (doubt) return confirmNumber(doubt, given.names[0]);
  if (!saved && opened && opened === from) await fetchOpened();
  if (!$("dialog[open]")) focusRow();
}

/** Enter goes back to the box, since a hand that has just pressed it may well do so again. */
function confirmNumber(doubt, typed) {
  const key = shownKey;
  box.select();
  ask("Is that number right?", [make("p", {}, doubt)], "Yes, save it", () => key === shownKey && answer({ names: [typed.trim() + CONFIRMED] }));
  $("#dialog-cancel").focus();
}

function choose(name) {
  if (!state.tags) return answer({ names: [name] });
  if (!ticked.delete(name)) ticked.add(name);
  if (search.value || document.activeElement === search) leaveSearch();
  draw();
}

function leaveSearch() {
  search.value = "";
  focusRow();
  draw();
}

function mark(index) {
  marked = index;
  draw();
  $("#choices .marked")?.scrollIntoView({ block: "nearest" });
}

async function showGuess() {
  const key = shownKey;
  const line = await get("guess", { id: shown().id }).then(
    (guesses) => ["The model guesses", guesses.flatMap((each) => [" ", ...chips([each.name]), ` ${sureness(each)}`])],
    (error) => [error.message],
  );
  if (key === shownKey) $("#guess").replaceChildren(...line.flat());
  if (state.numeric) focusRow();
}

/** Say what the labels are. */
async function start(path, body) {
  try {
    const next = await post(path, body);
    showAlerts("refused");
    $("#first-names").value = "";
    takeState(next);
    focusRow();
  } catch (error) {
    showAlerts("refused", error.message);
  }
}

/** A tag that is added while a row is shown is meant for that row. */
export function tick(name) {
  if (state.tags && !$("#label-view").hidden) ticked.add(name);
}

async function fetchOpened() {
  const wanted = opened;
  try {
    wanted.row = await get("row", { id: wanted.id });
  } catch (error) {
    showAlerts("refused", error.message);
  }
  if (state) draw();
}

/** Until the list is there, no row is shown, so none can take a key. */
function close() {
  opened.row = null;
  location.hash = opened.from ?? "label";
}

export function enter(view, query) {
  opened = view === "row" ? { id: query.get("id") ?? "", from: query.get("from"), row: null } : null;
  if (state) draw();
  if (opened) fetchOpened();
}

$("#confirm").onclick = () => answer({ names: state.classes.map(({ name }) => name).filter((name) => ticked.has(name)) });
$("#skip").onclick = () => answer({ skip: true });
$("#ask-guess").onclick = showGuess;
$("#back").onclick = close;
$("#first-classes").onsubmit = (event) => {
  event.preventDefault();
  start("classes", { names: $("#first-names").value.split("\n").filter((name) => name.trim()) });
};
$("#use-numbers").onclick = () => start("numeric", {});
$("#number-form").onsubmit = (event) => {
  event.preventDefault();
  answer({ names: [box.value] });
};
$("#add-note").onclick = () => {
  $("#note-form").hidden = false;
  note.focus();
};
$("#note-form").onsubmit = (event) => {
  event.preventDefault();
  focusRow();
};
search.oninput = search.onfocus = () => mark(0);
search.onkeydown = (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1, ArrowRight: 1, ArrowLeft: -1 }[event.key];
  const editing = /Left|Right/.test(event.key) && (search.selectionStart < search.value.length || (step < 0 && !marked));
  if (event.key === "Escape") leaveSearch();
  else if (step && !editing) mark(Math.max(Math.min(marked + step, matching().length - 1), 0));
  else return;
  event.preventDefault();
};
$("#find-class").onsubmit = (event) => {
  event.preventDefault();
  if (search.value.trim() || marked) $("#choices .marked")?.click();
};
let version = null;
onState(() => {
  if (opened?.row && state.version !== version) fetchOpened(); // an undo or a rename may have changed it
  version = state.version;
  draw();
});
