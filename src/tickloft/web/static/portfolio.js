// Shares held, valued at their last close: in each currency, and all in one.

import { get, getForPlotly, loader, whileBusy } from "./api.js";
import { badge, byId, choices, colour, dot, fill, h, link, options, seriesColour, warn } from "./dom.js";
import { DAY_MS, exact, fixed, NONE, percent, signed, splitRatio, today, tone } from "./format.js";
import { editHoldings, linkedHoldings, openChart, savedHoldings, spellHolding, state, store, update } from "./state.js";
import { table, textColumn } from "./table.js";
import { drawPie, drawWorth, PERIODS } from "./worth.js";

const form = byId("holding-form");
const SLICES = 6; // as many as there are colours; the rest share a grey one
// Browsers read a comma in a number field in their own ways, and some drop it, so counts are text.
const COUNT = { pattern: "\\s*-?(\\d{1,15}(\\.\\d*)?|\\.\\d+)(e-\\d+)?\\s*", title: "A number such as 1500 or 1.5, without commas" };
const DOUBLE_TAP_MS = 500;
const LONG_WEEKEND_MS = 4 * DAY_MS;
const NOTHING = { rows: [], notes: [], history: [], subtotals: [] };
let valued = NOTHING;

/** A portfolio in a link is only looked at, until it is saved on purpose. */
const isLinked = () => linkedHoldings().length > 0;
const identity = ({ instrument, symbol }) => instrument ?? symbol;
/** Release 0.2 could save two holdings of one instrument, which their counts tell apart. */
const isSame = (a, b) => identity(a) === identity(b) && a.shares === b.shares && a.day === b.day;
const spell = (holding) => spellHolding({ ...holding, instrument: holding.instrument ?? `${holding.symbol} (unknown)` });
const tidy = (shares) => +shares.toPrecision(15);
const changed = (holding, changes) => (all) => all.map((one) => (isSame(one, holding) ? { ...one, ...changes } : one));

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

async function value(signal, given, currency, last, linked) {
  if (!given.length) return NOTHING;
  const holdings = await withKeys(given, signal);
  const reply = await getForPlotly("portfolio", { holdings: holdings.map(spell), currency, last }, signal);
  // A saved holding that names only a ticker gets its instrument as soon as the store has one.
  if (!linked && holdings.some((one, at) => one.instrument !== given[at].instrument)) {
    const named = (one) => holdings.find(({ symbol }, at) => !given[at].instrument && symbol === one.symbol)?.instrument ?? null;
    editHoldings((all) => all.map((one) => ({ ...one, instrument: one.instrument ?? named(one) })));
  }
  const rows = reply.holdings.map((row, at) => ({ ...row, symbol: row.symbol ?? row.was ?? holdings[at].symbol, holding: holdings[at] }));
  return { ...reply, rows };
}

