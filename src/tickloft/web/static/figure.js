// A chart reply as Plotly's traces and layout. Plotly reads markup, so outside text is escaped.

import { Axis } from "./axis.js";
import { asText, colour, faint, seriesColour } from "./dom.js";
import { compact, exact, fixed, placesOf, signed } from "./format.js";
import { clusters, MARK_PIXELS } from "./marks.js";
import { roundTicks } from "./ticks.js";

const MARGIN = { l: 10, t: 8, b: 26 };
const TAG_PIXELS = 19;
const MARK_COLOURS = { S: "series-3", F: "series-3", D: "accent", G: "warn", R: "series-2" };
const LETTER_PIXELS = 7;

export const featureColour = (specs, at) =>
  specs[at].startsWith("bb_") ? colour("muted") : seriesColour(1 + (specs.slice(0, at).filter((s) => !s.startsWith("bb_")).length % 5));

/** The least and greatest of the values within a range of the axis, and where they are. */
function extremes(at, lows, highs, [first, last]) {
  const found = { low: Infinity, high: -Infinity };
  at.forEach((x, i) => {
    if (x < first || x > last) return;
    if (lows[i] != null && lows[i] < found.low) Object.assign(found, { low: lows[i], lowAt: x });
    if (highs[i] != null && highs[i] > found.high) Object.assign(found, { high: highs[i], highAt: x });
  });
  return found;
}

class Figure {
  traces = [];
  annotations = [];
  shapes = [];
  notes = [];
  overlays = [];
  low = Infinity;
  high = -Infinity;

  constructor({ chart, axis, range }, look) {
    Object.assign(this, { chart, axis, range, look, view: Axis.bars(range) });
    this.single = chart.series.length === 1;
  }

  line(x, y, color, more = {}) {
    this.traces.push({ type: "scatter", mode: "lines", x, y, connectgaps: true, line: { color, width: 1.3 }, ...more });
  }

  label(tone) {
    return { font: { color: colour(tone) }, bgcolor: faint(colour("card"), 0.75), borderpad: 0 };
  }

  include(at, lows, highs) {
    const found = extremes(at, lows, highs, this.view);
    [this.low, this.high] = [Math.min(this.low, found.low), Math.max(this.high, found.high)];
    return found;
  }

  /** Percentages are drawn as an index from 100, which a log scale can show too. */
  scaled(series, name, prices) {
    return this.look.percent ? series.percent[name].map((change) => (change == null ? null : 100 + change)) : prices[name];
  }

  addPrices(series) {
    const { at } = series;
    const close = this.scaled(series, "close", series);
    const [open, high, low] = ["open", "high", "low"].map((name) => this.scaled(series, name, series).map((value, i) => value ?? close[i]));
    const own = seriesColour(series.position);
    const meta = `prices ${series.position}`;
    if (!series.base) this.notes.push(`${series.symbol} has no bars in this range.`);
    else if (this.look.percent && series.base.close <= 0) {
      this.notes.push(`${series.symbol} begins at or below zero, so it has no percentages.`);
    }
    if (this.look.style === "candles") {
      const side = (color, fillcolor) => ({ line: { color, width: 1 }, fillcolor });
      const [rise, fall] = this.single ? [colour("up"), colour("down")] : [own, own];
      this.traces.push({
        type: "candlestick", meta, x: at, open, high, low, close,
        increasing: side(rise, this.single ? rise : colour("card")), decreasing: side(fall, fall),
      });
    } else {
      // A line of closes would lose the highs and lows, so a band keeps them.
      const unseen = { line: { width: 0, simplify: false } };
      this.line(at, low, own, unseen);
      this.line(at, high, own, { ...unseen, fill: "tonexty", fillcolor: faint(own, 0.2) });
      const area = this.look.style === "area" && { fill: "tozeroy", fillcolor: faint(own, this.single ? 0.13 : 0.06) };
      this.line(at, close, own, { meta, line: { color: own, width: 1.7 }, ...area });
    }
    const found = this.include(at, low, high);
    const last = close.findLastIndex((value, i) => value != null && at[i] >= this.view[0] && at[i] <= this.view[1]);
    if (last < 0) return;
    const text = (value) => (this.look.percent ? `${signed(value - 100, value < 200 ? 2 : value < 1000 ? 1 : 0)}%` : exact(value));
    const candle = this.single && this.look.style === "candles";
    const bgcolor = candle ? colour(close[last] >= open[last] ? "up" : "down") : own;
    this.annotations.push({
      xref: "paper", x: 1, xanchor: "left", y: close[last], text: text(close[last]), bgcolor,
      borderpad: 2, font: { color: colour("card") },
    });
    if (!this.single) return;
    const middle = (this.range[0] + this.range[1]) / 2;
    for (const [name, yanchor] of [["high", "bottom"], ["low", "top"]]) {
      const x = found[`${name}At`];
      const xanchor = x > middle ? "right" : "left";
      this.annotations.push({ name, x, y: found[name], xanchor, yanchor, text: text(found[name]), ...this.label("text") });
    }
  }

