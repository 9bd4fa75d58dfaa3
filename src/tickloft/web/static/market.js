// Every instrument in one table. Only the rows in sight are drawn, so its length does not matter.

import { address, get, loader } from "./api.js";
import { badge, byId, fill, h, link } from "./dom.js";
import { filters, showFilters } from "./filters.js";
import { compact, count, counted, exact, percent, tone } from "./format.js";
import { openChart, state, store, update } from "./state.js";
import { cells, headings, sorted, textColumn } from "./table.js";

const ROW_PIXELS = 34; // as in views.css
const SPARE_ROWS = 12;
const RETURNS = { "1d": "1D", "1w": "1W", "1mo": "1M", "6mo": "6M", ytd: "YTD", "1y": "1Y" };
const TIMELESS_COLUMNS = ["symbol", "name", "market", "time"]; // sorting by any other puts stale rows last
const FILTERS = { market: "market-market", tag: "market-tag", sector: "market-sector", index: "market-index" };
const [pane, box, form] = ["market-rows", "market-text", "column-form"].map(byId);

let loaded = { rows: [], refusals: [] };
let ordered = [];
let columns = [];
let drawnOrder, drawnFilters;

function sparkline({ spark, return_1y: year }) {
  const stroke = (height, at) => (height == null ? "" : `${spark[at - 1] == null ? "M" : "L"}${at} ${99 - height}`);
  return spark && h("svg", { class: `spark ${tone(year)}`, viewBox: `0 -5 ${spark.length - 1} 109`, preserveAspectRatio: "none", "aria-hidden": "true" },
    h("path", { d: spark.map(stroke).join("") }));
}

function chooseColumns() {
  const any = (name) => loaded.rows.some((row) => row[name] != null);
  const change = ([span, label]) => {
    const name = `return_${span}`;
    return { name, label, class: "return", show: (row) => percent(row[name]), tone: (row) => tone(row[name]) };
  };
  const [day, ...longer] = Object.entries(RETURNS).map(change);
  return [
    textColumn("symbol", "Symbol", { class: "symbol", show: (row) => [h("button", { class: "link" }, row.symbol), " ", badge(row.status, "warn")] }),
    any("name") && textColumn("name", "Name", { class: "name wide-only" }),
    { name: "close", label: "Last", class: "last", show: (row) => [exact(row.close), row.currency && h("small", {}, row.currency)] },
    day,
    { name: "spark", label: "Year", unsorted: true, class: "year", show: sparkline },
    ...longer,
    { name: "traded", label: "Traded", class: "return", show: (row) => [compact(row.traded), row.traded != null && row.currency && h("small", {}, row.currency)] },
    ...state.columns.map((spec) => ({ name: `feature ${spec}`, label: spec, class: "return", show: (row) => `feature ${spec}` in row && exact(row[`feature ${spec}`]) })),
    textColumn("time", "As of", { show: (row) => [row.time, " ", badge(row.note ? "see chart" : row.unfinished && "unfinished", "warn")] }),
    any("market") && textColumn("market", "Market"),
  ].filter(Boolean);
}

function drawRows() {
  const first = Math.max(Math.floor(pane.scrollTop / ROW_PIXELS) - SPARE_ROWS, 0);
  const shown = ordered.slice(first, first + Math.ceil(innerHeight / ROW_PIXELS) + 2 * SPARE_ROWS);
  const filler = (key, rows) => h("tr", { "data-key": key, "aria-hidden": "true", style: { height: `${rows * ROW_PIXELS}px` } });
  const line = (row, at) => h("tr", {
    "data-key": `of ${row.symbol}`, "data-symbol": row.symbol, "aria-rowindex": first + at + 2,
    class: row.status && "old", onclick: () => openChart(row.symbol),
  }, cells(columns, row));
  fill(pane.querySelector("tbody"), filler("above", Math.min(first, ordered.length)), shown.map(line),
    filler("below", Math.max(ordered.length - first - shown.length, 0)));
}

