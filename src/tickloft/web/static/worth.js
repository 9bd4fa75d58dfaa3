// A portfolio's pictures: its weights, and its value over time.

import { asText, byId, colour, faint, fill, h } from "./dom.js";
import { DAY_MS, fixed, percent, tone } from "./format.js";

export const PERIODS = { "1mo": "1M", "6mo": "6M", "1y": "1Y", "5y": "5Y", all: "All" };
const CONFIG = { displayModeBar: false, responsive: true };
const MARGIN = { l: 4, r: 68, t: 8, b: 26 };
const plot = byId("worth-plot");
let shown = { days: [] };
let cursor = 0;

const font = () => ({ color: colour("muted"), size: 11, family: getComputedStyle(plot).fontFamily });

export function drawPie(element, rows) {
  // Plotly merges slices with equal labels, so they are numbered and named by `text`.
  const text = rows.map(({ symbol }) => asText(symbol));
  Plotly.react(element, [{
    type: "pie", hole: 0.5, sort: false, direction: "clockwise", values: rows.map((row) => row.value),
    text, textinfo: "text", textposition: "inside", insidetextorientation: "horizontal", hoverinfo: "skip",
    insidetextfont: { color: colour("card") },
    marker: { colors: rows.map((row) => row.colour), line: { color: colour("card"), width: 2 } },
  }], {
    showlegend: false, margin: { t: 4, r: 4, b: 4, l: 4 }, paper_bgcolor: "#0000", font: font(),
    uniformtext: { mode: "hide", minsize: 10 },
  }, CONFIG);
}

function point(at) {
  const { days, currency } = shown;
  cursor = Math.min(Math.max(at, 0), days.length - 1);
  const [first, { time, value, change_percent: change }] = [days[0], days[cursor]];
  fill(byId("worth-readout"),
    h("b", { "data-field": "time" }, time), h("span", { "data-field": "value" }, `${fixed(value)} ${currency}`),
    h("span", { class: tone(change) }, `${percent(change)} since ${first.time}`),
    h("span", { class: "muted" }, "Today's shares at each day's last closes, without dividends"));
}

export function drawWorth(days, currency) {
  byId("worth-history").hidden = !days.length;
  if (!days.length) return;
  const [x, y] = [days.map(({ time }) => time), days.map(({ value }) => value)];
  const [low, high] = [y.reduce((a, b) => Math.min(a, b)), y.reduce((a, b) => Math.max(a, b))];
  const room = (high - low) * 0.08 || 1;
  const axis = { fixedrange: true, zeroline: false, gridcolor: colour("grid") };
  Plotly.react(plot, [{
    type: "scatter", mode: "lines", x, y, hoverinfo: "skip", line: { color: colour("accent"), width: 1.7 },
    fill: "tozeroy", fillcolor: faint(colour("accent"), 0.1),
  }], {
    margin: MARGIN, paper_bgcolor: "#0000", plot_bgcolor: "#0000", font: font(), dragmode: false,
    xaxis: { ...axis, range: [x[0], x.at(-1)], ...(days.length < 8 && { tickvals: x, tickformat: "%b %-d" }) },
    yaxis: { ...axis, side: "right", ticklabelstandoff: 4, range: [low - room, high + room], separatethousands: true, exponentformat: "none" },
  }, CONFIG);
  shown = { days, currency };
  point(days.length - 1);
}

for (const event of ["pointermove", "pointerdown"]) {
  plot.addEventListener(event, ({ clientX }) => {
    const { left, width } = plot.getBoundingClientRect();
    const [first, last] = [shown.days[0], shown.days.at(-1)].map(({ time }) => Date.parse(time));
    const time = first + ((last - first) * (clientX - left - MARGIN.l)) / (width - MARGIN.l - MARGIN.r);
    point(shown.days.findLastIndex((day) => Date.parse(day.time) <= time + DAY_MS / 2));
  });
}
plot.addEventListener("pointerleave", ({ pointerType }) => pointerType === "mouse" && point(Infinity));
plot.addEventListener("keydown", (event) => {
  const target = { ArrowLeft: cursor - 1, ArrowRight: cursor + 1, Home: 0, End: Infinity }[event.key];
  if (target !== undefined) event.preventDefault(), point(target);
});
