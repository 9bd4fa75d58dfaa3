// Chooses the view, and keeps asking the server whether the store has changed.

import { get, whileBusy } from "./api.js";
import { showChart } from "./chart.js";
import { byId, choices, fill, warn } from "./dom.js";
import { showActivity, showHealth } from "./health.js";
import { showHistory } from "./history.js";
import { toggleTheme } from "./keys.js";
import { showMarket } from "./market.js";
import { showPortfolio } from "./portfolio.js";
import { isActive, showRecorders } from "./recorders.js";
import { MOST_SYMBOLS, refresh, state, store, subscribe, update, VIEWS } from "./state.js";
import { showSummary } from "./summary.js";
import { drawableSymbols } from "./symbols.js";
import { showToolbar } from "./toolbar.js";

const POLL_MS = 1000;
const SOONEST_POLL_MS = 50;
const LATELY_MS = 5000;
const prefersDark = matchMedia("(prefers-color-scheme: dark)");

function showChartView() {
  if (!state.symbols.length) return update({ symbols: [store.first] }, { replace: true });
  showToolbar();
  const symbols = drawableSymbols();
  if (!symbols) return;
  showChart(symbols);
  byId("summary").hidden = byId("history-card").hidden = !symbols.length;
  showSummary(symbols[0]);
  if (symbols.length) showHistory(symbols[0]);
}

function render() {
  document.documentElement.dataset.theme = state.theme || (prefersDark.matches ? "dark" : "light");
  choices(byId("views"), VIEWS, state.view, (view) => update({ view }));
  if (store.version === null) return;
  // A store without prices may still have runs and failures to show.
  const empty = !store.first && !(state.view === "health" && store.exists);
  byId("empty").hidden = !empty;
  for (const view of Object.keys(VIEWS)) byId(`${view}-view`).hidden = empty || view !== state.view;
  if (empty || state.view !== "chart") document.title = `${VIEWS[state.view]} · Tickloft`;
  if (empty) {
    fill(byId("empty-import"), `${store.command} import prices.csv`);
    fill(byId("empty-sync"), `${store.command} sync yahoo AAPL MSFT`);
    if (store.exists) showHealth(); // it also puts the newest failure on the empty page
  } else {
    ({ chart: showChartView, market: showMarket, portfolio: showPortfolio, health: showHealth })[state.view]();
  }
}

let unreachable = false;
let latelyAt = 0;
/** While rows stream in, the server says when it will have newer ones. */
const pause = () => (store.recorders.some(isActive) && !unreachable ? Math.max(1000 * store.again, SOONEST_POLL_MS) : POLL_MS);

async function poll() {
  await checkStore().finally(() => setTimeout(poll, pause()));
}

async function checkStore() {
  if (document.hidden && store.version !== null) return;
  let now;
  try {
    now = await get("activity", { symbols: state.symbols.slice(0, MOST_SYMBOLS) });
  } catch (error) {
    unreachable = true;
    return warn(error.status ? error.message : "The server does not answer. Is tickloft serve still running?");
  }
  if (Date.now() - latelyAt > LATELY_MS) [now.lately, latelyAt] = [now.recorded, Date.now()];
  const signature = ({ version, exists, first, activity, recorded, charted, lately = store.lately }) =>
    [version, exists, first, activity.length, state.view === "market" && recorded, charted, lately].join();
  const changed = unreachable || signature(now) !== signature(store);
  if (unreachable) warn("");
  unreachable = false;
  Object.assign(store, now, (!now.activity.length || !store.first) && { settled: now.version });
  showActivity();
  showRecorders();
  if (changed) refresh();
  else if (store.exists && (state.view === "health" || !store.first)) showHealth();
}

subscribe(render);
prefersDark.addEventListener("change", render);
byId("theme").addEventListener("click", toggleTheme);
byId("busy").addEventListener("click", () => update({ view: "health" }));
render();
whileBusy(poll());
