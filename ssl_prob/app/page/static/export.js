// The user's file with its labels: all of it, or the rows of the list that is open.

import { ask, explanation, field, menu } from "./dialog.js";
import { $, counted, make } from "./dom.js";
import { openList } from "./lists.js";
import { getFile, state } from "./server.js";

async function download(query, suffix) {
  const href = URL.createObjectURL(await getFile("export", { ...query, suffix }));
  make("a", { href, download: `${state.file.replace(/\.[^.]*$/, "")}_labeled${suffix}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

$("#export").onclick = () => {
  if (!state) return;
  const list = openList();
  const cut = list && list.total > 0 && list.total < state.rows;
  const rows = [["all", `All ${counted(state.rows, "row")}`], ["list", `The ${counted(list?.total ?? 0, "row")} in this list`]];
  const source = state.predicts ? "Where you gave none, it has the model's prediction." : "There are no predictions yet, so the other rows stay blank.";
  const fields = [
    explanation(`You get a copy of your file with your labels. ${source}`),
    cut && field("Rows", menu("rows", list.filtered ? rows.toReversed() : rows)),
    field("Format", menu("suffix", state.formats)),
  ];
  ask("Export", fields, "Download", ({ rows, suffix }) => download(rows === "list" ? list.query : {}, suffix));
};
