// The controls above the chart.

import { byId, choices, dot, fill, h, options, seriesColour } from "./dom.js";
import { startSearch } from "./search.js";
import { MOST_SYMBOLS, NO_STRETCH, state, update } from "./state.js";

export const STYLES = { line: "Line", area: "Area", candles: "Candles" };
export const RANGES = { "1d": "1D", "1w": "1W", "1mo": "1M", "6mo": "6M", ytd: "YTD", "1y": "1Y", "5y": "5Y", all: "All" };
export const STUDIES = {
  "Bollinger bands (20, 2)": ["bb_upper(20,2)", "bb_lower(20,2)"],
  "Moving average (50)": ["sma(50)"],
  "Moving average (200)": ["sma(200)"],
  "Exponential average (20)": ["ema(20)"],
  "RSI (14)": ["rsi(14)"],
  "MACD (12, 26, 9)": ["macd(12,26,9)", "macd_signal(12,26,9)"],
  "Average true range (14)": ["atr(14)"],
};

let offered = { intervals: [], series: [] }; // the last chart that was loaded
const closesOnly = () => offered.series.length > 0 && offered.series[0].open.every((open) => open == null);
const several = () => state.symbols.length > 1;
export const chosenStyle = () => state.style || (several() || closesOnly() ? "line" : "candles");
export const inPercent = () => (state.scale ? state.scale === "percent" : several());
export const chosenRange = () => state.range || (state.start || state.end ? "" : "1y");

export const chooseRange = (range) => update({ ...NO_STRETCH, range, interval: "auto" });
export const togglePercent = () => update({ scale: inPercent() ? "price" : "percent" });
export const toggleLog = () => update({ log: state.log ? "" : "1" });

const hasAll = (specs) => specs.every((spec) => state.features.includes(spec));
export function toggleFeatures(specs) {
  const others = state.features.filter((spec) => !specs.includes(spec));
  update({ features: hasAll(specs) ? others : [...others, ...specs] });
}

function chip(symbol, position) {
  const others = state.symbols.filter((other) => other !== symbol);
  return h("span", { "data-key": symbol, class: `chip ${position ? "" : "lead"}` },
    h("button", { "aria-label": `Put ${symbol} first`, onclick: () => update({ symbols: [symbol, ...others] }) },
      dot(seriesColour(position)), h("span", { class: "clip" }, symbol)),
    several() && h("button", { "aria-label": `Remove ${symbol}`, onclick: ({ detail }) => detail < 2 && update({ symbols: others }) }, "×"));
}

function study([label, specs]) {
  const box = h("input", { type: "checkbox", checked: hasAll(specs), onchange: () => toggleFeatures(specs) });
  return h("label", { "data-key": label }, box, label);
}

export function showToolbar(chart = offered) {
  offered = chart;
  fill(byId("chips"), state.symbols.map(chip),
    state.symbols.length < MOST_SYMBOLS && h("button", { class: "quiet", onclick: () => startSearch(true) }, "+ Compare"));
  choices(byId("ranges"), RANGES, chosenRange(), chooseRange);
  choices(byId("styles"), STYLES, chosenStyle(), (style) => update({ style }));
  const rolled = chart.series.length > 0 && chart.series.every((one) => chart.contracts.some(({ symbol }) => symbol === one.symbol));
  fill(byId("adjust").options[0], rolled ? "Futures, by ratio" : "Splits and dividends");
  byId("adjust").value = state.adjust;
  byId("percent").setAttribute("aria-pressed", inPercent());
  byId("log").setAttribute("aria-pressed", !!state.log);
  const listed = Object.values(STUDIES).filter(hasAll).flat();
  const own = state.features.filter((spec) => !listed.includes(spec)).map((spec) => [spec, [spec]]);
  fill(byId("study-list"), [...Object.entries(STUDIES), ...own].map(study));
  showIntervals(chart);
}

function showIntervals(chart) {
  const automatic = state.interval === "auto";
  const known = [...new Set([...chart.intervals, state.interval])].filter((one) => one !== "auto");
  const label = automatic && chart.interval ? `Auto (${chart.interval})` : "Auto";
  const pairs = [["auto", label], ...known.map((one) => [one, one])];
  options(byId("interval"), pairs, state.interval);
  const usual = chart.interval ? `Auto (${chart.intraday ? "all" : "regular"} hours)` : "Auto";
  options(byId("hours"), [["", usual], ["regular", "Regular hours"], ["all", "All hours"]], state.hours);
}

byId("interval").addEventListener("change", ({ target }) => update({ interval: target.value, count: "", prefer: "" }));
for (const name of ["adjust", "hours"]) {
  byId(name).addEventListener("change", ({ target }) => update({ [name]: target.value }));
}
byId("percent").addEventListener("click", togglePercent);
byId("log").addEventListener("click", toggleLog);
byId("study-form").addEventListener("submit", (event) => {
  event.preventDefault();
  const spec = event.target.elements.spec.value.trim();
  if (spec && !hasAll([spec])) toggleFeatures([spec]);
  event.target.reset();
});
const studies = byId("studies");
addEventListener("pointerdown", ({ target }) => studies.contains(target) || (studies.open = false), true);
addEventListener("keydown", ({ key }) => key === "Escape" && (studies.open = false));
