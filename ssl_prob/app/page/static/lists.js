// The views that list rows: past answers, doubtful labels and predictions.

import { $, answerChips, chips, counted, make, number, percent, redraw } from "./dom.js";
import { open } from "./labeling.js";
import { get, onState, showAlerts } from "./server.js";

const SKIP = "?";

const summary = ({ id, preview, source }) => [
  source && make("img", { src: source, alt: "", loading: "lazy" }),
  make("div.summary", {}, make("bdi.soft", {}, `Row ${id}`), make("p", { dir: "auto" }, preview)),
];

function opener(word, id) {
  const onclick = () => open(id).catch((error) => showAlerts("refused", error.message));
  return make("button", { "aria-label": `${word} row ${id}`, "data-id": id, onclick }, word);
}

function effects(title, reasons, most) {
  const line = ({ name, value, effect }) => [
    make("dt", { dir: "auto" }, name, value && make("bdi.soft", {}, ` ${value.slice(0, 30)}`)),
    make(
      effect > 0 ? "dd.for" : "dd.against",
      {},
      make("span", {}, effect > 0 ? "for" : "against"),
      make("i", { style: { width: `${(60 * Math.abs(effect)) / most}%` } }),
    ),
  ];
  return reasons.length > 0 && make("div", {}, make("h3", {}, title), make("dl.effects", {}, reasons.flatMap(line)));
}

async function explain(box, id, name) {
  box.replaceChildren(make("p.soft", {}, "Asking the model…"));
  try {
    const { words, columns, similar } = await get("reasons", { id, name });
    const like = similar.map((row) => make("li", {}, summary(row), make("div.side", {}, answerChips(row.said))));
    const most = Math.max(...[...words, ...columns].map(({ effect }) => Math.abs(effect)));
    const parts = [
      effects(`Words for and against ${name}`, words, most),
      effects(`Columns for and against ${name}`, columns, most),
      like.length > 0 && make("div.similar", {}, make("h3", {}, "The most similar labeled rows"), make("ol", {}, like)),
    ].filter(Boolean);
    box.replaceChildren(...(parts.length ? parts : ["Nothing in this row sways the model."]));
  } catch (error) {
    box.replaceChildren(error.message);
  }
}

function prediction(row) {
  const box = make("div.reasons", { hidden: "", "aria-live": "polite" });
  const why = make("button", { "aria-expanded": false, "aria-label": `Why? Row ${row.id}` }, "Why?");
  why.onclick = () => {
    box.hidden = !box.hidden;
    why.ariaExpanded = !box.hidden;
    if (!box.hidden) explain(box, row.id, row.about);
  };
  const remark = row.safe ? ", safe to accept" : row.said.whole ? `; you said ${row.said.label}` : "";
  const figure = make("span.soft", {}, row.warning || `${percent(row.probability)} sure${remark}`);
  return [summary(row), make("div.side", {}, chips(row.prediction), figure), why, box];
}

const LISTS = {
  answers: {
    item: (row) => [summary(row), make("div.side", {}, answerChips(row.said)), opener("Change", row.id)],
    count: ({ total }) => (total ? `${counted(total, "answer")}, the latest first.` : "No answers here."),
  },
  doubts: {
    item: (row) => [summary(row), make("div.side", {}, answerChips(row.said), make("span.soft", {}, row.why)), opener("Review", row.id)],
    count: ({ total }) =>
      total
        ? `${counted(total, "label")} to look at again. Such rows are often just hard: if a label is right, give it again.`
        : "No label is in doubt.",
  },
  predictions: {
    item: prediction,
    count: ({ total, withheld }) =>
      `${counted(total, "row")}.` +
      (withheld ? ` Another ${number(withheld)} are drawn for you to label, and have no prediction until you do.` : ""),
  },
};
let current = null;
let requests = 0;
let empty = false;

async function load(more = false) {
  const [name, request] = [current, ++requests];
  const [view, { item, count }] = [$(`#${name}-view`), LISTS[name]];
  const [list, query] = [$("ol", view), Object.fromEntries(new FormData($("form", view)))];
  const start = more ? list.children.length : 0;
  const found = await get(name, { ...query, start }).catch((error) => ({ rows: [], total: 0, error }));
  if (request !== requests) return; // the user has typed on
  list[more ? "append" : "replaceChildren"](...found.rows.map((row) => make("li", {}, item(row).flat())));
  $(".count", view).textContent = found.error?.message ?? count(found);
  $(".more", view).hidden = list.children.length >= found.total;
  if (more) $("button", list.children[start] ?? view).focus();
  if (name === "predictions") {
    $("#download").href = `predictions.csv?${new URLSearchParams(query)}`;
    $("#download").hidden = !!found.error;
  }
  empty = !found.total;
}

export async function enter(view) {
  current = view in LISTS ? view : null;
  if (!current) return;
  await load();
  if (current === view && !$(":focus", $("main"))) $(`#${view}-view ol button`)?.focus({ preventScroll: true });
}

for (const name in LISTS) {
  const form = $(`#${name}-view form`);
  form.oninput = () => load();
  form.onsubmit = (event) => event.preventDefault();
  $(`#${name}-view .more`).onclick = () => load(true);
}

let fits = 0;
onState((state) => {
  for (const select of document.querySelectorAll("select[name=name]")) {
    const names = state.classes.map(({ name }) => name);
    const chosen = select.value;
    redraw(select, names, () => [
      new Option(select.dataset.all, ""),
      names.map((name) => new Option(name, name, false, name === chosen)),
      "skipped" in select.dataset && new Option("Skipped", SKIP, false, chosen === SKIP),
    ]);
  }
  if (current && empty && state.fits !== fits) load(); // a list that is being read is left as it is
  fits = state.fits;
});
