// Requests to the command, and the messages for what goes wrong with them.

import { $, make, redraw } from "./dom.js";

const STOPPED =
  "ssl-prob label has stopped, so no answer can be saved now. Your earlier answers are safe. " +
  "Start it again, and open the new address that it prints.";
const alerts = { stopped: [], refused: [], problems: [] };

export function showAlerts(kind, ...messages) {
  alerts[kind] = messages;
  const shown = alerts.stopped.length ? alerts.stopped : [...alerts.refused, ...alerts.problems];
  redraw($("#alerts"), shown, () => shown.map((message) => make("p", {}, message)));
}

/** The reply, or an Error with the server's own words. */
async function reply(path, options, read = (response) => response.json()) {
  let response, content;
  try {
    response = await fetch(path, options);
    content = await (response.ok ? read(response) : response.text());
  } catch {
    response = null;
  }
  const stopped = !response || response.status === 403;
  showAlerts("stopped", ...(stopped ? [STOPPED] : []));
  if (stopped) throw new Error("ssl-prob label has stopped.");
  if (!response.ok) throw Object.assign(new Error(content), { unconfirmed: response.status === 428 });
  return content;
}

const address = (path, query) => `${path}?${new URLSearchParams(query)}`;
export const get = (path, query = {}) => reply(address(path, query));
export const getFile = (path, query) => reply(address(path, query), {}, (response) => response.blob());
export const post = (path, body) =>
  reply(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

/** How the job stands; null until the first reply. */
export let state = null;
const listeners = [];
export const onState = (listener) => listeners.push(listener);

/** A poll that set out before an answer may arrive after it. */
export function takeState(next) {
  if (state && next.version < state.version) return;
  state = next;
  showAlerts("problems", ...state.problems);
  for (const listener of listeners) listener(state);
}

export const refresh = () => get("state").then(takeState, () => {});
