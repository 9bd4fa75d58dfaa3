// Tables. A column is {name, label, text?, wraps?, class?, show?(row), tone?(row)}.

import { h } from "./dom.js";
import { count } from "./format.js";

/** `sort` is a column's name, after a minus if descending. Empty cells always come last. */
export function sorted(rows, sort) {
  const name = sort.replace(/^-/, "");
  const sign = name === sort ? 1 : -1;
  return rows.toSorted(({ [name]: a }, { [name]: b }) =>
    a == null || b == null ? (a == null) - (b == null) : sign * ((a > b) - (a < b)));
}

export const textColumn = (name, label, more = {}) => ({ name, label, text: true, ...more });
const classes = (column, ...more) =>
  [column.text && "text", column.wraps && "wraps", column.class, ...more].filter(Boolean).join(" ");

export function headings(columns, { sort, onSort } = {}) {
  return h("tr", {}, columns.map((column) => {
    const { name, label, text } = column;
    const order = sort === name ? "ascending" : sort === `-${name}` ? "descending" : null;
    const ascends = order ? order === "descending" : text;
    const onclick = () => onSort(ascends ? name : `-${name}`);
    return h("th", { scope: "col", class: classes(column), "aria-sort": order, "data-key": name },
      onSort && !column.unsorted ? h("button", { class: "link", onclick }, label) : label);
  }));
}

export function cells(columns, row) {
  return columns.map((column) => {
    const { name, text, show, tone } = column;
    const content = show ? show(row) : text ? row[name] : count(row[name]);
    return h("td", { class: classes(column, tone?.(row)), "data-field": name }, content);
  });
}

/** `key(row)` keeps a row's elements with it when the rows change. */
export function table(columns, rows, { caption, key, ...sorting } = {}) {
  return [
    caption && h("h3", {}, caption),
    h("div", { class: "scroll", tabindex: 0, role: "group", "aria-label": caption ?? "Table" }, h("table", {},
      h("thead", {}, headings(columns, sorting)),
      h("tbody", {}, rows.map((row) => h("tr", { "data-key": key?.(row) }, cells(columns, row)))))),
  ];
}
