// The views that list rows: past answers, doubtful labels and predictions. The work folder keeps their places.

import { $, answerChips, chips, counted, make, number, percent, redraw } from "./dom.js";
import { get, onState, post, state } from "./server.js";

const SKIP = "?";
const PAGE = 50;

const summary = ({ id, preview, source, said, why }) => [
  source && make("img", { src: source, alt: "", loading: "lazy" }),
  make(
    "div.summary",
    {},
    make("bdi.soft", {}, `Row ${id}`),
    make("p", { dir: "auto" }, preview),
    said.note && make("p.note", { dir: "auto" }, `Note: ${said.note}`),
    why && make("div.soft.why", {}, why),
  ),
];

function opener(word, id) {
  const href = `#row?${new URLSearchParams({ id, from: current })}`;
  return make("a.button.opener", { "aria-label": `${word} row ${id}`, href }, word);
}

function effects(title, reasons, most) {
  const line = ({ name, value, effect }) => [
    make("dt", { dir: "auto" }, name, value && make("bdi.soft", {}, ` ${value.slice(0, 30)}`)),
    make(
      effect > 0 ? "dd.for" : "dd.against",
      {},
      make("span", {}, (state.numeric ? ["lowers", "raises"] : ["against", "for"])[+(effect > 0)]),
      make("i", { style: { width: `${(60 * Math.abs(effect)) / most}%` } }),
    ),
  ];
  return reasons.length > 0 && make("div", {}, make("h3", {}, title), make("dl.effects", {}, reasons.flatMap(line)));
}

const answered = (row) => [summary(row), make("div.side", {}, answerChips(row.said)), opener("Change", row.id)].flat();

async function explain(box, id, name, model) {
  box.replaceChildren(make("p.soft", {}, "Asking the model…"));
  try {
    const { words, columns, similar } = await get("reasons", { id, name, model });
    const like = similar.map((row) => make("li", {}, answered(row)));
    const most = Math.max(...[...words, ...columns].map(({ effect }) => Math.abs(effect)));
    const about = state.numeric ? "that move the prediction" : `for and against ${name}`;
    const parts = [
      effects(`Words ${about}`, words, most),
      effects(`Columns ${about}`, columns, most),
      like.length > 0 && make("div.similar", {}, make("h3", {}, "The most similar labeled rows"), make("ol", {}, like)),
    ].filter(Boolean);
    box.replaceChildren(...(parts.length ? parts : ["Nothing in this row sways the model."]));
  } catch (error) {
    box.replaceChildren(error.message);
  }
}

/** The user's label comes first, and the model's only where it differs. */
function standing({ yours, prediction, probability, interval, safe, warning, unlike, withheld }) {
  const soft = (text) => make("span.soft", {}, text);
  if (yours) {
    const differs = prediction && `${prediction.toSorted()}` !== `${yours.toSorted()}`;
    return [...chips(yours), soft(`your label${differs ? `; the model says ${prediction.join(", ") || "no tag"}` : ""}`)];
  }
  const mark = unlike && make("span.soft.bad", {}, "unlike any labeled row");
  if (!prediction) return [soft(withheld ? "hidden until you label it" : "no prediction yet"), mark];
  const sure = interval ? `90% interval: ${interval}` : `${percent(probability)} sure${safe ? ", safe to accept" : ""}`;
  return [...chips(prediction), soft(warning || sure), mark];
}

function predicted(row, { model }) {
  const box = make("div.reasons", { hidden: "", "aria-live": "polite" });
  const why = make("button", { "aria-expanded": false, "aria-label": `Why? Row ${row.id}`, disabled: row.about ? null : "" }, "Why?");
  why.onclick = () => {
    box.hidden = !box.hidden;
    why.ariaExpanded = !box.hidden;
    if (!box.hidden) explain(box, row.id, row.about, model);
  };
  return [summary(row), make("div.side", {}, standing(row)), why, opener(row.yours ? "Change" : "Label", row.id), box];
}

function onDoubts({ total, checked, outdated }) {
  const found = `${counted(total, "label")} to look at again. Such rows are often just hard: if a label is right, give it again.`;
  if (!checked) return `${total ? `${found} The others are not` : "Not"} checked yet: that takes a fitted model.`;
  if (outdated) return `${total ? found : "The last fit doubted no label."} Your latest answers are not checked yet.`;
  return total ? found : "No label is in doubt.";
}

function onPredictions({ total, withheld, lack }) {
  const hidden = ` ${number(withheld)} of them will test the model, so their predictions stay hidden until you label them.`;
  return `${counted(total, "row")}.${lack ? ` ${lack}` : withheld ? hidden : ""}`;
}

