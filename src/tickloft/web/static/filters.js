// The lists of markets, tags, sectors and indexes, for the search box and the market.

import { get, loader } from "./api.js";
import { byId, options, warn } from "./dom.js";
import { refresh, state, store, update } from "./state.js";

const PLURALS = { market: "markets", tag: "tags", sector: "sectors", index: "indexes" };
let facets = {};

const load = loader(
  (signal) => get("facets", {}, signal),
  (found) => ((facets = found), refresh()),
  (error) => warn(error.message),
);

/** `selects` maps each filter's name to the id of its list. */
export function filters(selects) {
  for (const [name, id] of Object.entries(selects)) {
    byId(id).addEventListener("change", ({ target }) => update({ [name]: target.value }, { replace: true }));
  }
}

export function showFilters(selects) {
  load(store.version);
  for (const [name, id] of Object.entries(selects)) {
    const values = [...new Set([...(facets[PLURALS[name]] ?? []), state[name]])].filter(Boolean);
    options(byId(id), [["", `All ${PLURALS[name]}`], ...values.map((value) => [value, value])], state[name]);
    byId(id).hidden = !values.length;
  }
}
