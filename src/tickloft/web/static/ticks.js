// Round values for the labels of a price axis.

const LABELS = 7;
const tidy = (value) => +value.toPrecision(12);

function evenTicks(low, high) {
  const gap = (high - low) / LABELS;
  const power = 10 ** Math.floor(Math.log10(gap));
  const step = power * [1, 2, 5, 10].find((size) => size * power >= gap * 0.7);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => tidy((first + i) * step));
}

/** As many steps in each power of ten as there is room for. */
function logTicks(low, high) {
  const decades = Math.log10(high / low);
  const steps = decades > 8 ? [1] : decades > 4 ? [1, 3] : decades > 1.5 ? [1, 2, 5] : [1, 1.5, 2, 3, 4, 5, 7];
  const first = Math.floor(Math.log10(low));
  const powers = Array.from({ length: Math.ceil(decades) + 2 }, (_, i) => 10 ** (first + i));
  return powers.flatMap((power) => steps.map((step) => tidy(step * power))).filter((value) => value > low && value < high);
}

/** The values to label between `low` and `high`, less `origin`. */
export function roundTicks(low, high, log, origin) {
  if (log && high / low >= 3) return logTicks(low, high).map((value) => tidy(value - origin));
  return evenTicks(low - origin, high - origin);
}
