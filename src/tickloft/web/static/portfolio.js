// Shares held, valued at their last close: in each currency, and all in one.

import { get, loader, whileBusy, withPlotly } from "./api.js";
import { badge, byId, choices, colour, dot, fill, h, link, options, seriesColour, warn } from "./dom.js";
import { exact, fixed, NONE, percent, signed, splitRatio, today, tone } from "./format.js";
import { editHoldings, linkedHoldings, openChart, savedHoldings, spellHolding, state, store, update } from "./state.js";
import { table, textColumn } from "./table.js";
import { drawPie, drawWorth, PERIODS } from "./worth.js";

const form = byId("holding-form");
const SLICES = 6; // as many as there are colours; the rest share a grey one
const MOST_SHARES = 1e15;
const NOTHING = { rows: [], notes: [], history: [] };
let valued = NOTHING;

/** A portfolio in a link is only looked at, until it is saved on purpose. */
const isLinked = () => linkedHoldings().length > 0;
const identity = ({ instrument, symbol, fingerprint }) => `${instrument ?? symbol} ${fingerprint ?? ""}`;
const isSame = (a, b) => identity(a) === identity(b);
const sum = (rows, name) => rows.reduce((total, row) => total + (row[name] ?? 0), 0);
const tidy = (shares) => +shares.toPrecision(15);
const change = (holding, changes) =>
  editHoldings((all) => all.map((one) => (isSame(one, holding) ? { ...one, ...changes } : one)));

/** Adds keys to holdings that name only a ticker, as release 0.1's links and saved portfolios do. */
async function withKeys(holdings, signal) {
  const symbols = holdings.filter(({ instrument }) => !instrument).map(({ symbol }) => symbol);
  if (!symbols.length) return holdings;
  const found = await get("identify", { symbols }, signal);
  const renamed = found.flatMap(({ now }) => now ?? []);
  const later = renamed.length ? await get("identify", { symbols: renamed }, signal) : [];
  const keyOf = (symbol) => {
    const { instrument, now } = found.find(({ asked }) => asked === symbol);
    return instrument ?? later.find(({ asked }) => asked === now)?.instrument ?? null;
  };
  return holdings.map((one) => ({ ...one, instrument: one.instrument ?? keyOf(one.symbol) }));
}

async function value(signal, given, currency, linked) {
  if (!given.length) return NOTHING;
  const keyed = await withKeys(given, signal);
  const spelt = keyed.map((one) => spellHolding({ ...one, instrument: one.instrument ?? `${one.symbol} (unknown)` }));
  const reply = await withPlotly(get("portfolio", { holdings: spelt, currency }, signal));
  const holdings = keyed.map((one, at) => ({ ...one, fingerprint: reply.holdings[at].fingerprint }));
  // A saved holding that lacks a key or a fingerprint gets it as soon as the store has one.
  if (!linked && !holdings.every((one, at) => isSame(one, given[at]) && one.instrument === given[at].instrument)) {
    editHoldings((all) => all.map((one) => {
      const { instrument, fingerprint } = holdings[given.findIndex((asked) => isSame(asked, one))] ?? one;
      return { ...one, instrument, fingerprint };
    }));
  }
  const rows = reply.holdings.map((row, at) => ({ ...row, symbol: row.symbol ?? holdings[at].symbol, holding: holdings[at] }));
  return { ...reply, rows };
}

/** An input that changes nothing until Enter is pressed or it is left, and then only if valid. */
function confirmedInput(attributes, save) {
  const commit = (input) => {
    if (!input.checkValidity()) input.value = attributes.value;
    else if (input.value !== `${attributes.value}`) save(input.value);
  };
  const onkeydown = ({ key, target }) => {
    if (key === "Enter") commit(target);
    if (key === "Escape") target.value = attributes.value;
  };
  // A blur also comes when the window is left, or when a redraw takes the input away.
  const onblur = ({ target }) =>
    queueMicrotask(() => target !== document.activeElement && target.checkVisibility() && commit(target));
  return h("input", { ...attributes, disabled: isLinked(), onkeydown, onblur });
}

function remove({ holding }, button) {
  const buttons = [...byId("holdings").querySelectorAll(".remove")];
  const at = buttons.indexOf(button);
  (buttons[at + 1] ?? buttons[at - 1] ?? form.elements.symbol).focus();
  editHoldings((all) => all.filter((one) => !isSame(one, holding)));
}

