// The price chart: loading what is in view, and zooming, panning and pointing.

import { get, getForPlotly, loader } from "./api.js";
import { Axis } from "./axis.js";
import { badge, byId, fill, h, link } from "./dom.js";
import { figure, ruler } from "./figure.js";
import { counted } from "./format.js";
import { marksAt, placeMarks } from "./marks.js";
import { showReadout } from "./readout.js";
import { MOST_FEATURES, NO_STRETCH, settable, state, store, update } from "./state.js";
import { chosenRange, chosenStyle, inPercent, showToolbar } from "./toolbar.js";

const FIXED_INTERVAL_BARS = 1500;
const plot = byId("plot");
const hair = byId("hair");
let shown = null; // {chart, axis, marks, range}
let cursor = null; // a bar's position, while one is pointed at
let drawnLook;
let loading = false;
// A drag or wheel turn is measured in the bars that it began on, so new bars wait until it ends.
let gesture = null;

const look = () => ({
  style: chosenStyle(), percent: inPercent(), log: !!state.log, width: plot.clientWidth,
  height: plot.clientHeight, theme: document.documentElement.dataset.theme,
});

function draw() {
  if (!shown || gesture || !plot.clientWidth) return;
  const { chart, axis } = shown;
  drawnLook = JSON.stringify(look());
  const { data, layout, notes } = figure(shown, look());
  const first = !plot.data;
  Plotly.react(plot, data, layout, { displayModeBar: false, scrollZoom: true, doubleClick: false, showTips: false, showAxisDragHandles: false });
  if (first) {
    plot.on("plotly_relayouting", () => (gesture ??= {}));
    plot.on("plotly_relayout", endGesture);
  }

  const [from, to] = inView();
  const each = chart.merged > 1 ? `up to ${chart.merged} × ${chart.interval}` : chart.interval;
  const zone = chart.intraday ? ` · ${chart.zone} time` : "";
  const about = `${counted(to - from + 1, "bar")} of ${each} · ${axis.label(from)} to ${axis.label(to)}${zone}`;
  const left = state.features.slice(MOST_FEATURES);
  const surplus = left.length ? [`Not drawn, as a chart holds ${MOST_FEATURES} features: ${left.join(", ")}`] : [];
  const reads = [...Map.groupBy(chart.series.filter(({ read }) => read), ({ read }) => read)].map(([read, alike]) =>
    ` · ${alike.length < chart.series.length ? `${alike.map(({ symbol }) => symbol).join(", ")}: ` : ""}${read}`);
  fill(byId("chart-notes"), about, h("span", { "data-field": "read" }, reads),
    [...chart.notes, ...notes, ...surplus].map((note) => h("span", { class: "warn" }, ` · ${note}`)));
  point(cursor);
}

function endGesture() {
  const [waiting, before] = [gesture?.waiting, location.search];
  gesture = null;
  moveTo(plot.layout.xaxis.range);
  if (location.search === before) waiting?.();
}

function inView() {
  const [first, last] = Axis.bars(shown.range).map((at) => Math.min(Math.max(at, 0), shown.axis.last));
  return [first, last];
}

function point(at) {
  if (!shown) return;
  const view = inView();
  cursor = at == null ? null : Math.min(Math.max(at, view[0]), view[1]);
  hair.hidden = cursor == null;
  const { pixel, perBar } = ruler(shown, plot.clientWidth);
  hair.style.left = `${pixel(cursor)}px`;
  const marks = marksAt(shown.marks, cursor ?? view[1], cursor == null ? Infinity : perBar);
  showReadout(shown, cursor ?? view[1], marks);
}

const widthOf = ([left, right]) => right - left;

/** Show another range of the axis at once, and load what it needs. */
function moveTo(range) {
  const { chart, axis } = shown;
  const [before, fixed] = [widthOf(shown.range), state.interval !== "auto"];
  const pans = Math.abs(widthOf(range) / before - 1) < 1e-3;
  // At the most bars that a fixed interval shows, zooming out stops where it is.
  const share = fixed && widthOf(range) > FIXED_INTERVAL_BARS && !pans
    ? Math.max(FIXED_INTERVAL_BARS - before, 0) / (widthOf(range) - before)
    : 1;
  shown.range = axis.clamp(range.map((edge, side) => shown.range[side] + (edge - shown.range[side]) * share));
  draw();
  // The times of bars that are not loaded are guesses, so a count of bars keeps the zoom steady.
  const holdsZoom = (pans || fixed) && chart.merged === 1;
  const size = holdsZoom && { count: `${Math.round(widthOf(shown.range))}`, prefer: fixed ? "" : chart.interval };
  update({ ...NO_STRETCH, ...axis.span(shown.range), ...size }, { gesture: "move" });
}

export function zoom(factor) {
  if (!shown) return;
  const [left, right] = shown.range;
  const atNewest = shown.axis.toNewest && right > shown.axis.last;
  const centre = cursor ?? (atNewest ? right : (left + right) / 2);
  moveTo([centre - (centre - left) * factor, centre + (right - centre) * factor]);
}

export function pan(share) {
  if (shown) moveTo(shown.range.map((edge) => edge + (shown.range[1] - shown.range[0]) * share));
}

/** The axis range for a new reply. If the same bars are in view, the exact old range is kept. */
function rangeFor(chart) {
  const whole = [chart.first - 0.5, chart.stop - 0.5];
  if (shown?.chart.interval !== chart.interval) return whole;
  const [first, last] = Axis.bars(shown.range);
  const same = shown.axis.times[first] === chart.times[chart.first] && last - first === chart.stop - chart.first - 1;
  return same ? shown.range.map((edge) => edge + chart.first - first) : whole;
}

