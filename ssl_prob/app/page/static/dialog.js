// The one dialog, which asks before an act.

import { $, focusRow, make } from "./dom.js";

const dialog = $("dialog");
const accept = $("#dialog-accept");

export const field = (label, control) => make("label", {}, label, control);
export const explanation = (text) => make("p.soft", {}, text);
export const nameBox = (value = "") => make("input", { name: "name", value, dir: "auto", autocomplete: "off", required: "", maxlength: 200 });
export const menu = (name, options) => make("select", { name }, options.map(([value, text]) => new Option(text, value)));

/** `act` gets the fields' values by name. If it fails, the dialog stays and says why. */
export function ask(title, fields, verb, act) {
  $("#dialog-title").textContent = title;
  $("#dialog-fields").replaceChildren(...fields.filter(Boolean));
  $("#dialog-problem").textContent = "";
  accept.textContent = verb;
  $("form", dialog).onsubmit = async (event) => {
    event.preventDefault();
    if (dialog.ariaBusy) return;
    dialog.ariaBusy = true;
    try {
      await act(Object.fromEntries(new FormData(event.target)));
      dialog.close();
      focusRow();
    } catch (error) {
      $("#dialog-problem").textContent = error.message;
    } finally {
      dialog.ariaBusy = null;
    }
  };
  dialog.showModal();
  $("input", dialog)?.select();
}

$("#dialog-cancel").onclick = () => dialog.close();