  /** A bar that has not ended is veiled, within a dotted outline. */
  markUnderWay() {
    const { last } = this.axis;
    this.shapes.push({
      name: "under way", type: "rect", x0: last - 0.5, x1: last + 0.5, yref: "paper", y0: 0, y1: 1,
      fillcolor: faint(colour("card"), 0.35), line: { color: colour("warn"), width: 1, dash: "dot" },
    });
  }

  /** Features of the price go over it. The others are returned, by the pane they share. */
  addFeatures(series) {
    const specs = Object.keys(series.features);
    const panes = new Map();
    specs.forEach((spec, at) => {
      const color = featureColour(specs, at);
      if (this.chart.panes[spec] !== "price") {
        // The lines of one MACD share a pane. Averages of different things must not.
        const family = this.chart.panes[spec] === "volume" ? "volume" : spec.startsWith("macd") ? "macd" : spec;
        return panes.set(family, [...(panes.get(family) ?? []), { y: series.features[spec], color, meta: `feature ${at}` }]);
      }
      const y = this.scaled(series, spec, series.features);
      const closesBand = spec.startsWith("bb_lower") && specs[at - 1] === spec.replace("lower", "upper");
      this.line(series.at, y, color, { meta: `feature ${at}`, ...(closesBand && { fill: "tonexty", fillcolor: faint(color, 0.08) }) });
      this.overlays.push(this.traces.at(-1));
    });
    return panes;
  }

  volumeAxis({ at, open, close, volume }, lines, yaxis) {
    const [rise, fall] = [faint(colour("up"), 0.5), faint(colour("down"), 0.5)];
    const color = close.map((value, i) => (value >= (open[i] ?? value) ? rise : fall));
    this.traces.push({ type: "bar", meta: "volume", x: at, y: volume, yaxis, width: 0.7, marker: { color, line: { width: 0 } } });
    lines.forEach(({ y, color, meta }) => this.line(at, y, color, { yaxis, meta }));
    const highs = [volume, ...lines.map(({ y }) => y)].map((y) => extremes(at, y, y, this.view).high);
    const top = Math.max(...highs, 0) * 1.05 || 1;
    const round = roundTicks(0, top, false, 0);
    const tickvals = round.filter((_, i) => i % Math.ceil(round.length / 3) === 0);
    return { range: [0, top], tickvals, ticktext: tickvals.map(compact) };
  }

  paneAxis({ at }, lines, yaxis) {
    lines.forEach(({ y, color, meta }) => this.line(at, y, color, { yaxis, meta }));
    const found = lines.map(({ y }) => extremes(at, y, y, this.view));
    const [low, high] = [Math.min(...found.map((one) => one.low)), Math.max(...found.map((one) => one.high))];
    return low < high ? { range: [low - (high - low) * 0.08, high + (high - low) * 0.08] } : {};
  }

  addMarks(marks, yaxis) {
    const shown = clusters(marks, ruler(this, this.look.width).perBar);
    const color = shown.map(({ letter }) => colour(MARK_COLOURS[letter] ?? "text"));
    this.traces.push({
      type: "scatter", meta: "marks", mode: "markers+text", yaxis, x: shown.map(({ at }) => at), y: shown.map(() => 0),
      text: shown.map(({ letter }) => letter), textfont: { color, size: 9, weight: 700 },
      marker: { size: MARK_PIXELS - 1, color: colour("card"), line: { color, width: 1 } },
    });
    const lines = marks.filter(({ letter }) => letter !== "D");
    for (const { at, letter } of lines.length > 30 ? [] : lines) {
      const line = { color: faint(colour(MARK_COLOURS[letter]), 0.6), width: 1, dash: "dot" };
      this.shapes.push({ type: "line", layer: "below", x0: at, x1: at, yref: "y domain", y0: 0, y1: 1, line });
    }
  }