function clear(message, remedy) {
  shown = gesture = null;
  hair.hidden = true;
  if (plot.data) Plotly.purge(plot);
  plot.setAttribute("aria-busy", (loading = false));
  fill(byId("chart-notes"));
  showFaults({});
  fill(byId("readout"), h("p", { class: "warn", role: "status" }, message, " ", remedy));
}

function showFaults(faults) {
  fill(byId("faults"), Object.entries(faults).map(([symbol, reason]) =>
    h("p", { class: "notice", "data-key": symbol }, h("span", {}, badge("fault", "down"), ` ${symbol} is not drawn: ${reason}`))));
}

function show(chart, asked) {
  if (gesture) return void (gesture.waiting = () => show(chart, asked));
  loading = false;
  showToolbar(chart);
  showFaults(chart.faults);
  if (!chart.times.length) {
    const remedy = asked.interval !== "auto" && link("Show what is stored", () => update({ interval: "auto", count: "" }));
    return clear(chart.notes.join(" ") || "There are no bars here.", remedy);
  }
  chart.series.forEach((series) => (series.position = Math.max(state.symbols.indexOf(series.symbol), 0)));
  const axis = new Axis(chart);
  const pointed = chart.times.indexOf(shown?.axis.times[cursor]);
  cursor = pointed < 0 ? null : pointed;
  shown = { chart, axis, marks: placeMarks(chart, axis, lastGaps.about === gapsAbout(chart) ? lastGaps.found ?? [] : []), range: rangeFor(chart), asked: JSON.stringify(asked) };
  draw();
  return markGaps(shown);
}

let lastGaps = {}; // daily gaps are fetched for all time, so every zoom can reuse them

const gapsAbout = ({ series, intraday, interval }) => JSON.stringify([series.map(({ symbol }) => symbol), intraday && interval]);

async function gapsOf(chart) {
  const { series, intraday, interval, times } = chart;
  const [start, end] = [times[0], times.at(-1)].map((time) => new Date(time).toISOString());
  const asked = { symbols: series.map(({ symbol }) => symbol), ...(intraday && { interval, start, end }) };
  const key = JSON.stringify([asked, store.version]);
  if (key !== lastGaps.key) lastGaps = { key, about: gapsAbout(chart), reply: get("gaps", asked) };
  const own = lastGaps;
  return (own.found = await own.reply);
}

/** Gaps take longer to find than bars, so they are drawn afterwards. */
async function markGaps(drawn) {
  const { chart, axis } = drawn;
  const marked = () => JSON.stringify([drawn.marks, chart.notes]);
  const before = marked();
  try {
    drawn.marks = placeMarks(chart, axis, await gapsOf(chart));
  } catch (error) {
    chart.notes.push(`Gaps are not marked: ${error.message}`);
  }
  if (drawn !== shown) return;
  if (marked() !== before) draw();
  if (!loading) plot.setAttribute("aria-busy", false);
}

const load = loader(
  (signal, asked) => {
    if (!asked.symbols.length) throw Object.assign(new Error("There is nothing to show."), { status: 404 });
    // New rows of the same view come too often to dim the chart for.
    plot.setAttribute("aria-busy", (loading = JSON.stringify(asked) !== shown?.asked));
    return getForPlotly("chart", asked, signal);
  },
  show,
  ({ message, choices, status }) => {
    const asStored = status === 400 && state.adjust !== "none" ? [{ text: "Show as stored", options: { adjust: "none" } }] : [];
    const offered = settable(choices).length ? settable(choices) : asStored;
    clear(message, offered.map(({ text, options }) => [link(text, () => update(options)), " "]));
  },
);

export function showChart(symbols) {
  const { start, end, count, prefer, interval, adjust, hours } = state;
  const features = state.features.slice(0, MOST_FEATURES);
  const last = chosenRange() === "all" ? "" : chosenRange();
  const points = interval === "auto" ? Math.max(Math.round(plot.clientWidth / 300) * 100, 400) : FIXED_INTERVAL_BARS;
  load({ symbols, start, end, last, count, prefer, interval, adjust, hours, features, points }, [store.version, store.charted]);
  if (drawnLook !== JSON.stringify(look())) draw();
}

new ResizeObserver(() => drawnLook !== JSON.stringify(look()) && draw()).observe(plot);
for (const event of ["pointermove", "pointerdown"]) {
  plot.addEventListener(event, ({ clientX }) =>
    shown && point(Math.round(ruler(shown, plot.clientWidth).place(clientX - plot.getBoundingClientRect().left))));
}
plot.addEventListener("pointerleave", ({ pointerType }) => pointerType === "mouse" && point(null));
plot.addEventListener("keydown", (event) => {
  if (!shown || event.shiftKey || event.altKey) return;
  const [first, last] = inView();
  const target = { ArrowLeft: (cursor ?? last) - 1, ArrowRight: (cursor ?? last) + 1, Home: first, End: last }[event.key];
  if (target === undefined) return;
  event.preventDefault();
  if (target < first || target > last) pan(target < first ? -0.25 : 0.25);
  point(target);
});
byId("zoom-in").addEventListener("click", () => zoom(0.5));
byId("zoom-out").addEventListener("click", () => zoom(2));
