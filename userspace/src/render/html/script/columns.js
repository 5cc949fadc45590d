// The kinds of column that tables are made of.

import { totals } from "./data.js";
import { along, html, styled } from "./dom.js";
import { baseName, brief, duration, percent, place } from "./words.js";
/** @import { Row } from "./data.js" */
/** @import { Child } from "./dom.js" */
/** @import { Unit } from "./words.js" */

/**
 * @typedef {object} Column
 * @property {string} title
 * @property {"number" | "word" | "name" | "plot"} kind A name may be cut; a plot is not sorted.
 * @property {(row: Row) => any} value Rows are sorted by this. It is `undefined` if unknown.
 * @property {(row: Row) => Child} show It is called only if the value is known.
 * @property {string} [help]
 * @property {(row: Row) => string} [alias] The filter finds a row by this too.
 */

/** @type {(title: string, key: string, unit: Unit, sign?: (row: Row) => string) => Column} */
export const figure = (title, key, unit, sign = () => "") => ({
  title,
  kind: "number",
  value: (row) => row[key],
  show: (row) => sign(row) + unit(row[key]),
});

/** @type {(title: string, key: string) => Column} */
export const word = (title, key) => ({
  title,
  kind: "word",
  value: (row) => row[key],
  show: (row) => String(row[key]),
});

/** @type {(title: string, value: Column["value"], whole?: Column["value"]) => Column} */
export const named = (title, value, whole = value) => ({
  title,
  kind: "name",
  value,
  show: (row) => html("span", { title: whole(row) }, value(row)),
});

/**
 * Returns the same column of functions, with their names shortened.
 * @type {(letters: number, column: Column) => Column}
 */
export const briefly = (letters, column) => ({
  ...column,
  show: (row) => html("span", { title: column.value(row) }, brief(column.value(row), letters)),
});

/**
 * Makes a column that shows a percentage with a bar.
 * @type {(title: string, key: string, tone?: string, sign?: (row: Row) => string) => Column}
 */
export const share = (title, key, tone = "cool", sign = () => "") => ({
  ...figure(title, key, percent),
  show: (row) => {
    const bar = styled(html("i"), { width: along(Math.min(row[key] / 100, 1)) });
    const track = html("span", { class: `bar ${tone}` }, bar);
    return html("span", { class: "share" }, sign(row) + percent(row[key]), track);
  },
});

/** @type {(help: string, column: Column) => Column} */
export const explained = (help, column) => ({ ...column, help });

/** This column has no values if there is only one world, so that tables leave it out. */
export const WORLD = {
  ...word("World", "world"),
  value: (/** @type {Row} */ row) => (totals.worlds > 1 ? row.world : undefined),
};

export const FUNCTION = briefly(
  56,
  named("Function", (row) => row.function ?? `[${baseName(row.module ?? "unknown")}]`),
);

/** A function's or a line's own share of the CPU time, and that with its callees. */
export const CPU_SHARES = [
  explained("In its own code", share("Self, of CPU time", "self_percent")),
  figure("Self time", "self_ns", duration),
  explained("With all that it calls", share("Total, of CPU time", "total_percent")),
];

/** @type {Column} */
export const CALL = { ...word("Call", "op"), alias: (row) => `PMPI_${row.op}` };

export const SOURCE = named("Source", place, (row) => row.file ?? row.module);

/**
 * Makes a column that shows the file and line from the columns whose names start with `prefix`.
 * @type {(title: string, prefix: string) => Column}
 */
export const otherPlace = (title, prefix) =>
  named(
    title,
    (row) =>
      place({ file: row[`${prefix}file`], line: row[`${prefix}line`] }) ?? row[`${prefix}function`],
  );