function columns(rows) {
  const shares = ({ symbol, shares, holding }) => confirmedInput(
    { type: "number", step: "any", required: true, min: -MOST_SHARES, max: MOST_SHARES, value: tidy(shares), "aria-label": `Shares of ${symbol}` },
    (text) => change(holding, { shares: +text, day: today() }));
  const last = ({ symbol, close, currency, holding }) => [exact(close), close != null && (currency
    ? h("small", {}, currency)
    : confirmedInput({ class: "stated", pattern: "[A-Za-z]{3,5}", placeholder: "USD?", value: holding.stated, "aria-label": `Currency of ${symbol}` },
      (stated) => change(holding, { stated })))];
  const who = (row) => [
    row.colour && dot(row.colour), link(row.symbol, () => openChart(row.symbol)), " ", badge(row.status ?? (row.unfinished && "unfinished day"), "warn"),
    h("div", { class: "muted" }, row.close == null ? row.note : row.name),
    row.status === "gone" && !isLinked() && link(`Hold today's ${row.symbol} instead`, () => moveToTodaysTicker(row.holding)),
    row.split && h("div", { class: "warn" }, `${row.holding.shares} on ${row.holding.day}, since split ${splitRatio(row.split)}`),
  ];
  const removal = (row) => !isLinked() &&
    h("button", { class: "quiet remove", "aria-label": `Remove ${row.symbol}`, onclick: ({ target }) => remove(row, target) }, "×");
  return [
    textColumn("symbol", "Symbol", { wraps: true, show: who }),
    { name: "shares", label: "Shares", show: shares },
    { name: "value", label: "Value", show: (row) => fixed(row.value) },
    rows.some(({ weight }) => weight) && { name: "weight", label: "Weight", show: (row) => (row.weight ? `${fixed(row.weight, 1)}%` : NONE) },
    { name: "close", label: "Last", show: last },
    { name: "change", label: "Day", show: (row) => percent(row.change_percent), tone: (row) => tone(row.change_percent) },
    { name: "time", label: "As of", show: (row) => row.time },
    { name: "remove", label: "", show: removal },
  ].filter(Boolean);
}

const holdingsTable = (rows) => table(columns(rows), rows, { key: ({ holding }) => identity(holding) });
const onTheDay = (gain) => h("span", { class: tone(gain), "data-field": "gain" }, `${signed(gain)} on the day`);
const longOf = (rows) => rows.filter((row) => row.value > 0); // a pie cannot show a short position

function currencyCard(currency, rows) {
  const long = longOf(rows);
  const held = sum(long, "value");
  long.forEach((row, at) =>
    Object.assign(row, { weight: (100 * row.value) / held, colour: at < SLICES ? seriesColour(at) : colour("muted") }));
  return h("section", { class: "card", "data-currency": currency, "data-key": currency },
    h("div", { class: "row heading" },
      h("b", { class: "total" }, fixed(sum(rows, "value"))), h("h2", {}, currency),
      rows.some(({ gain }) => gain != null) && onTheDay(sum(rows, "gain"))),
    h("div", { class: "holdings" }, holdingsTable(rows),
      long.length > 0 && h("div", { class: "pie", "data-key": "pie", "data-plotly": "", role: "img", "aria-label": "Weights of the holdings" })));
}

/** Holdings that have no price, or may be in any currency, and so are not added up. */
function uncountedCard(rows) {
  const priced = rows.filter((row) => row.close != null);
  const onsubmit = (event) => {
    event.preventDefault();
    const stated = event.target.elements.currency.value;
    editHoldings((all) => all.map((one) => (priced.some(({ holding }) => isSame(one, holding)) ? { ...one, stated } : one)));
  };
  return h("section", { class: "card", "data-currency": "" },
    h("h2", {}, "Not in any total"),
    h("div", { class: "holdings" }, holdingsTable(rows)),
    priced.length > 0 && !isLinked() && h("form", { class: "row assign", onsubmit },
      h("label", { for: "stated" }, "The store has no currency for these. To add them up, say that all are in"),
      h("input", { id: "stated", name: "currency", required: true, pattern: "[A-Za-z]{3,5}", placeholder: "USD" }),
      h("button", {}, "Set currency")));
}

