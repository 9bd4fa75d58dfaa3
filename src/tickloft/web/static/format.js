// Numbers and times as text.

export const NONE = "–";
export const DAY_MS = 864e5;
/** Bars that lie further apart than this have a hole between them, and not a holiday. */
export const LONGEST_REST_MS = 10 * DAY_MS;
const formats = new Map();

function cached(Kind, options) {
  const key = JSON.stringify(options);
  if (!formats.has(key)) formats.set(key, new Kind("en-US", options));
  return formats.get(key);
}

const number = (value, options) =>
  value == null ? NONE : cached(Intl.NumberFormat, options).format(value).replace("-", "−");

/** True of a stored price, which has few digits, and seldom of an adjusted one. */
const hasFewDigits = (value) => value == null || +value.toPrecision(12) === +value.toPrecision(15);

/** The decimals that a number has, once it is rounded to so many digits. */
export function placesOf(value, digits = 12) {
  const [mantissa, exponent] = (+value.toPrecision(digits)).toExponential().split("e");
  return Math.min(Math.max((mantissa.split(".")[1]?.length ?? 0) - exponent, 0), 20);
}

/** Decimals that show every digit of stored prices, and six digits of computed ones. */
export function decimalsFor(...prices) {
  const known = prices.filter((price) => price != null);
  return Math.max(2, ...known.map((price) => placesOf(price, hasFewDigits(price) ? 12 : 6)));
}

export const fixed = (value, places = 2, signDisplay = "negative") =>
  number(value, { minimumFractionDigits: places, maximumFractionDigits: places, signDisplay });
export const signed = (value, places) => fixed(value, places, "exceptZero");
export const percent = (value) => (value == null ? NONE : `${signed(value, 2)}%`);
export const count = (value) =>
  number(value, { maximumFractionDigits: hasFewDigits(value) ? 8 : Math.abs(value) < 1000 ? 4 : 0 });
export const compact = (value) => number(value, { notation: "compact", maximumSignificantDigits: 3 });
export const exact = (value) => fixed(value, decimalsFor(value));
export const counted = (amount, noun) => `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;
export const splitRatio = (amount) => (amount >= 1 ? `${count(amount)}-for-1` : `1-for-${count(+(1 / amount).toPrecision(6))}`);
export const tone = (change) => (change > 0 ? "up" : change < 0 ? "down" : "");

/** The calendar fields of an instant in a zone. */
export function fields(time, timeZone) {
  const two = "2-digit";
  const options = { timeZone, hourCycle: "h23", year: "numeric", month: two, day: two, hour: two, minute: two, second: two };
  const parts = cached(Intl.DateTimeFormat, options).formatToParts(time);
  return Object.fromEntries(parts.map(({ type, value }) => [type, value]));
}

export const isoDate = (time) => new Date(time).toISOString().slice(0, 10);

export function clock(time, zone, seconds = false) {
  const at = fields(time, zone);
  return `${at.year}-${at.month}-${at.day} ${at.hour}:${at.minute}${seconds ? `:${at.second}` : ""}`;
}

export const today = () => clock(Date.now()).slice(0, 10);

export function duration(seconds) {
  const [size, unit] = [[86400, "days"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${count(Math.round(seconds / size))} ${unit}`;
}

export const ago = (time) => `${duration(Math.max(Date.now() - new Date(time), 0) / 1000)} ago`;
