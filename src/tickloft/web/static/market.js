// Every instrument in one table. The server screens and sorts, and sends the rows around those in sight.

import { address, get, loader } from "./api.js";
import { badge, byId, fill, h, link } from "./dom.js";
import { filters, showFilters } from "./filters.js";
import { compact, count, counted, exact, fixed, percent, tone } from "./format.js";
import { openChart, state, store, update } from "./state.js";
import { cells, headings, textColumn } from "./table.js";

const ROW_PIXELS = 34; // as in views.css
const SPARE_ROWS = 12;
const PAGE_ROWS = 100; // the page in sight is loaded with one before it and one after
const RETURNS = { "1d": "1D", "1w": "1W", "1mo": "1M", "6mo": "6M", ytd: "YTD", "1y": "1Y" };
const FILTERS = { market: "market-market", tag: "market-tag", sector: "market-sector", index: "market-index" };
const FEATURE = "feature "; // in the address, before the name of a feature's column
const NOTHING = { offset: 0, rows: [], total: 0, among: 0, notes: [], filled: [], decimals: {}, refused: [] };
const [pane, box] = ["market-rows", "market-text"].map(byId);

let loaded = NOTHING;
let columns = [];
let drawnList;
let focused = null; // the place of a row that is to get the focus once it is drawn

function sparkline({ spark, return_1y: year }) {
  const stroke = (height, at) => (height == null ? "" : `${spark[at - 1] == null ? "M" : "L"}${at} ${99 - height}`);
  return spark && h("svg", { class: `spark ${tone(year)}`, viewBox: `0 -5 ${spark.length - 1} 109`, preserveAspectRatio: "none", "aria-hidden": "true" },
    h("path", { d: spark.map(stroke).join("") }));
}

function chooseColumns() {
  const any = (name) => loaded.filled.includes(name);
  const change = ([span, label]) => {
    const name = `return_${span}`;
    return { name, label, class: "return", show: (row) => percent(row[name]), tone: (row) => tone(row[name]) };
  };
  const [day, ...longer] = Object.entries(RETURNS).map(change);
  const who = (row) => [h("button", { class: "link" }, row.symbol), " ", badge(row.contract), badge(row.status, "warn"),
    row.note && row.time && badge("fault", "down", row.note)];
  return [
    textColumn("symbol", "Symbol", { class: "symbol", show: who }),
    any("name") && textColumn("name", "Name", { class: "name wide-only" }),
    { name: "close", label: "Last", class: "last", show: (row) => [exact(row.close), row.currency && h("small", {}, row.currency)] },
    day,
    ...Object.entries(loaded.decimals).map(([spec, places]) =>
      ({ name: FEATURE + spec, label: spec, class: "return", show: (row) => fixed(row[spec], places) })),
    { name: "spark", label: "Year", unsorted: true, class: "year", show: sparkline },
    ...longer,
    { name: "traded", label: "Traded", class: "return", show: (row) => [compact(row.traded), row.traded != null && row.currency && h("small", {}, row.currency)] },
    textColumn("time", "As of", { show: (row) => (row.time ? [row.time, " ", badge(row.unfinished && "unfinished", "warn")] : badge("no days", "warn", row.note)) }),
    any("sector") && textColumn("sector", "Sector"),
    any("market") && textColumn("market", "Market"),
  ].filter(Boolean);
}

const topRow = () => Math.floor(pane.scrollTop / ROW_PIXELS);

function drawRows() {
  const { offset, rows, total } = loaded;
  const first = Math.min(Math.max(topRow() - SPARE_ROWS, offset), offset + rows.length);
  const shown = rows.slice(first - offset).slice(0, Math.ceil(innerHeight / ROW_PIXELS) + 2 * SPARE_ROWS);
  const filler = (key, rows) => h("tr", { "data-key": key, "aria-hidden": "true", style: { height: `${rows * ROW_PIXELS}px` } });
  const line = (row, at) => h("tr", {
    "data-key": `of ${row.symbol}`, "data-symbol": row.symbol, "aria-rowindex": first + at + 2,
    class: row.status && "old", onclick: () => openChart(row.symbol),
  }, cells(columns, row));
  const hadFocus = pane.contains(document.activeElement);
  fill(pane.querySelector("tbody"), filler("above", Math.min(first, total)), shown.map(line), filler("below", Math.max(total - first - shown.length, 0)));
  const wanted = focused != null && pane.querySelector(`[aria-rowindex="${focused + 2}"] button`);
  if (wanted) wanted.focus({ preventScroll: true }), (focused = null);
  else if (hadFocus && !pane.contains(document.activeElement)) pane.focus({ preventScroll: true });
}

const isRefused = (refused, name, spec) => refused.some((one) => one.name === name && one.spec === spec);

function showChips(name) {
  const remove = (spec) => {
    byId(`${name}-form`).elements.spec.focus();
    update({ [name]: state[name].filter((other) => other !== spec) });
  };
  fill(byId(`${name}-chips`), state[name].map((spec) => h("button", {
    "data-key": spec, "aria-label": `Remove ${spec}`, class: isRefused(loaded.refused, name, spec) && "refused",
    onclick: ({ detail }) => detail < 2 && remove(spec), // a double click would take the next chip too
  }, h("span", { class: "clip" }, spec), "×")));
}

