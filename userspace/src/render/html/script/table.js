// A table that can be sorted, filtered and lengthened.

import { aside, button, html, present, searchBox, whenSized } from "./dom.js";
import { UNKNOWN, count } from "./words.js";
/** @import { Column } from "./columns.js" */
/** @import { Excerpt, Row } from "./data.js" */
/** @import { Child } from "./dom.js" */

const MORE_ROWS = 50;

/**
 * Sorts rows by a column. Unknown values come last in both directions.
 * @type {(rows: Row[], column: Column, direction: number) => Row[]}
 */
function sorted(rows, { value }, direction) {
  const known = rows.filter((row) => value(row) !== undefined);
  known.sort((a, b) => direction * (Number(value(a) > value(b)) - Number(value(a) < value(b))));
  return known.concat(rows.filter((row) => value(row) === undefined));
}

/** @type {(row: Row, columns: Column[]) => HTMLElement} */
function tableRow(row, columns) {
  const cells = columns.map(({ title, kind, value, show }) =>
    html(
      "td",
      { class: kind, "data-title": title },
      value(row) === undefined ? UNKNOWN : show(row),
    ),
  );
  return html("tr", {}, ...cells);
}

/**
 * Makes a table, or nothing if there are no rows. A column without any known value is left out.
 * @param {Excerpt} excerpt
 * @param {Column[]} wanted
 * @param {string} [kept] This says which rows the excerpt has, if not all.
 * @param {number} [first] The table shows this many rows at first.
 * @returns {Child}
 */
export function table({ total, rows: all }, wanted, kept = "the first", first = 10) {
  if (all.length === 0) return null;
  const columns = wanted.filter(({ value }) => all.some((row) => value(row) !== undefined));
  const searched = columns.filter(({ kind }) => kind === "name" || kind === "word");
  const [body, status] = [html("tbody"), html("span", { role: "status" })];
  let [rows, needle, shown] = [all, "", first];

  function draw() {
    const words = needle.split(/\s+/);
    const found = rows.filter((row) => {
      const texts = searched.flatMap(({ value, alias }) => [value(row), alias?.(row)]);
      const text = texts.join(" ").toLowerCase();
      return words.every((word) => text.includes(word));
    });
    body.replaceChildren(...found.slice(0, shown).map((row) => tableRow(row, columns)));
    status.textContent = `${count(Math.min(shown, found.length))} of ${count(found.length)}`;
    more.disabled = shown >= found.length;
    fit();
  }

  /** A table that is too wide for the window gives each row several lines. */
  function fit() {
    element.classList.remove("stacked");
    element.classList.toggle("stacked", grid.offsetWidth > element.offsetWidth);
  }

  /** @type {(column: Column) => HTMLElement} */
  function heading(column) {
    const cell = html("th", { class: column.kind, scope: "col", title: column.help });
    const sort = () => {
      const order = cell.getAttribute("aria-sort");
      const falls = order ? order === "ascending" : column.kind === "number";
      headings.forEach((other) => other.removeAttribute("aria-sort"));
      cell.setAttribute("aria-sort", falls ? "descending" : "ascending");
      rows = sorted(all, column, falls ? -1 : 1);
      draw();
    };
    cell.append(column.kind === "plot" ? column.title : button(column.title, sort));
    return cell;
  }

  const headings = columns.map(heading);
  const more = button("Show more", () => {
    shown += MORE_ROWS;
    draw();
  });
  const filter = searchBox("Filter", (text) => {
    needle = text;
    draw();
  });
  const grid = html("table", {}, html("thead", {}, html("tr", {}, ...headings)), body);
  const element = html("div", { class: "table" }, grid);
  draw();
  whenSized(element, fit);
  element.append(
    ...present([
      all.length > first && html("div", { class: "tools" }, filter, more, status),
      total > all.length &&
        aside(`This page holds ${count(all.length)} of ${count(total)} rows: ${kept}.`),
    ]),
  );
  return element;
}
