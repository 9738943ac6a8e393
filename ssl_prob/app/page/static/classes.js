// The table of the classes or tags, and the dialogs that add and change them.

import { ask, explanation, field, menu, nameBox } from "./dialog.js";
import { $, counted, make, number, redraw } from "./dom.js";
import { tick } from "./labeling.js";
import { onState, post, state, takeState } from "./server.js";

const quoted = (name) => `“${name}”`;
const change = (path, body) => post(path, body).then(takeState);

function add() {
  const { noun, classes, tags } = state;
  const used = classes.filter(({ labeled }) => labeled).map(({ name }) => [name, `Yes, it was part of ${quoted(name)}`]);
  const fields = [
    field("Name", nameBox($("#class-search").value)),
    used.length > 0 && field(`Was it part of another ${noun} until now?`, menu("old", [["", "No"], ...used])),
    used.length > 0 &&
      explanation(
        `Say yes if you gave rows of the new ${noun} another label, such as “other”. Some of those rows are then asked again` +
          (tags ? ". If you say no, any labeled row may be." : ", so that the counts stay true."),
      ),
  ];
  ask(`Add a ${noun}`, fields, "Add", async ({ name, old }) => {
    const next = await (old ? post("split", { old, name }) : post("classes", { names: [name] }));
    if (!old) tick(next.added[0]);
    takeState(next);
  });
}

function rename({ name: old }) {
  ask(`Rename ${quoted(old)}`, [field("New name", nameBox(old))], "Rename", ({ name }) => change("rename", { old, name }));
}

function merge({ name: old, labeled }) {
  const others = state.classes.filter(({ name }) => name !== old).map(({ name }) => [name, name]);
  const fields = [field("Into", menu("name", others)), explanation(`The ${state.noun} that you choose takes over its ${counted(labeled, "label")}.`)];
  ask(`Merge ${quoted(old)}`, fields, "Merge", ({ name }) => change("merge", { old, name }));
}

function split({ name: old }) {
  const fields = [
    field(`Name of the new ${state.noun}`, nameBox()),
    explanation(`${quoted(old)} stays. A row that has it now may belong to either, so some of those rows are asked again.`),
  ];
  ask(`Split ${quoted(old)}`, fields, "Split", ({ name }) => change("split", { old, name }));
}

function remove({ name: old, labeled }) {
  const loss = state.tags ? "will lose it, and keep any other tags" : "will be unlabeled again";
  const text = labeled ? `The ${counted(labeled, "row")} with this ${state.noun} ${loss}.` : "No row has it.";
  ask(`Remove ${quoted(old)}`, [explanation(text)], "Remove", () => change("remove", { old }));
}

function describe({ name: old, description }) {
  const box = make("input", { name: "text", value: description, dir: "auto", autocomplete: "off", maxlength: 500 });
  const fields = [field("What does it mean?", box), explanation("This is shown on its button. With --encoder, the model reads it too.")];
  ask(`Describe ${quoted(old)}`, fields, "Save", ({ text }) => change("describe", { old, text }));
}

const ACTS = { Describe: describe, Rename: rename, Merge: merge, Split: split, Remove: remove };

function table(classes, figures) {
  const [headings = [], ...lines] = figures;
  const byName = new Map(lines.map(([name, , ...cells]) => [name, cells]));
  const titles = ["Labels", ...headings.slice(2)];
  const act = (each) => ([verb, onclick]) => {
    const disabled = verb === "Merge" && classes.length < 2 ? "" : null;
    return make("button", { "aria-label": `${verb} ${each.name}`, disabled, onclick: () => onclick(each) }, verb);
  };
  const line = (each) => {
    const help = each.description && make("p.soft", { dir: "auto" }, each.description);
    const cells = [number(each.labeled), ...(byName.get(each.name) ?? [])];
    return make(
      "tr",
      {},
      make("th", { scope: "row" }, make("span", {}, each.key && make("kbd", {}, each.key), make("bdi", {}, each.name)), help),
      titles.map((title, i) => make("td", { "data-title": title }, cells[i] || "–")),
      make("td.acts", {}, make("div", {}, Object.entries(ACTS).map(act(each)))),
    );
  };
  const head = make("tr", {}, [state.tags ? "Tag" : "Class", ...titles, ""].map((title) => make("th", { scope: "col" }, title)));
  return [make("thead", {}, head), make("tbody", {}, classes.map(line))];
}

export function draw() {
  if (!state || $("#classes-view").hidden) return;
  const figures = state.progress?.table ?? [];
  const focused = $("#class-table :focus")?.ariaLabel;
  redraw($("#class-table"), [state.classes, figures], () => table(state.classes, figures));
  if (focused) [...$("#class-table").querySelectorAll("button")].find((button) => button.ariaLabel === focused)?.focus();
  $("#class-legend").textContent = figures.length ? state.progress.legend : "";
}

for (const button of document.querySelectorAll("button.new")) button.onclick = () => state && add();
onState(({ noun, tags, numeric }) => {
  for (const element of document.querySelectorAll("[data-for]")) element.hidden = numeric !== (element.dataset.for === "numbers");
  for (const span of document.querySelectorAll(".noun")) redraw(span, noun, () => noun);
  redraw($("#classes-link"), tags, () => (tags ? "Tags" : "Classes"));
  draw();
});