function drawTotal() {
  const { rows, currency, total, gain, history, notes } = valued;
  byId("worth").hidden = !currency;
  if (!currency) return;
  const offered = [...new Set([currency, ...rows.flatMap((row) => row.counted_in ?? []), "USD", "EUR", "GBP", "JPY", "CHF", "CAD", "AUD"])];
  options(byId("worth-currency"), offered.sort().map((code) => [code, code]), currency);
  fill(byId("worth-total"), fixed(total));
  fill(byId("worth-gain"), gain != null && onTheDay(gain));
  fill(byId("worth-notes"), notes.map((note) => h("p", { class: "notice" }, note)));
  choices(byId("periods"), PERIODS, state.period, (period) => update({ period }, { replace: true }));
  drawWorth(history, currency, state.period);
}

function draw() {
  const rows = valued.rows.toSorted((a, b) => (b.value ?? 0) - (a.value ?? 0));
  const groups = [...Map.groupBy(rows, (row) => (row.value != null && row.counted_in) || "")].sort(([a], [b]) => !a - !b || a.localeCompare(b));
  const hadFocus = byId("holdings").contains(document.activeElement);
  fill(byId("holdings"),
    groups.map(([currency, members]) => (currency ? currencyCard(currency, members) : uncountedCard(members))),
    !rows.length && h("p", { class: "card muted" }, "Add the shares you hold to see their value and weights."));
  if (hadFocus && document.activeElement === document.body) form.elements.symbol.focus({ preventScroll: true });
  for (const [currency, members] of groups) {
    const pie = byId("holdings").querySelector(`[data-currency="${CSS.escape(currency)}"] .pie`);
    if (pie) drawPie(pie, longOf(members));
  }
  const held = rows.filter(({ holding }) => holding.instrument).map(({ holding }) => ["held", spellHolding(holding)]);
  Object.assign(byId("portfolio-link"), { hidden: !held.length, href: `?${new URLSearchParams([["view", "portfolio"], ...held])}` });
  drawTotal();
}

function show(result) {
  valued = result;
  if (state.view === "portfolio") draw();
}

const wanted = () => (isLinked() ? linkedHoldings() : savedHoldings());
// The holdings stay in sight after an error, so that the one at fault can be removed.
const load = loader(value, show, ({ message }) =>
  show({ ...NOTHING, rows: wanted().map((holding) => ({ ...holding, note: message, holding })) }));

export function showPortfolio() {
  form.hidden = isLinked();
  byId("linked").hidden = !isLinked();
  fill(byId("linked-save"), savedHoldings().length ? "Replace my portfolio with it" : "Save it as mine");
  if (valued !== NOTHING) draw();
  load(wanted(), state.currency, isLinked(), store.version);
}

export function chooseForHolding(symbol) {
  form.elements.symbol.value = symbol;
  form.elements.shares.focus();
}

let adding = false;
/** `replaced` is a holding whose instrument is gone, and whose shares these are. */
async function add(asked, shares, replaced) {
  const [{ symbol, instrument, error }] = await get("identify", { symbols: asked });
  if (error) throw new Error(error);
  const fresh = { instrument, symbol, shares, day: replaced?.day ?? today(), stated: replaced?.stated ?? "" };
  const sameKey = savedHoldings().filter((one) => one.instrument === instrument);
  // The reply's shares are those after any splits.
  const [added, ...held] = (await get("portfolio", { holdings: [fresh, ...sameKey].map(spellHolding) })).holdings;
  if (!added.symbol) throw new Error(`${symbol} is made of several contracts. Add the one that you hold.`);
  const at = held.findIndex(({ status }, at) => status !== "gone" && !(replaced && isSame(sameKey[at], replaced)));
  if (replaced) editHoldings((all) => all.filter((one) => !isSame(one, replaced)));
  if (at >= 0) change(sameKey[at], { shares: tidy(held[at].shares + added.shares), day: today() });
  else editHoldings((all) => [...all, { ...fresh, fingerprint: added.fingerprint }]);
  form.reset();
  form.elements.symbol.focus();
}

/** Only the holder can say whether the ticker still means the same company. */
function moveToTodaysTicker(holding) {
  submit(() => add(holding.symbol, holding.shares, holding));
}

/** One at a time, so that a double click adds once. */
function submit(addition) {
  if (adding) return;
  adding = true;
  whileBusy(addition()).catch((error) => warn(error.message)).finally(() => (adding = false));
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  submit(() => add(form.elements.symbol.value.trim(), form.elements.shares.valueAsNumber));
});
byId("worth-currency").addEventListener("change", ({ target }) => update({ currency: target.value }, { replace: true }));
byId("linked-close").addEventListener("click", () => update({ hold: [], held: [] }));
byId("linked-save").addEventListener("click", () => {
  editHoldings(linkedHoldings);
  update({ hold: [], held: [] }, { replace: true });
});