function draw() {
  drawnOrder = state.order;
  ordered = sorted(loaded.rows, state.order);
  // The figures of a stale or delisted row are old, so it is not ranked among current rows.
  const old = ordered.filter(({ status }) => status);
  if (!TIMELESS_COLUMNS.includes(state.order.replace(/^-/, ""))) ordered = [...ordered.filter(({ status }) => !status), ...old];
  columns = chooseColumns();
  const onSort = (order) => ((pane.scrollTop = 0), update({ order }, { replace: true }));
  fill(pane.querySelector("thead"), headings(columns, { sort: state.order, onSort }));
  pane.querySelector("table").setAttribute("aria-rowcount", ordered.length + 1);
  const narrowed = state.text || Object.keys(FILTERS).some((name) => state[name]);
  const clear = () => update({ text: "", market: "", tag: "", sector: "", index: "" });
  fill(byId("market-note"), counted(ordered.length, "instrument"),
    old.length > 0 && ` · ${count(old.length)} stale or delisted, which count up to their own last day`,
    state.columns.length > 0 && new Set(ordered.map(({ time }) => time)).size > 1 && " · Features and ranks are of each row's last day",
    narrowed && [" · ", link("Clear filters", clear)]);
  fill(byId("market-notices"), loaded.refusals.map((reason) => h("p", { class: "notice", role: "status" }, reason)));
  drawRows();
}

/** Each feature is asked for alone, so that a mistyped one leaves the others standing. */
async function addFeature(rows, asked, spec, signal) {
  try {
    const values = await get("market", { ...asked, features: spec, columns: spec }, signal);
    const bySymbol = new Map(values.map((row) => [row.symbol, row[spec]]));
    rows.forEach((row) => (row[`feature ${spec}`] = bySymbol.get(row.symbol)));
    return [];
  } catch (error) {
    if (!error.status) throw error;
    return [error.message];
  }
}

function show(result, asked) {
  if (drawnFilters !== JSON.stringify(asked)) pane.scrollTop = 0;
  [loaded, drawnFilters] = [result, JSON.stringify(asked)];
  draw();
  pane.setAttribute("aria-busy", false);
  const features = state.columns.filter((spec) => `feature ${spec}` in (result.rows[0] ?? {}));
  byId("market-download").href = address("market", { ...asked, features, format: "csv" });
}

const load = loader(
  async (signal, asked, specs) => {
    pane.setAttribute("aria-busy", true);
    const rows = await get("market", asked, signal);
    // Features take longer. A new list does not wait for them, but a refresh does, so as not to flicker.
    if (specs.length && drawnFilters !== JSON.stringify(asked)) show({ rows, refusals: [] }, asked);
    return { rows, refusals: (await Promise.all(specs.map((spec) => addFeature(rows, asked, spec, signal)))).flat() };
  },
  show,
  (error) => show({ rows: [], refusals: [error.message] }),
);

export function showMarket() {
  const { text, market, tag, sector, index, columns: specs } = state;
  const asked = { text, market, tag, sector, index };
  load(asked, specs, store.settled);
  showFilters(FILTERS);
  if (box !== document.activeElement) box.value = text;
  const chip = (spec) => h("button", {
    "data-key": spec, "aria-label": `Remove ${spec}`, onclick: () => update({ columns: specs.filter((other) => other !== spec) }),
  }, spec, " ×");
  fill(byId("column-chips"), specs.map(chip));
  if (drawnOrder !== undefined && drawnOrder !== state.order) draw();
  else drawRows();
}

filters(FILTERS);
pane.addEventListener("scroll", drawRows, { passive: true });
box.addEventListener("input", () => update({ text: box.value }, { replace: true }));
form.addEventListener("submit", (event) => {
  event.preventDefault();
  update({ columns: [...new Set([...state.columns, form.elements.spec.value.trim()])].filter(Boolean) });
  form.reset();
});
pane.addEventListener("keydown", (event) => {
  const step = { ArrowDown: "nextElementSibling", ArrowUp: "previousElementSibling" }[event.key];
  const next = step && event.target.closest("[data-symbol]")?.[step]?.querySelector("button");
  if (next) event.preventDefault(), next.focus();
});
