// Talking to the server.

import { store } from "./state.js";

export function address(verb, parameters = {}) {
  const pairs = Object.entries(parameters).flatMap(([name, value]) =>
    [value].flat().filter((one) => one != null && one !== "").map((one) => [name, one]));
  return `api/${verb}?${new URLSearchParams(pairs)}`;
}

/** Advice names Python's options and verbs. Here an option is a plain word, and a verb a command. */
const inPageWords = (advice) => advice
  .replace(/`(\w+)=`/g, (_, option) => option.replaceAll("_", " "))
  .replace(/`(write_\w+|fix)`/g, (_, verb) => `\`tickloft ${verb.replace("_", "-")}\``);

function reworded(name, value) {
  if (name === "faults" && value?.constructor === Object) return Object.fromEntries(Object.entries(value).map(([symbol, fault]) => [symbol, inPageWords(fault)]));
  // A failed import or sync is run again from the command line.
  if (name === "reason" && typeof value === "string") return value.replace(/`(\w+)=`/g, (_, option) => `\`--${option.replaceAll("_", "-")}\``);
  if (name === "notes" && Array.isArray(value)) return value.map(inPageWords);
  return ["error", "message", "note"].includes(name) && typeof value === "string" ? inPageWords(value) : value;
}

const parsed = (text) => JSON.parse(text, text.includes("`") ? reworded : undefined);

export async function get(verb, parameters, signal) {
  const reply = await fetch(address(verb, parameters), { signal, headers: { "X-Requested-With": "dashboard" } });
  const body = reply.text().then(parsed);
  if (reply.ok) return body;
  const { error, message, choices } = await body.catch(() => ({}));
  const failure = new Error(message ?? error ?? `The server answered ${reply.status}.`);
  throw Object.assign(failure, { status: reply.status, choices: choices ?? [] });
}

let waiting = 0;
/** Mark the page as busy until this work, and any that it starts, has ended. */
export async function whileBusy(work) {
  const mark = (step) => document.querySelector("main").setAttribute("aria-busy", (waiting += step) > 0);
  mark(1);
  await work.finally(() => mark(-1));
}

/**
 * `get`, for the views that draw with Plotly, which takes most of a second to start. The request
 * runs meanwhile, unless rows stream in: its reply would be that old by the time it is drawn.
 */
export async function getForPlotly(...request) {
  const started = import("../plotly/plotly.min.js");
  if (store.recorded) await started;
  return (await Promise.all([get(...request), started]))[0];
}

/**
 * A function that loads and shows something, of which only the newest call counts.
 * A call with the same arguments as the last is dropped, so callers pass the store's version too.
 * It comes last. A change of it alone waits for the running load, or a quick stream would starve it.
 */
export function loader(load, show, fail) {
  let running, lastKey, lastAsked, queued;
  return request;

  function request(...key) {
    queued = null;
    if (JSON.stringify(key) === lastKey) return;
    const asked = JSON.stringify(key.slice(0, -1));
    if (running && asked === lastAsked) return void (queued = key);
    // A screen reader holds back what is busy, and live rows never stop coming.
    const onlyMoves = asked === lastAsked && store.recorded > 0;
    [lastKey, lastAsked] = [JSON.stringify(key), asked];
    return onlyMoves ? run(key) : whileBusy(run(key));
  }

  async function run(key) {
    running?.abort();
    const { signal } = (running = new AbortController());
    let finish;
    try {
      const result = await load(signal, ...key);
      finish = () => show(result, ...key);
    } catch (error) {
      // The server was not reached or was busy, so asking again may work.
      if (!signal.aborted && (error.status ?? 503) === 503) lastKey = null;
      finish = () => fail(error);
    }
    if (signal.aborted) return;
    running = null;
    const [next, shown] = [queued, finish()];
    if (next && next === queued) request(...next);
    await shown;
  }
}
