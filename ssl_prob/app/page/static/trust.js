// How far to trust those who answer: the columns of guesses, and the people.

import { $, figureTable, make, redraw } from "./dom.js";
import { onState } from "./server.js";

const link = (text) => make("p", {}, make("a", { href: "#trust" }, text));
const told = ({ question, short, detail }) => [make("h2", {}, question), short && make("strong", {}, short), make("p", {}, detail)];

function section({ answer, table, legend }) {
  return make("div", {}, told(answer), table.length > 0 && [figureTable(table), make("p.soft", {}, legend)]);
}

onState(({ progress }) => {
  const { guesses = null, people = null } = progress ?? {};
  redraw($("#comparison"), guesses, () => guesses && [told(guesses.answer), guesses.table.length > 0 && link("What each column gets wrong")]);
  $("#people").hidden = !people;
  redraw($("#people div"), people, () => people && [told(people.answer).slice(1), people.table.length > 0 && link("Each person's figures")]);
  redraw($("#trust-view"), [guesses, people], (sections) => sections.filter(Boolean).map(section));
});
