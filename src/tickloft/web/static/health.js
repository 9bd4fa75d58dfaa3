// What the warehouse is doing, how fresh it is, and what failed.

import { get, loader } from "./api.js";
import { showCoverage } from "./coverage.js";
import { byId, fill, h, link, warn } from "./dom.js";
import { ago, clock, count, counted, DAY_MS, duration, fixed } from "./format.js";
import { openChart, store, update } from "./state.js";
import { table, textColumn as text } from "./table.js";

const STATUS_MS = 5000; // polled, as neither a failed sync nor ageing data makes a new version
const MOST_NAMED = 500;
const OTHERS = "other requests";
const WHOLE_RUN = "The whole run";
let status = null;
let chosen = null; // the count whose names are listed: {dataset, vendor, state}

const when = (name, label) => text(name, label, { show: (row) => clock(new Date(row[name])) });
const prose = (name, label) => text(name, label, { wraps: true });
/** A job knows how much of its input it has read, but not how long storing the rest will take. */
const shareRead = ({ done, total }) => (total && done < total ? done / total : null);
const phase = (job) =>
  shareRead(job) == null ? "Storing" : `${job.label.startsWith("sync") ? "Fetching" : "Reading"} ${Math.floor(100 * shareRead(job))}%`;

export function showActivity() {
  const [first] = store.activity;
  fill(byId("busy"), first && phase(first)).hidden = !first;
  fill(byId("activity"),
    store.activity.map((job) => {
      const [share, seconds] = [shareRead(job), job.seen - job.started];
      const left = share > 0.02 && `about ${duration((seconds * (1 - share)) / share)} more to read`;
      const facts = [phase(job), counted(job.rows, "row"), duration(seconds), left].filter(Boolean);
      return h("div", { class: "job" },
        h("div", { class: "row" }, h("b", {}, job.label), h("span", { class: "muted push" }, facts.join(" · "))),
        h("progress", { value: share, "aria-label": job.label }));
    }),
    !first && h("p", { class: "muted" }, "No import or sync is running."));
}

/** What failed and has not been put right since, including symbols that never reached the store. */
const lastFailures = ({ failures }) => failures.filter(({ stands }) => stands);

function showFailures() {
  const failed = lastFailures(status);
  const named = (row) => row.name ?? WHOLE_RUN;
  const key = (row) => `${row.started ?? row.time} ${row.name}`;
  const syncs = [when("started", "Started"), text("job", "Job"), text("name", "What", { show: named }), prose("reason", "Reason")];
  const imports = [when("time", "Time"), prose("source", "Import"), text("name", "What", { wraps: true, show: named }), prose("reason", "Reason")];
  fill(byId("failed-syncs"), failed.length > 0 &&
    table(syncs, failed.slice(0, MOST_NAMED), { caption: `Failed in the last sync of each job: ${count(failed.length)}`, key }));
  fill(byId("failed-imports"), status.failed_imports.length > 0 &&
    table(imports, status.failed_imports.slice(0, MOST_NAMED), { caption: "Failed imports", key }));
  const [newest] = [...failed, ...status.failed_imports].sort((a, b) => Date.parse(b.started ?? b.time) - Date.parse(a.started ?? a.time));
  byId("failures").hidden = byId("empty-failure").hidden = !newest;
  if (newest) {
    fill(byId("empty-failure"), `${newest.job ? `The sync ${newest.job}` : newest.source} failed: ${newest.reason}`,
      link("See Health", () => update({ view: "health" })));
  }
}

/** The synced series and their counts, plus failures of no series, such as a mistyped symbol. */
function withOtherFailures({ freshness, series }) {
  const marked = new Set(series.filter(({ state }) => state !== "behind").map(({ symbol }) => symbol));
  const others = lastFailures(status).filter(({ vendor, name }) => vendor && !marked.has(name))
    .map(({ vendor, name, reason }) => ({ dataset: OTHERS, vendor, state: "failed", symbol: name ?? WHOLE_RUN, detail: reason }));
  const counts = [...Map.groupBy(others, ({ vendor }) => vendor)].map(([vendor, own]) => ({ dataset: OTHERS, vendor, failed: own.length }));
  return { freshness: [...freshness, ...counts], series: [...series, ...others] };
}

function showFreshness() {
  const { freshness, series } = withOtherFailures(status);
  const tally = (name, label, state = name) => ({
    name, label, tone: (row) => (row[name] ? "down" : "muted"),
    show: ({ [name]: amount, dataset, vendor }) =>
      amount ? link(count(amount), () => ((chosen = { dataset, vendor, state }), showFreshness())) : count(amount),
  });
  fill(byId("freshness"), freshness.length > 0 && table([
    text("dataset", "Data set"), text("vendor", "Vendor", { show: ({ vendor }) => vendor ?? "imported" }), text("through", "Through"), { name: "current", label: "Current" },
    tally("behind", "Behind"), tally("failed", "Failed"), tally("outside_the_plan", "Outside the plan", "outside the plan"),
  ], freshness, { caption: "Series" }));
  const names = chosen ? series.filter((row) => Object.keys(chosen).every((name) => row[name] === chosen[name])) : [];
  const some = names.length > MOST_NAMED ? `, the first ${MOST_NAMED} (tickloft status lists all)` : "";
  fill(byId("ailing"), names.length > 0 && table([
    text("symbol", "Symbol", { show: ({ symbol, through }) => (symbol && through ? link(symbol, () => openChart(symbol)) : symbol) }),
    text("through", "Through"), { name: "behind", label: "Sessions behind" }, prose("detail", "Reason"),
  ], names.slice(0, MOST_NAMED), { caption: `${chosen.dataset}${chosen.vendor ? ` of ${chosen.vendor}` : ""}: ${chosen.state}${some}`, key: ({ symbol }) => symbol }));
}

function showStatus([reply, writes]) {
  const { tables, runs } = (status = reply);
  showFailures();
  showFreshness();
  fill(byId("tables"), tables.length ? table([
    text("table", "Table"), text("first", "From"), text("last", "To"),
    text("age", "Newest row", { show: ({ last }) => (Date.now() - new Date(last) < 2 * DAY_MS ? "today or yesterday" : ago(last)) }),
    { name: "series", label: "Series" }, { name: "rows", label: "Rows" },
    { name: "bytes", label: "Size", show: ({ bytes }) => `${fixed(bytes / 1e6, 1)} MB` },
  ], tables) : h("p", { class: "muted" }, "No prices are stored."));
  fill(byId("runs"), runs.length > 0 && table([
    when("started", "Started"), text("job", "Job"), text("result", "Result", { tone: ({ result }) => (result === "ok" ? "up" : "down") }),
    { name: "failed", label: "Failed" }, { name: "seconds", label: "Seconds" }, { name: "requests", label: "Requests" },
    { name: "rows", label: "Rows" }, prose("detail", "Detail"),
  ], runs, { caption: "Syncs", key: ({ started, job }) => `${started} ${job}` }));
  fill(byId("writes"), writes.length > 0 && table([
    when("time", "Time"), { name: "version", label: "Version" }, prose("source", "Source"), prose("changes", "Rows added"),
  ], writes, { caption: "Writes", key: ({ version }) => version }));
}

const loadStatus = loader(
  (signal) => Promise.all([get("status", {}, signal), get("log", { limit: 10 }, signal)]),
  showStatus,
  (error) => warn(error.message),
);

export function showHealth() {
  loadStatus([store.version, store.activity.length, Math.floor(Date.now() / STATUS_MS)]);
  byId("coverage-card").hidden = !store.first;
  if (store.first) showCoverage();
}
