// All that the page knows: what the address asks for, what the browser has saved, and what the
// server last said of the store. Each change redraws through `subscribe`.

export const MOST_SYMBOLS = 6;
export const MOST_FEATURES = 12;
export const VIEWS = { chart: "Chart", market: "Market", portfolio: "Portfolio", health: "Health" };
/** The parts of the address that say which range of time a chart shows. */
export const NO_STRETCH = { range: "", start: "", end: "", count: "", prefer: "" };

const DEFAULTS = {
  view: "chart", theme: "",
  symbols: [], style: "", ...NO_STRETCH, interval: "auto", adjust: "all", hours: "", scale: "", log: "",
  features: [], sort: "-time",
  market: "", tag: "", sector: "", index: "", text: "", where: [], columns: [], order: "-traded",
  currency: "", period: "1y", hold: [], held: [],
};
const ALLOWED = {
  view: Object.keys(VIEWS), style: ["line", "area", "candles"], adjust: ["all", "splits", "none", "difference"],
  hours: ["regular", "all"], scale: ["price", "percent"], theme: ["light", "dark"],
};
// Settings that the browser saves, and uses when the address does not give them.
const REMEMBERED = ["theme", "currency"];
// A portfolio in a link. It is in the address only in the portfolio view, so chart links do not leak it.
const LINKED = ["hold", "held"];

export const state = {};
/**
 * `settled` is the version as of the last moment when nothing was being written. Recorders add rows
 * without a version: `recorded` counts them, `charted` counts those of the chart's symbols, and
 * `lately` follows `recorded` every few seconds, for what is dear to load.
 */
export const store = {
  version: null, settled: null, recorded: 0, charted: 0, lately: 0, again: 0,
  exists: false, first: null, activity: [], recorders: [], command: "",
};
const listeners = [];

export const subscribe = (listener) => listeners.push(listener);
export const refresh = () => listeners.forEach((listener) => listener());

function recall(name) {
  try {
    return JSON.parse(localStorage.getItem(name));
  } catch {
    return null; // another program on this port may have left anything there
  }
}

/** Steps of one `gesture` that follow each other, such as zooms, are one step for Back. */
export function update(changes, { replace = false, gesture = null } = {}) {
  Object.assign(state, changes);
  for (const name of REMEMBERED.filter((name) => name in changes)) {
    localStorage.setItem(name, JSON.stringify(state[name]));
  }
  const pairs = Object.keys(DEFAULTS).flatMap((name) =>
    state[name] === DEFAULTS[name] ? [] : [state[name]].flat().map((value) => [name, value]));
  const shown = pairs.filter(([name]) => !LINKED.includes(name) || state.view === "portfolio");
  const query = `?${new URLSearchParams(shown)}`;
  const continues = replace || (gesture && gesture === history.state);
  if (query !== location.search) history[continues ? "replaceState" : "pushState"](gesture, "", query);
  refresh();
}

export const openChart = (symbol, more = {}) => update({ view: "chart", symbols: [symbol], ...more });

/** Those choices of a refusal that are settings of the page. */
export const settable = (choices = []) => choices.filter(({ options }) => Object.keys(options).every((name) => name in DEFAULTS));

function readAddress() {
  const query = new URLSearchParams(location.search);
  for (const [name, usual] of Object.entries(DEFAULTS)) {
    const given = Array.isArray(usual) ? [...new Set(query.getAll(name))] : query.get(name);
    const valid = query.has(name) && (ALLOWED[name]?.includes(given) ?? true);
    state[name] = valid ? given : ((REMEMBERED.includes(name) ? recall(name) : null) ?? usual);
  }
}

// A holding is {instrument, symbol, shares, day, stated}. `instrument` is the name that no other
// company is ever given; `symbol` is the ticker when it was added; `day` is when the shares were
// counted, so that later splits multiply them; `stated` is a currency that the store lacks.

/** As text, a holding is `shares@day:stated:name`. The name is an instrument in `held`, and a ticker in `hold`. */
export const spellHolding = ({ shares, day, stated, instrument }) => `${shares}${day ? `@${day}` : ""}:${stated}:${instrument}`;

/** Links of release 0.2 have a few closes after an underscore, which are passed over. */
function parseHoldings(texts, keyed) {
  return texts.flatMap((text) => {
    const [, shares, day, stated, symbol] = text.match(/^([^:@_]+)(?:@([\d-]+))?(?:_[\w.+-]+)?:([A-Za-z]{0,5}):(.+)$/s) ?? [];
    return Math.abs(shares) < 1e21 ? [{ instrument: keyed ? symbol : null, symbol, shares: +shares, day, stated }] : [];
  });
}

export const linkedHoldings = () => [...parseHoldings(state.held, true), ...parseHoldings(state.hold, false)];
/** Release 0.1 saved tickers, under `hold`. */
export const savedHoldings = () => recall("holdings") ?? parseHoldings(recall("hold") ?? [], false);

/** The only way to change the saved portfolio. It starts from what any tab saved last. */
export function editHoldings(edit) {
  localStorage.setItem("holdings", JSON.stringify(edit(savedHoldings())));
  refresh();
}

readAddress();
addEventListener("storage", refresh);
addEventListener("popstate", () => {
  readAddress();
  refresh();
  // Back may hide the element that had the focus, and the keyboard would start from the top.
  const stranded = document.activeElement === document.body || !document.activeElement.checkVisibility();
  if (stranded) document.querySelector(`#${state.view}-view [data-start]`)?.focus({ preventScroll: true });
});
