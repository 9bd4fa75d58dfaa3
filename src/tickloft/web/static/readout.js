// The numbers of the bar under the cursor.

import { byId, dot, fill, h, seriesColour } from "./dom.js";
import { featureColour } from "./figure.js";
import { clock, count, decimalsFor, exact, fixed, percent, tone } from "./format.js";

const PRICES = ["open", "high", "low", "close"];
const MOST_MARKS = 6;

const value = (name, label, text, more = {}) =>
  h("span", more, label && h("i", {}, label), h("span", { "data-field": name }, text));

function ofOne(series, i, axis) {
  const places = decimalsFor(...PRICES.map((name) => series[name][i]));
  const change = series.change_percent[i];
  return [
    PRICES.map((name) => value(name, name[0].toUpperCase(), fixed(series[name][i], places))),
    change != null && value("change", "", percent(change), { class: tone(change) }),
    change != null && !axis.near(i - 1, i) && value("since", "since", axis.label(i - 1), { class: "warn" }),
    series.volume[i] != null && value("volume", "Vol", count(series.volume[i])),
  ];
}

/** A symbol that did not trade in this bar shows its last close, dimmed. */
function amongSeveral(series, at, earliest, axis) {
  const i = series.close.findLastIndex((close, i) => close != null && series.at[i] <= at);
  const style = series.at[i] === at ? {} : { opacity: 0.6 };
  const [close, { base }] = [series.close[i], series];
  const change = series.percent.close[i] ?? null;
  const since = base && base.time !== earliest && (base.time.includes("T") ? clock(Date.parse(base.time), axis.zone) : base.time);
  return h("span", { "data-symbol": series.symbol, style }, dot(seriesColour(series.position)), " ", h("b", {}, series.symbol), " ",
    value("close", "", exact(close)), " ",
    series.currency && h("i", {}, series.currency),
    value("change", "", percent(change), { class: tone(change) }),
    change != null && since && h("i", {}, ` since ${since}`));
}

function features(series, i) {
  const specs = Object.keys(series.features);
  return specs.map((spec, at) => {
    const number = series.features[spec][i];
    return value(spec, spec, exact(number), { style: { color: featureColour(specs, at) } });
  });
}

export function showReadout({ chart, axis }, at, marks) {
  const [lead] = chart.series;
  const long = !chart.intraday && chart.interval !== "1d";
  const [earliest] = chart.series.flatMap(({ base }) => base?.time ?? []).sort();
  const day = axis.dates[at];
  const held = chart.contracts.findLast(({ symbol, start }) => symbol === lead.symbol && (long ? start < (axis.dates[at + 1] ?? "9") : start <= day));
  const index = lead.at.indexOf(at);
  fill(byId("readout"),
    h("span", { class: "when" }, long && h("i", {}, `${chart.interval} from`), h("b", { "data-field": "time" }, axis.label(at))),
    chart.series.length > 1 ? chart.series.map((one) => amongSeveral(one, at, earliest, axis)) : ofOne(lead, index, axis),
    held && value("contract", "Holds", held.contract),
    chart.under_way && at === axis.last && value("state", "", "under way", { class: "warn" }),
    features(lead, index),
    marks.slice(0, MOST_MARKS).map((text) => value("mark", "", text, { class: "warn" })),
    marks.length > MOST_MARKS && h("span", { class: "warn" }, `and ${marks.length - MOST_MARKS} more; zoom in`));
}
