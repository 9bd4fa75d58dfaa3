// Talking to the server.

export function address(verb, parameters = {}) {
  const pairs = Object.entries(parameters).flatMap(([name, value]) =>
    [value].flat().filter((one) => one != null && one !== "").map((one) => [name, one]));
  return `api/${verb}?${new URLSearchParams(pairs)}`;
}

export async function get(verb, parameters, signal) {
  const reply = await fetch(address(verb, parameters), { signal });
  if (reply.ok) return reply.json();
  const { error } = await reply.json().catch(() => ({}));
  throw Object.assign(new Error(error ?? `The server answered ${reply.status}.`), { status: reply.status });
}

let waiting = 0;
/** Mark the page as busy until this work, and any that it starts, has ended. */
export async function whileBusy(work) {
  const mark = (step) => document.querySelector("main").setAttribute("aria-busy", (waiting += step) > 0);
  mark(1);
  await work.finally(() => mark(-1));
}

/** Plotly takes a while to start, so only the views that draw with it wait for it. */
export const withPlotly = async (reply) => (await Promise.all([reply, import("../plotly/plotly.min.js")]))[0];

/**
 * A function that loads and shows something, of which only the newest call counts.
 * A call with the same arguments as the last is dropped, so callers pass the store's version too.
 */
export function loader(load, show, fail) {
  let running, lastKey;
  return (...key) => JSON.stringify(key) === lastKey || whileBusy(run(key));

  async function run(key) {
    lastKey = JSON.stringify(key);
    running?.abort();
    const { signal } = (running = new AbortController());
    let result;
    try {
      result = await load(signal, ...key);
    } catch (error) {
      if (signal.aborted) return;
      if (!error.status) lastKey = null; // the server was not reached, so asking again may work
      return fail(error);
    }
    if (!signal.aborted) await show(result, ...key);
  }
}
