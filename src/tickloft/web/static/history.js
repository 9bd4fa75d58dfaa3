// The first symbol's daily history.

import { address, get, loader } from "./api.js";
import { badge, byId, fill, h } from "./dom.js";
import { counted, decimalsFor, fixed, percent, tone } from "./format.js";
import { state, store, update } from "./state.js";
import { sorted, table } from "./table.js";

const PAGE = 50;
const FILE_NAMES = { all: "adjusted", splits: "split-adjusted", difference: "difference-adjusted" };
// A phone has room for three columns, so the close and its change come first there.
const narrow = matchMedia("(max-width: 720px)");
narrow.addEventListener("change", draw);
let days = [];
let shown = PAGE;

function draw() {
  if (!days.length) return fill(byId("history"));
  const rows = sorted(days, state.sort).slice(0, shown);
  const decimalsOf = (names) => rows.reduce((most, day) => Math.max(most, decimalsFor(...names.map((name) => day[name]))), 0);
  const shared = decimalsOf(["open", "high", "low", "close"]);
  const price = (name, label, places = shared) => ({ name, label, show: (day) => fixed(day[name], places) });
  const extras = Object.entries({ vwap: "VWAP", mean: "Mean", std: "Deviation" })
    .filter(([name]) => days.some((day) => typeof day[name] === "number"))
    .map(([name, label]) => price(name, label, decimalsOf([name])));
  const range = [price("open", "Open"), price("high", "High"), price("low", "Low")];
  const columns = [
    { name: "time", label: "Date", class: "text", show: (day) => [day.time, day.unfinished && [" ", badge("unfinished", "warn")]] },
    ...(narrow.matches ? [] : range),
    price("close", "Close"),
    { name: "change", label: "Change", show: (day) => [day.since && [badge(`since ${day.since}`, "warn"), " "], percent(day.change)], tone: (day) => tone(day.change) },
    ...(narrow.matches ? range : []),
    { name: "volume", label: "Volume" },
    ...extras,
  ];
  const onclick = () => ((shown *= 4), draw());
  fill(byId("history"),
    table(columns, rows, { key: ({ time }) => time, sort: state.sort, onSort: (sort) => update({ sort }, { replace: true }) }),
    shown < days.length && h("button", { class: "more", "data-key": "more", onclick }, "Show more"));
}

function show(bars, note) {
  days = bars.map((bar) => ({ ...bar, change: bar.change_percent }));
  fill(byId("history-note"), note);
  byId("download").hidden = !days.length;
  draw();
}

const load = loader(
  (signal, symbol, how) => get("history", { symbol, ...how }, signal),
  ({ days: bars, applied }, symbol, how) => {
    const name = [symbol, "1d", FILE_NAMES[how.adjust], how.hours && `${how.hours}-hours`, "csv"].filter(Boolean).join(".");
    if (byId("download").download !== name) shown = PAGE;
    Object.assign(byId("download"), { download: name, href: address("bars", { symbols: symbol, ...how, format: "csv" }) });
    show(bars, `${symbol} · ${counted(bars.length, "day")} · ${applied}`);
  },
  (error) => show([], error.message),
);

let drawnSort;
export function showHistory(symbol) {
  load(symbol, { adjust: state.adjust, hours: state.hours }, [store.version, store.charted && store.lately]);
  if (drawnSort !== state.sort) draw();
  drawnSort = state.sort;
}