  priceAxis(pixels) {
    const log = this.look.log && this.low > 0;
    // A band may dip below zero, which a log scale cannot show. It is then cut off at the lowest price.
    const dips = ({ x, y }) => log && extremes(x, y, y, this.view).low <= 0;
    this.overlays.forEach((line) => this.include(line.x, dips(line) ? [] : line.y, line.y));
    const [low, high] = this.low <= this.high ? [this.low, this.high] : [1, 2];
    if (this.look.log && !log) this.notes.push("Prices at or below zero are in view, so the scale is linear.");
    const [to, from] = log ? [Math.log10, (value) => 10 ** value] : [Number, Number];
    const room = (to(high) - to(low)) * 0.07 || Math.abs(to(high)) * 0.01 || 1;
    const range = [to(low) - room, to(high) + room];
    if (log) this.overlays.forEach((trace) => (trace.y = trace.y.map((value) => (value != null && value <= 0 ? from(range[0]) : value))));
    this.annotations.forEach((label) => (label.y = to(label.y)));
    const origin = this.look.percent ? 100 : 0;
    const ticks = roundTicks(...range.map(from), log, origin);
    const shared = Math.max(high < 1000 && !origin ? 2 : 0, ...ticks.map((value) => placesOf(value)));
    const places = (value) => (log && high / low >= 3 ? placesOf(value) : shared);
    const spell = (value) => (origin ? `${signed(value, places(value))}%` : fixed(value, places(value)));
    // Tags of last prices make room for each other, and hide the labels beneath them.
    const tagHeight = (TAG_PIXELS * (range[1] - range[0])) / pixels;
    const tags = this.annotations.filter(({ xref }) => xref === "paper").sort((a, b) => a.y - b.y);
    tags.forEach((tag, at) => at && (tag.y = Math.min(Math.max(tag.y, tags[at - 1].y + tagHeight), range[1])));
    const covered = (value) => tags.some(({ y }) => Math.abs(y - to(value + origin)) < tagHeight * 0.9);
    if (origin) {
      this.shapes.push({ type: "line", layer: "below", xref: "paper", x0: 0, x1: 1, y0: 100, y1: 100, line: { color: colour("muted"), width: 0.6 } });
    }
    return {
      type: log ? "log" : "linear", range,
      tickvals: ticks.map((value) => value + origin), ticktext: ticks.map((value) => (covered(value) ? "" : spell(value))),
    };
  }
}

/** `look` has style, percent, log, width and height. */
export function figure(shown, look) {
  const { chart, axis, range, marks } = shown;
  const drawn = new Figure(shown, look);
  const [lead] = chart.series;
  const features = drawn.addFeatures(lead);
  chart.series.toReversed().forEach((series) => drawn.addPrices(series));
  if (chart.under_way) drawn.markUnderWay();

  // Below the prices, top to bottom: a strip of marks, the volume, and each pane of features.
  const height = look.height - MARGIN.t - MARGIN.b;
  const share = Math.min(0.16, 0.45 / (features.size + 1));
  const panes = [[20 / height, (y) => (drawn.addMarks(marks, y), { range: [-1, 1], visible: false })]];
  if (drawn.single && lead.volume.some(Boolean)) {
    const lines = features.get("volume") ?? [];
    features.delete("volume");
    panes.push([share, (y) => drawn.volumeAxis(lead, lines, y), "Volume"]);
  }
  for (const [family, lines] of features) panes.push([share, (y) => drawn.paneAxis(lead, lines, y), asText(family)]);

  const common = { side: "right", fixedrange: true, zeroline: false, gridcolor: colour("grid"), ticklabelstandoff: 4 };
  let top = panes.reduce((sum, [size]) => sum + size, 0);
  const layout = { yaxis: { ...common, domain: [top, 1], ...drawn.priceAxis(height * (1 - top)) } };
  panes.forEach(([size, add, text], at) => {
    const domain = [Math.max(top - size, 0), top - (at > 1 || !drawn.single ? Math.min(at, 1) * 0.025 : 0)];
    layout[`yaxis${at + 2}`] = { ...common, nticks: 4, domain, ...add(`y${at + 2}`) };
    if (text) drawn.annotations.push({ text, xref: "paper", yref: "paper", x: 0, y: domain[1], xanchor: "left", yanchor: "top", ...drawn.label("muted") });
    top -= size;
  });
  const barsPerLabel = ((range[1] - range[0]) * 54) / (look.width - MARGIN.l - rightMargin(chart));
  return {
    notes: drawn.notes,
    data: drawn.traces.map((trace) => ({ ...trace, hoverinfo: "skip" })),
    layout: {
      ...layout, width: look.width, height: look.height, margin: { ...MARGIN, r: rightMargin(chart) }, showlegend: false, dragmode: "pan",
      hovermode: false, boxgap: 0.25, paper_bgcolor: "#0000", plot_bgcolor: "#0000", shapes: drawn.shapes,
      font: { color: colour("muted"), size: 11, family: getComputedStyle(document.body).fontFamily },
      annotations: drawn.annotations.map((label) => ({ showarrow: false, ...label })),
      xaxis: {
        type: "linear", range: [...range], anchor: "free", position: 0, zeroline: false, tickangle: 0,
        gridcolor: colour("grid"), ticklabelstandoff: 4, rangeslider: { visible: false }, ...axis.ticks(barsPerLabel),
      },
    },
  };
}

/** Room for every digit of the prices beside the axis, which are longest at either extreme. */
function rightMargin(chart) {
  const lengths = ({ close }) =>
    [Math.min, Math.max].map((pick) => close.reduce((a, b) => pick(a ?? b, b ?? a), null)).concat(close.at(-1)).map((price) => exact(price).length);
  return (chart.margin ??= 12 + LETTER_PIXELS * Math.max(8, ...chart.series.flatMap(lengths)));
}

/** Pixels from the plot's left edge to a place on the axis, and back. */
export function ruler({ chart, range: [left, right] }, width) {
  const perBar = (width - MARGIN.l - rightMargin(chart)) / (right - left);
  return { perBar, pixel: (at) => MARGIN.l + (at - left) * perBar, place: (pixel) => left + (pixel - MARGIN.l) / perBar };
}
