// Tables, which sort here or on the server. The order is part of the view.

import { fill, h, keepingFocus, patch } from "./dom.js";
import { count } from "./format.js";
import { currentView, remember } from "./view.js";

const PAGE = 100;

/**
 * `key` makes it sortable, and `by` is what `sortedTable` compares. `kind` is a class of base.css.
 * @template Row
 * @typedef {{title: string, kind?: string, key?: string, by?: (row: Row) => number | string, cell: (row: Row) => Child}} Column
 */
/** @typedef {{id: string, key: string, order: string, choose: (key: string, order: string) => void}} Sorting */

/** @template Row @param {Column<Row>} column @param {Sorting | undefined} sorting */
function heading({ title, kind, key }, sorting) {
  if (!key || !sorting) return h("th", { class: kind, scope: "col" }, title);
  const active = key === sorting.key;
  const rising = sorting.order === "asc";
  const next = (active ? !rising : kind !== "number") ? "asc" : "desc";
  return h("th", { class: kind, scope: "col", "aria-sort": active && (rising ? "ascending" : "descending") },
    h("button", { id: `${sorting.id}-${key}`, click: () => sorting.choose(key, next) }, title, active && (rising ? " ↑" : " ↓")));
}

/** @template Row @param {Row[]} rows @param {Column<Row>[]} columns @param {{sorting?: Sorting, marked?: (row: Row) => boolean}} options */
export function table(rows, columns, { sorting, marked } = {}) {
  const line = (/** @type {Row} */ row) =>
    h("tr", { class: marked?.(row) && "marked" }, columns.map(({ kind, cell }) => h("td", { class: kind }, cell(row))));
  return h("div", { class: "scroll" }, h("table", {},
    h("thead", {}, h("tr", {}, columns.map((column) => heading(column, sorting)))), h("tbody", {}, rows.map(line))));
}

/** A sortable column of numbers. @template Row @param {string} title @param {(row: Row) => number | null} value @param {(value: number) => string} format @returns {Column<Row>} */
export function numbers(title, value, format) {
  const cell = (/** @type {Row} */ row) => {
    const number = value(row);
    return typeof number === "number" ? format(number) : "–";
  };
  return { title, kind: "number", key: title.toLowerCase().replaceAll(" ", "-"), by: (row) => value(row) ?? -Infinity, cell };
}

/**
 * A table whose rows can change while it is read. It starts in their own order, and shows them a hundred at a time.
 * @template Row @param {string} id @param {Column<Row>[]} columns @param {(row: Row) => boolean} [marked]
 */
export function changingTable(id, columns, marked) {
  const element = h("div", { id, class: "stack" });
  /** @type {Row[]} */
  let rows = [];
  let limit = PAGE;
  const rebuild = () => keepingFocus(() => fill(element, content()));
  const choose = (/** @type {string} */ key, /** @type {string} */ order) => {
    remember({ [id]: `${key}.${order}` });
    rebuild();
  };
  const more = () => {
    limit += 4 * PAGE;
    rebuild();
  };
  function content() {
    const [key, order] = (currentView().get(id) ?? "").split(".");
    const by = columns.find((column) => column.key === key)?.by;
    const sorted = !by ? rows : rows.toSorted((a, b) => {
      const [x, y] = order === "asc" ? [by(a), by(b)] : [by(b), by(a)];
      return typeof x === "string" ? x.localeCompare(`${y}`, "en", { numeric: true }) : x - Number(y) || 0;
    });
    return [table(sorted.slice(0, limit), columns, { sorting: { id, key, order, choose }, marked }),
      rows.length > limit && h("button", { id: `${id}-more`, click: more }, `Show more of ${count(rows.length)}`)];
  }
  const update = (/** @type {Row[]} */ latest) => {
    rows = latest;
    patch(element, content());
  };
  return { element, update };
}

/** @template Row @param {string} id @param {Row[]} rows @param {Column<Row>[]} columns @param {(row: Row) => boolean} [marked] */
export function sortedTable(id, rows, columns, marked) {
  const { element, update } = changingTable(id, columns, marked);
  update(rows);
  return element;
}
