// The counts or means by group, for one class at a time: a chart and a table.

import { $, figureTable, make, redraw } from "./dom.js";
import { onState, state } from "./server.js";

function shape(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat(2).filter(Boolean));
  return element;
}

function chart({ name, chart: { marks, x_ticks, y_ticks, frame } }, measure) {
  const [left, right, bottom] = frame;
  return shape(
    "svg",
    { viewBox: `0 0 ${right + 20} ${bottom + 30}`, role: "img", "aria-label": `The ${measure} of ${name} in each group` },
    y_ticks.map(([y, text]) => [
      shape("line", { class: "grid", x1: left, x2: right, y1: y, y2: y }),
      shape("text", { x: left - 8, y: y + 4, "text-anchor": "end" }, text),
    ]),
    x_ticks.map(([x, text]) => shape("text", { x, y: bottom + 22, "text-anchor": "middle" }, text)),
    marks.map(({ x, y, low, high, name }) => [
      shape("line", { class: "span", x1: x, x2: x, y1: low, y2: high }, shape("title", {}, name)),
      y !== null && shape("circle", { cx: x, cy: y, r: 5 }),
    ]),
  );
}

export function draw() {
  const groups = state?.progress?.groups;
  $("#groups-link").hidden = !groups;
  if ($("#groups-view").hidden) return;
  const none = "There are no figures by group. They need --group and a first fit.";
  redraw($("#groups-answer"), groups?.answer ?? null, (answer) =>
    answer ? [make("h2", {}, answer.question), make("strong", {}, answer.short), make("p", {}, answer.detail)] : make("p", {}, none),
  );
  const choice = $("#groups-class");
  const all = groups?.breakdowns ?? [];
  const shown = all.find(({ name }) => name === choice.value) ?? all[0];
  redraw(choice, all.map(({ name }) => name), (names) => names.map((name) => make("option", { value: name }, name)));
  choice.value = shown?.name;
  choice.parentElement.hidden = !shown;
  $("#groups-measure").textContent = groups?.measure ?? "";
  redraw($("#groups-figures"), shown ?? null, () => shown && [chart(shown, groups.measure), figureTable(shown.table), make("p.soft", {}, groups.legend)]);
}

$("#groups-class").onchange = draw;
onState(draw);
