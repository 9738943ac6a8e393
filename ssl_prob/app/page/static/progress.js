// Beside every view: how near the goal is, and whether to stop.

import { $, counted, make, number, redraw } from "./dom.js";
import { onState } from "./server.js";

const MOST_TALLIED = 12; // the table of the classes has them all

function gauge({ low, estimate, high, mark, caption }) {
  const at = (share) => `${100 * share}%`;
  const parts = [
    make("i", { style: { left: at(low), width: at(high - low) } }),
    estimate !== null && make("b", { style: { left: at(estimate) } }),
    mark !== null && make("u", { style: { left: at(mark) } }),
  ];
  return make("figure", {}, make("div.gauge", { "aria-hidden": true }, parts), make("figcaption", {}, caption));
}

const figures = (lines) => lines.map(([name, figure]) => [make("dt", {}, make("bdi", {}, name)), make("dd", {}, figure)]);

function goal(progress) {
  if (!progress) return [make("h2", {}, "Progress"), make("p", {}, "There are no figures yet. You can label meanwhile.")];
  const { question, short, detail, tone } = progress.answer;
  const more = make("details", { open: $("#goal details")?.open ? "" : null }, make("summary", {}, "More"), detail);
  const counts = progress.counts.length > 0 && [
    make("dl.figures", { id: "counts", tabindex: 0 }, figures(progress.counts).flat()),
    make("p.soft", {}, "Estimates for the whole file, with 90% ranges. ", make("a", { href: "#classes" }, "Open the table")),
  ];
  return [
    make("h2", {}, question),
    make("strong", { class: tone }, short),
    progress.gauge && gauge(progress.gauge),
    counts,
    progress.gauge || counts ? more : make("p", {}, detail),
  ];
}

function verdict({ stop, met, more }) {
  const onward = more ? `Not yet: about ${number(more)} more ${more === 1 ? "label" : "labels"}` : "Not yet";
  return [
    make("h2", {}, "Is it time to stop?"),
    met ? make("strong.good", {}, "Yes, you can stop") : make("strong", {}, stop ? "The goal is not met" : onward),
  ];
}

function remarks(box, texts, noun) {
  box.hidden = !texts.length;
  $("summary", box).textContent = counted(texts.length, noun);
  redraw($("ul", box), texts, () => texts.map((text) => make("li", {}, text)));
}

onState(({ file, rows, labeled, skipped, classes, progress, freshness }) => {
  document.title = `Label ${file}`;
  redraw($("#file"), file, () => file);
  redraw($("#goal"), progress && [progress.answer, progress.gauge, progress.counts], () => goal(progress));
  redraw($("#verdict"), progress && [progress.stop, progress.met, progress.more], () => progress && verdict(progress));
  redraw($("#reason"), progress?.reason ?? "", (reason) => reason && make("p", {}, reason));
  $("#labeled").textContent = `${number(labeled)} of ${counted(rows, "row")} labeled`;
  const tallied = progress?.counts.length || classes.length > MOST_TALLIED ? [] : classes; // or they would pass for the counts
  redraw($("#tally"), tallied, () => figures(tallied.map(({ name, labeled }) => [name, counted(labeled, "label")])));
  $("#skipped").hidden = !skipped;
  redraw($("#skipped"), skipped, () => `Revisit ${counted(skipped, "skipped row")}`);
  $("#fitting").textContent = freshness;
  remarks($("#warnings"), progress?.warnings ?? [], "warning");
  remarks($("#notes"), progress?.notes ?? [], "note");
});