const LISTS = {
  answers: {
    item: answered,
    count: ({ total }) => (total ? `${counted(total, "answer")}, the latest first.` : "No answers here."),
  },
  doubts: {
    item: (row) => [summary(row), make("div.side", {}, answerChips(row.said)), opener("Review", row.id)],
    count: onDoubts,
  },
  predictions: { item: predicted, count: onPredictions },
};
let places = null; // by list: its `query`, how many rows are `shown`, the `scroll`, and which row was `opened`
let current = null;
let loaded = null; // the current list's last reply, with its query
let basis = null; // the state that the current list was asked for in
let requests = 0;
let keeping = null;

const viewOf = (name) => $(`#${name}-view`);
const queryOf = (name) => Object.fromEntries(new FormData($("form", viewOf(name))));
const basisOf = ({ model, last, labeled, fits, classes }) => JSON.stringify([model, last, labeled, classes, current === "doubts" && fits]);

function keep(changes) {
  places[current] = { ...places[current], ...changes };
  clearTimeout(keeping);
  keeping = setTimeout(() => post("places", { places }).catch(() => {}), 200);
}

/** Gives whether the reply was still wanted. The whole list comes anew, so that it is always of one model. */
async function load() {
  const [name, request] = [current, ++requests];
  const [view, query, { item, count }] = [viewOf(name), queryOf(name), LISTS[name]];
  basis = basisOf(state);
  view.ariaBusy = true;
  const found = await get(name, { ...query, n: places[name]?.shown ?? PAGE }).catch((error) => ({ rows: [], total: 0, error }));
  if (request !== requests) return false;
  const list = $("ol", view);
  const focused = [...list.children].findIndex((line) => line.contains(document.activeElement));
  const arriving = !loaded;
  loaded = { ...found, query };
  redraw(list, [found.rows, found.model], () => found.rows.map((row) => make("li", {}, item(row, found).flat())));
  if (focused >= 0 && !list.contains(document.activeElement)) focusLine(focused);
  $(".count", view).textContent = found.error?.message ?? count(found);
  $(".more", view).hidden = found.rows.length >= found.total;
  view.ariaBusy = null;
  if (arriving) scrollTo(0, places[name]?.scroll ?? 0);
  if (arriving && !$("form :focus", view)) focusLine(places[name]?.opened ?? 0);
  return true;
}

function focusLine(index) {
  const lines = $("ol", viewOf(current)).children;
  $(":scope > .opener", lines[Math.min(index, lines.length - 1)] ?? viewOf(current))?.focus({ preventScroll: true });
}

function fillMenus() {
  const names = state.classes.map(({ name }) => name);
  for (const select of document.querySelectorAll(".list select[name=name]")) {
    const chosen = select.value;
    redraw(select, names, () => [
      new Option(select.dataset.all, ""),
      "skipped" in select.dataset && new Option("Skipped", SKIP, false, chosen === SKIP),
      names.map((name) => new Option(name, name, false, name === chosen)),
    ]);
  }
  $("option[value=unlike]").hidden = !state.unlike;
}

export async function recallPlaces() {
  places = await get("places").catch(() => ({}));
}

export async function enter(view) {
  current = Object.hasOwn(LISTS, view) ? view : null;
  loaded = null;
  requests++;
  if (!current) return;
  const { query = {}, scroll = 0 } = places[view] ?? {};
  for (const control of $("form", viewOf(view)).elements) {
    control.value = query[control.name] ?? control.value;
    if (control.selectedIndex < 0) control.selectedIndex = 0; // that class is gone
  }
  scrollTo(0, scroll);
  await load();
}

/** For an export: how many rows the open list has, and what to ask for to get them. */
export function openList() {
  if (!loaded || loaded.error) return null;
  const { query, total, model } = loaded;
  return { total, filtered: !!(query.text || query.name || query.only), query: { ...query, list: current, model } };
}

for (const name in LISTS) {
  const view = viewOf(name);
  $("form", view).onsubmit = (event) => event.preventDefault();
  $("form", view).oninput = () => {
    keep({ query: queryOf(name), shown: PAGE, opened: 0 });
    load();
  };
  $(".more", view).onclick = async () => {
    const shown = $("ol", view).children.length;
    keep({ shown: shown + PAGE });
    if (await load()) focusLine(shown);
  };
  $("ol", view).onclick = ({ target }) => {
    const opened = [...$("ol", view).children].findIndex((line) => line.contains(target));
    if (target.matches(".opener")) keep({ opened, scroll: scrollY });
  };
}
addEventListener("scroll", () => loaded && location.hash === `#${current}` && keep({ scroll: scrollY }));
$("#skipped").onclick = () => {
  places.answers = { query: { text: "", name: SKIP } };
  if (current === "answers") enter("answers");
};
onState(() => {
  fillMenus();
  if (current && basis !== basisOf(state)) load();
});