/** An input that changes nothing until Enter is pressed or it is left, and then only if valid. */
function confirmedInput(attributes, save) {
  const commit = (input) => {
    if (!input.checkValidity()) {
      if (input.value) warn(`${input.value} was not saved. ${attributes.title}.`);
      input.value = attributes.value;
    } else if (input.value !== `${attributes.value}`) save(input.value);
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

const undoable = []; // {text, before, after}, oldest first

function showUndo() {
  const last = undoable.at(-1);
  fill(byId("undo"), last && [h("span", {}, last.text), h("span", {}, link("Undo", undo), " · ", link("Close", () => (undoable.splice(0), showUndo())))]).hidden = !last;
}

/** An edit that takes away something which the user entered. */
function editUndoably(text, edit) {
  const before = savedHoldings();
  editHoldings(edit);
  undoable.push({ text, before, after: savedHoldings() });
  showUndo();
}

/** Takes back only what that edit changed, so later edits and those of other tabs stay. */
function undo() {
  const { before, after } = undoable.pop();
  const lacking = (some, others) => some.filter((one) => !others.some((other) => JSON.stringify(other) === JSON.stringify(one)));
  editHoldings((all) => [...lacking(all, lacking(after, before)), ...lacking(before, after)]);
  showUndo();
  if (!undoable.length) form.elements.symbol.focus({ preventScroll: true });
}

/** The next row slides under the pointer, so the second click of a pair must not count. */
let lastRemoval = -Infinity;
function remove({ holding, symbol }, { detail, timeStamp }) {
  if (detail > 1 || (detail && timeStamp - lastRemoval < DOUBLE_TAP_MS)) return;
  lastRemoval = timeStamp;
  editUndoably(`${symbol} was removed.`, (all) => all.filter((one) => !isSame(one, holding)));
  byId("undo").querySelector("button").focus({ preventScroll: true });
}

function columns(rows) {
  const shares = ({ symbol, shares, counted_on: day, holding }) => confirmedInput(
    { ...COUNT, required: true, value: tidy(shares), "aria-label": `Shares of ${symbol}` },
    (text) => editUndoably(`The count of ${symbol} was changed.`, changed(holding, { shares: +text, day: day ?? today() })));
  const last = ({ symbol, close, currency, holding }) => [exact(close), close != null && (currency
    ? h("small", {}, currency)
    : confirmedInput({ class: "stated", pattern: "[A-Za-z]{3,5}", title: "A currency is a code such as USD", placeholder: "USD?", value: holding.stated, "aria-label": `Currency of ${symbol}` },
      (stated) => editHoldings(changed(holding, { stated }))))];
  const who = (row) => [
    row.colour && dot(row.colour), link(row.symbol, () => openChart(row.symbol)), " ", badge(row.status ?? (row.unfinished && "unfinished day"), "warn"),
    h("div", { class: "muted" }, row.note ?? row.name),
    row.successor && !isLinked() && h("div", { class: "muted" }, `A ${row.symbol} has been stored since. `,
      link("It is the same company", () => submit(row.symbol, row.holding.shares, row.holding))),
    row.split && h("div", { class: "warn" }, `${row.holding.shares} on ${row.holding.day ?? row.time}, since split ${splitRatio(row.split)}`),
  ];
  const removal = (row) => !isLinked() &&
    h("button", { class: "quiet remove", "aria-label": `Remove ${row.symbol}`, onclick: (event) => remove(row, event) }, "×");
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
function onTheDay(gain) {
  const { day, since } = valued;
  const when = Date.parse(day) - Date.parse(since) > LONG_WEEKEND_MS ? `since ${since}` : "on the day";
  return h("span", { class: tone(gain), "data-field": "gain", title: day && `From ${since} to ${day}` }, `${signed(gain)} ${when}`);
}

const longOf = (rows) => rows.filter((row) => row.value > 0); // a pie cannot show a short position

function currencyCard(currency, rows) {
  const long = longOf(rows);
  const { value, gain } = valued.subtotals.find((own) => own.currency === currency);
  long.forEach((row, at) => (row.colour = at < SLICES ? seriesColour(at) : colour("muted")));
  return h("section", { class: "card", "data-currency": currency, "data-key": currency },
    h("div", { class: "row heading" },
      h("b", { class: "total" }, fixed(value)), h("h2", {}, currency),
      gain != null && onTheDay(gain)),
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
  drawWorth(history, currency);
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
  const last = Object.hasOwn(PERIODS, state.period) && state.period !== "all" ? state.period : "";
  load(wanted(), state.currency, last, isLinked(), [store.version, store.lately]);
  byId("undo").hidden = isLinked() || !undoable.length;
}

export function chooseForHolding(symbol) {
  form.elements.symbol.value = symbol;
  form.elements.shares.focus();
}

const typed = () => [form.elements.symbol.value.trim(), +form.elements.shares.value];

/** `replaced` is a holding whose instrument is gone, and whose shares these are. */
async function add(asked, shares, replaced) {
  const [{ symbol, instrument, error }] = await get("identify", { symbols: asked });
  if (error) throw new Error(error);
  const fresh = { instrument, symbol, shares, day: replaced?.day ?? today(), stated: replaced?.stated ?? "" };
  const saved = savedHoldings();
  // The reply counts all shares as of one day, after any splits, so that they can be added up.
  const [added, ...held] = (await get("portfolio", { holdings: [fresh, ...saved].map(spell) })).holdings;
  if (!added.symbol) throw new Error(added.note);
  const at = held.findIndex((one) => one.instrument === instrument);
  const edit = (all) => {
    const rest = all.filter((one) => !(replaced && isSame(one, replaced)));
    return at < 0 ? [...rest, fresh] : changed(saved[at], { shares: tidy(held[at].shares + added.shares), day: added.counted_on })(rest);
  };
  if (replaced) editUndoably(`The shares were moved to today's ${symbol}.`, edit);
  else editHoldings(edit);
  if (!replaced && `${typed()}` !== `${[asked, shares]}`) return; // the next one is being typed
  form.reset();
  form.elements.symbol.focus();
}

const waiting = new Set();
let queue = Promise.resolve();
/** Additions take turns, and one that is already waiting is dropped, so a double click adds once. */
function submit(symbol, shares, replaced) {
  const entry = `${[symbol, shares]}`;
  if (waiting.has(entry)) return;
  waiting.add(entry);
  queue = whileBusy(queue.then(() => add(symbol, shares, replaced))).catch((error) => warn(error.message)).finally(() => waiting.delete(entry));
}

for (const [name, value] of Object.entries(COUNT)) form.elements.shares.setAttribute(name, value);
// A held key would press whichever button gets the focus next.
byId("portfolio-view").addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && event.preventDefault());
form.addEventListener("submit", (event) => {
  event.preventDefault();
  submit(...typed());
});
byId("worth-currency").addEventListener("change", ({ target }) => update({ currency: target.value }, { replace: true }));
byId("linked-close").addEventListener("click", () => update({ hold: [], held: [] }));
byId("linked-save").addEventListener("click", () => {
  editUndoably("The link's portfolio was saved as yours.", linkedHoldings);
  update({ hold: [], held: [] }, { replace: true });
});
