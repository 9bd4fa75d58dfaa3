// The time axis counts bars and not time, so nights and weekends take no room.

import { clock, fields, isoDate, LONGEST_REST_MS } from "./format.js";

const MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ");
const FEWEST_BARS = 5;

export class Axis {
  constructor({ times, step, intraday, zone, from_oldest, to_newest, merged }) {
    Object.assign(this, { times, step, intraday, merged, fromOldest: from_oldest, toNewest: to_newest });
    this.zone = intraday ? zone : "UTC"; // a daily stamp is a date, and is never shifted
    this.last = times.length - 1;
    this.clocks = times.map((time) => fields(time, this.zone));
    this.dates = this.clocks.map(({ year, month, day }) => `${year}-${month}-${day}`);
  }

  label(at) {
    return this.intraday ? clock(this.times[at], this.zone, this.step < 60e3) : isoDate(this.times[at]);
  }

  /** Whether two bars are so near in time that the later one's change may count from the earlier. */
  near(earlier, later) {
    return this.times[later] - this.times[earlier] <= this.step * this.merged + LONGEST_REST_MS;
  }

  /** The first and last bar in a range of the axis, whether loaded or not. */
  static bars([left, right]) {
    return [Math.ceil(left - 1e-6), Math.floor(right + 1e-6)];
  }

  /** The nearest range that is not too narrow and does not run off the data. */
  clamp([left, right]) {
    const short = Math.max(FEWEST_BARS - (right - left), 0) / 2;
    [left, right] = [left - short, right + short];
    const [least, most] = [this.fromOldest ? -0.5 : -Infinity, this.toNewest ? this.last + 0.5 : Infinity];
    const shift = Math.max(least - left, 0) - Math.max(right - most, 0);
    return [Math.max(left + shift, least), Math.min(right + shift, most)];
  }

  /** The start and end to ask for. Beyond what is loaded, bars are taken to go on at the same pace. */
  span(range) {
    const { times, last, step } = this;
    const [first, final] = Axis.bars(range);
    const pace = (times[last] - times[0] + step) / times.length;
    const timeOf = (at) => times[at] ?? (at < 0 ? times[0] + at * pace : times[last] + (at - last) * pace);
    const next = timeOf(final + 1);
    const end = (this.merged > 1 ? next : Math.min(timeOf(final) + step, next)) - 1000;
    const spell = (time) => (this.intraday ? new Date(time).toISOString().replace(/\.\d+/, "") : isoDate(time));
    // Without an end, the chart follows new bars as they arrive.
    return { start: spell(timeOf(first)), end: this.toNewest && final >= last ? "" : spell(end) };
  }

  /** Labels where a year, month, day or hour begins: the largest units first, while there is room. */
  ticks(barsPerLabel) {
    const marks = this.clocks.slice(1).map((now, i) => ({ at: i + 1, ...this.#mark(this.clocks[i], now) }));
    const kept = [];
    marks.sort((a, b) => b.weight - a.weight || a.at - b.at);
    for (const alike of Map.groupBy(marks, ({ weight }) => weight).values()) {
      // A space that fits only one more label stays empty, or the labels would look uneven.
      const edges = [0, ...kept.map(({ at }) => at).sort((a, b) => a - b), this.times.length];
      const roomy = ({ at }) => edges.some((edge, i) => edge <= at && at < edges[i + 1] && edges[i + 1] - edge > 2.3 * barsPerLabel);
      for (const mark of alike.filter(roomy)) {
        if (kept.every(({ at }) => Math.abs(at - mark.at) >= barsPerLabel)) kept.push(mark);
      }
    }
    return { tickvals: kept.map(({ at }) => at), ticktext: kept.map(({ text }) => text) };
  }

  #mark(before, { year, month, day, hour, minute, second }) {
    const name = MONTHS[month - 1];
    const round = (value, ...sizes) => sizes.filter((size) => value % size === 0).length;
    if (year !== before.year) return { weight: 60 + round(year, 5, 10), text: `<b>${year}</b>` };
    if (month !== before.month) {
      return { weight: 50 + round(month - 1, 3, 6), text: this.intraday ? `<b>${name} ${+day}</b>` : name };
    }
    if (day !== before.day) return { weight: 40, text: this.intraday ? `<b>${name} ${+day}</b>` : `${+day}` };
    if (hour !== before.hour) return { weight: 30 + round(hour, 2, 6, 12), text: `${hour}:${minute}` };
    if (minute !== before.minute) return { weight: 20 + round(minute, 5, 15, 30), text: `${hour}:${minute}` };
    return { weight: round(second, 5, 15, 30), text: `${hour}:${minute}:${second}` };
  }
}
