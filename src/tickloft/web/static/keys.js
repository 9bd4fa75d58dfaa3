// Keyboard shortcuts, and the dialog that lists them.

import { pan, zoom } from "./chart.js";
import { byId, fill, h } from "./dom.js";
import { startSearch } from "./search.js";
import { state, update, VIEWS } from "./state.js";
import { chooseRange, chosenStyle, RANGES, STUDIES, STYLES, toggleFeatures, toggleLog, togglePercent } from "./toolbar.js";

const after = (values, value) => values[(values.indexOf(value) + 1) % values.length];
export const toggleTheme = () =>
  update({ theme: after(["light", "dark"], document.documentElement.dataset.theme) }, { replace: true });

// Keys, what they do, and the action. An action wrapped in `onChart` works only in the chart view.
const onChart = (action) => (key) => state.view === "chart" && action(key);
const SHORTCUTS = [
  [["/"], "Search", () => startSearch()],
  [["a"], "Add a symbol to compare", () => startSearch(true)],
  [[..."12345678"], "Range, from a day to all", onChart((key) => chooseRange(Object.keys(RANGES)[key - 1]))],
  [["+", "=", "-"], "Zoom in or out", onChart((key) => zoom(key === "-" ? 2 : 0.5))],
  [[",", "."], "Pan back or forward", onChart((key) => pan(key === "," ? -0.4 : 0.4))],
  [["←", "→"], "Step through the bars, with the chart in focus"],
  [["c"], "Line, area or candles", onChart(() => update({ style: after(Object.keys(STYLES), chosenStyle()) }))],
  [["p"], "Percent or price", onChart(togglePercent)],
  [["l"], "Log scale", onChart(toggleLog)],
  [["b"], "Bollinger bands", onChart(() => toggleFeatures(Object.values(STUDIES)[0]))],
  [["v"], "Next view", () => update({ view: after(Object.keys(VIEWS), state.view) })],
  [["t"], "Light or dark", toggleTheme],
  [["?"], "This list", () => byId("keys").showModal()],
];

fill(byId("keys").querySelector("dl"), SHORTCUTS.map(([keys, meaning]) => [
  h("dt", {}, (keys.length > 3 ? [`${keys[0]}–${keys.at(-1)}`] : keys).map((key) => [h("kbd", {}, key), " "])),
  h("dd", {}, meaning),
]));
byId("help").addEventListener("click", () => byId("keys").showModal());

addEventListener("keydown", (event) => {
  const typing = event.target.closest("input:not([type=checkbox]), select, dialog");
  const action = SHORTCUTS.find(([keys]) => keys.includes(event.key))?.[2];
  if (!action || typing || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action(event.key);
});
