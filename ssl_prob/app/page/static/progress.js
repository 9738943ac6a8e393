// Beside every view: how near the goal is, and whether to stop.

import { $, counted, make, number, redraw } from "./dom.js";
import { onState } from "./server.js";

function gauge({ low, estimate, high, mark, caption }) {
  const at = (share) => `${100 * share}%`;
  const parts = [
    make("i", { style: { left: at(low), width: at(high - low) } }),
    estimate !== null && make("b", { style: { left: at(estimate) } }),
    mark !== null && make("u", { style: { left: at(mark) } }),
  ];
  return make("figure", {}, make("div.gauge", { "aria-hidden": true }, parts), make("figcaption", {}, caption));
}

function goal(progress) {
  if (!progress) return [make("h2", {}, "Progress"), make("p", {}, "The first figures are being worked out. You can label meanwhile.")];
  const { question, short, detail, tone } = progress.answer;
  return [
    make("h2", {}, question),
    make("strong", { class: tone }, short),
    progress.gauge
      ? [gauge(progress.gauge), make("details", { open: $("#goal details")?.open ? "" : null }, make("summary", {}, "More"), detail)]
      : make("p", {}, detail),
  ];
}

function remarks(box, texts, noun) {
  box.hidden = !texts.length;
  $("summary", box).textContent = counted(texts.length, noun);
  redraw($("ul", box), texts, () => texts.map((text) => make("li", {}, text)));
}

onState(({ file, rows, labeled, classes, progress, fitting, step }) => {
  document.title = `Label ${file}`;
  redraw($("#file"), file, () => file);
  redraw($("#goal"), progress && [progress.answer, progress.gauge], () => goal(progress));
  redraw($("#verdict"), progress && [progress.stop, progress.met], () => progress && [
    make("h2", {}, "Is it time to stop?"),
    progress.met ? make("strong.good", {}, "Yes, you can stop") : make("strong", {}, progress.stop ? "The goal is not met" : "Not yet"),
  ]);
  redraw($("#reason"), progress?.reason ?? "", (reason) => reason && make("p", {}, reason));
  $("#labeled").textContent = `${number(labeled)} of ${counted(rows, "row")} labeled`;
  redraw($("#tally"), classes, () =>
    classes.map(({ name, labeled }) => [make("dt", {}, make("bdi", {}, name)), make("dd", {}, number(labeled))]),
  );
  const basis = progress ? `The figures are from ${counted(progress.labeled, "label")}. ` : "";
  $("#fitting").textContent = fitting ? `${basis}${step || "Starting the model"}…` : "The figures are up to date.";
  remarks($("#warnings"), progress?.warnings ?? [], "warning");
  remarks($("#notes"), progress?.notes ?? [], "note");
});