function draw() {
  const { total, among, old, days, notes, refused, asked, error } = loaded;
  columns = chooseColumns();
  fill(pane.querySelector("thead"), headings(columns, { sort: state.order, onSort: (order) => update({ order }, { replace: true }) }));
  pane.querySelector("table").setAttribute("aria-rowcount", total + 1);
  const narrowed = state.text || state.where.length || Object.keys(FILTERS).some((name) => state[name]);
  const clear = () => (box.focus(), update({ text: "", where: [], market: "", tag: "", sector: "", index: "" }));
  fill(byId("market-note"), h("b", {}, asked?.where.length ? `${count(total)} of ${counted(among, "instrument")}` : counted(total, "instrument")),
    old > 0 && ` · ${count(old)} stale, delisted or expired, which count up to their own last day`,
    days > 1 && asked.features.length + asked.where.length > 0 && " · Features are of each row's last day",
    notes.map((note) => ` · ${note.replace(/\.$/, "")}`), !!narrowed && [" · ", link("Clear filters", clear)]);
  fill(byId("market-notices"), [error, ...refused.map(({ spec, reason }) => `${spec} is not applied: ${reason}`)]
    .map((reason) => reason && h("p", { class: "notice", role: "status" }, reason)));
  Object.assign(byId("market-download"), { hidden: !asked, href: address("screen", { ...asked, format: "csv" }) });
  ["where", "columns"].forEach(showChips);
  drawRows();
}

/** What to ask for, without the specs that were refused, and in an order that it has a column for. */
function applicable({ order, columns, ...wanted }, refused) {
  const features = columns.filter((spec) => !isRefused(refused, "columns", spec));
  const where = wanted.where.filter((spec) => !isRefused(refused, "where", spec));
  const feature = order.split(FEATURE)[1];
  return { ...wanted, features, where, sort: feature && !features.includes(feature) ? "-traded" : order.replace(FEATURE, "") };
}

/** After a refusal each spec is tried alone, so that a mistyped one leaves the others standing. */
async function fetchPage(signal, wanted, offset) {
  const refused = [];
  const page = async () => {
    const asked = applicable(wanted, refused);
    return { ...(await get("market-page", { ...asked, offset, limit: 3 * PAGE_ROWS }, signal)), asked, refused };
  };
  pane.setAttribute("aria-busy", drawnList !== JSON.stringify(wanted));
  try {
    return await page();
  } catch (error) {
    if (![400, 413].includes(error.status)) throw error;
    const bare = { ...applicable(wanted, refused), features: [], where: [], sort: "symbol", limit: 1 };
    await get("market-page", bare, signal);
    for (const [name, parameter] of [["where", "where"], ["columns", "features"]]) {
      for (const spec of wanted[name]) {
        await get("market-page", { ...bare, [parameter]: spec }, signal).catch(({ message }) => refused.push({ name, spec, reason: message }));
      }
    }
    return page();
  }
}

const load = loader(
  fetchPage,
  (page, wanted) => {
    [loaded, drawnList] = [page, JSON.stringify(wanted)];
    pane.setAttribute("aria-busy", false);
    draw();
  },
  ({ message }) => {
    loaded = { ...NOTHING, error: message };
    pane.setAttribute("aria-busy", false);
    draw();
  },
);

let askedList;
function loadRows() {
  const { text, market, tag, sector, index, where, columns, order } = state;
  const wanted = { text, market, tag, sector, index, where, columns, order };
  const list = JSON.stringify({ ...wanted, columns: [] });
  if (list !== askedList) pane.scrollTop = 0;
  askedList = list;
  load(wanted, Math.max(Math.floor(topRow() / PAGE_ROWS) - 1, 0) * PAGE_ROWS, [store.settled, store.recorded]);
}

export function showMarket() {
  loadRows();
  showFilters(FILTERS);
  if (box !== document.activeElement) box.value = state.text;
  ["where", "columns"].forEach(showChips);
  drawRows();
}

filters(FILTERS);
pane.addEventListener("scroll", () => state.view === "market" && (drawRows(), loadRows()), { passive: true });
box.addEventListener("input", () => update({ text: box.value }, { replace: true }));
for (const name of ["where", "columns"]) {
  byId(`${name}-form`).addEventListener("submit", (event) => {
    event.preventDefault();
    update({ [name]: [...new Set([...state[name], event.target.elements.spec.value.trim()])].filter(Boolean) });
    event.target.reset();
  });
}
pane.addEventListener("keydown", (event) => {
  const inSight = Math.max(Math.floor(pane.clientHeight / ROW_PIXELS) - 2, 1);
  const step = { ArrowDown: 1, ArrowUp: -1, PageDown: inSight, PageUp: -inSight, End: Infinity, Home: -Infinity }[event.key];
  if (!step || event.altKey || !loaded.total) return;
  event.preventDefault();
  const row = event.target.closest("[data-symbol]");
  const from = focused ?? (row ? row.getAttribute("aria-rowindex") - 2 : topRow() - (step === 1));
  focused = Math.min(Math.max(from + step, 0), loaded.total - 1);
  pane.scrollTop = Math.min(Math.max(pane.scrollTop, (focused - inSight + 1) * ROW_PIXELS), focused * ROW_PIXELS);
  drawRows();
  loadRows();
});
