// A grid of shaded cells, which the pointer or the arrow keys read out.

import { along, html, styled, svg } from "./dom.js";

/**
 * @typedef {object} Axis
 * @property {string} title
 * @property {number} count
 * @property {(index: number) => string} tick
 * @property {boolean} [edges] The ticks name where cells start.
 */

/**
 * @typedef {object} Patch
 * @property {number} row
 * @property {number} column
 * @property {number} level The shade goes from 0 to 1.
 * @property {string} tone
 * @property {() => string} detail
 * @property {[from: number, width: number]} [part] The patch fills only this part of its cell.
 * @property {string} [text] This is written in the cell, if the grid is small.
 */

/**
 * @typedef {object} Heat
 * @property {Axis} rows
 * @property {Axis} columns
 * @property {Patch[]} patches
 * @property {(row: number, column: number) => string} name
 * @property {(row: number) => string} empty This says what a cell without a patch means.
 * @property {Node[]} legend
 * @property {boolean} [square]
 */

const SHADES = 32;
const MAX_WRITTEN = 6;

/** @type {Record<string, number[] | undefined>} */
const MOVES = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

/** @type {(low: string, tone: string, high: string) => HTMLElement} */
export const ramp = (low, tone, high) =>
  html("span", { class: `ramp ${tone}` }, low, html("i"), high);

/**
 * Draws the cells with one SVG path for each shade, however many cells there are.
 * @type {(heat: Heat) => SVGElement}
 */
function paint({ rows, columns, patches }) {
  /** @type {Map<string, string>} */
  const outlines = new Map();
  for (const { row, column, level, tone, part: [from, width] = [0, 1] } of patches) {
    for (const key of [`ground ${SHADES}`, `${tone} ${Math.round(Math.min(level, 1) * SHADES)}`]) {
      outlines.set(key, `${outlines.get(key) ?? ""}M${column + from} ${row}h${width}v1h${-width}z`);
    }
  }
  const paths = [...outlines].map(([key, d]) => {
    const [tone, shade] = key.split(" ");
    return svg("path", { d, class: tone, "fill-opacity": Number(shade) / SHADES });
  });
  /** @type {(axis: Axis, line: (at: number) => string) => string} */
  const rules = ({ count }, line) =>
    count > SHADES ? "" : Array.from({ length: count - 1 }, (_, at) => line(at + 1)).join("");
  const d =
    rules(rows, (y) => `M0 ${y}H${columns.count}`) + rules(columns, (x) => `M${x} 0V${rows.count}`);
  const viewBox = `0 0 ${columns.count} ${rows.count}`;
  return svg(
    "svg",
    { viewBox, preserveAspectRatio: "none" },
    ...paths,
    svg("path", { d, class: "rules" }),
  );
}

/** @type {(axis: Axis, side: "top" | "left", most: number) => HTMLElement} */
function ticks({ count, tick, edges }, side, most) {
  const steps = edges ? [1, 2, 5, 10, 20, 25, 50] : [1, 2, 4, 8, 16, 32];
  const step = steps.find((step) => count / step <= most) ?? count;
  const labels = Array.from({ length: Math.ceil(count / step) }, (_, number) => {
    const at = (number * step + (edges ? 0 : 0.5)) / count;
    return styled(html("span", {}, tick(number * step)), { [side]: along(at) });
  });
  return html("div", { class: `ticks by-${side}` }, ...labels);
}

/** @type {(heat: Heat) => HTMLElement} */
export function heatmap(heat) {
  const { rows, columns, patches } = heat;
  /** @type {(element: HTMLElement, row: number, column: number) => HTMLElement} */
  const over = (element, row, column) =>
    styled(element, {
      top: along(row / rows.count),
      left: along(column / columns.count),
      height: along(1 / rows.count),
      width: along(1 / columns.count),
    });
  const written = Math.max(rows.count, columns.count) <= MAX_WRITTEN ? patches : [];
  const texts = written.map(({ row, column, text }) => over(html("span", {}, text), row, column));
  const cursor = html("span", { class: "cursor" });
  const label = `${rows.title} by ${columns.title}. The arrow keys read the cells.`;
  const attributes = { class: "cells", tabindex: 0, role: "application", "aria-label": label };
  const cells = html("div", attributes, paint(heat), ...texts, cursor);
  const readout = html(
    "span",
    { class: "readout", role: "status" },
    "Point at a cell for its figures.",
  );

  let at = [0, 0];
  /** @type {(row: number, column: number) => void} */
  function read(row, column) {
    row = Math.max(0, Math.min(Math.floor(row), rows.count - 1));
    column = Math.max(0, Math.min(Math.floor(column), columns.count - 1));
    at = [row, column];
    over(cursor, row, column);
    const patch = patches.find((patch) => patch.row === row && patch.column === column);
    readout.textContent = `${heat.name(row, column)}: ${patch?.detail() ?? heat.empty(row)}`;
  }
  cells.addEventListener("focus", () => read(at[0], at[1]));
  cells.addEventListener("pointermove", ({ clientX, clientY }) => {
    const { top, left, height, width } = cells.getBoundingClientRect();
    read(((clientY - top) / height) * rows.count, ((clientX - left) / width) * columns.count);
  });
  cells.addEventListener("keydown", (event) => {
    const move = MOVES[event.key];
    if (!move) return;
    event.preventDefault();
    read(at[0] + move[0], at[1] + move[1]);
  });

  if (heat.square) {
    styled(cells, {
      aspectRatio: "1",
      maxWidth: `${Math.min(Math.max(columns.count * 72, 190), 384)}px`,
    });
  } else {
    styled(cells, { height: `${Math.min(rows.count * 26, 384)}px` });
  }
  cells.append(
    ticks(rows, "top", 12),
    ticks(columns, "left", heat.square && columns.count <= 16 ? 16 : 6),
  );
  cells.append(
    html("b", { class: "title-top" }, rows.title),
    html("b", { class: "title-left" }, columns.title),
  );
  return html(
    "div",
    { class: "heatmap" },
    cells,
    html("div", { class: "legend" }, ...heat.legend, readout),
  );
}

/**
 * Draws a matrix of CPU nodes and memory nodes, from rows that name one of each.
 * @param {import("./data.js").Row[]} pairs
 * @param {(pair: import("./data.js").Row) => Omit<Patch, "row" | "column">} look
 * @param {Pick<Heat, "empty" | "legend">} rest
 */
export function nodeMatrix(pairs, look, rest) {
  const nodes = [...new Set(pairs.flatMap((pair) => [pair.cpu_node, pair.memory_node]))];
  nodes.sort((a, b) => a - b);
  /** @type {(title: string) => Axis} */
  const axis = (title) => ({ title, count: nodes.length, tick: (index) => String(nodes[index]) });
  return heatmap({
    ...rest,
    square: true,
    rows: axis("CPU's node"),
    columns: axis("Memory's node"),
    name: (row, column) => `From node ${nodes[row]} to memory on node ${nodes[column]}`,
    patches: pairs.map((pair) => ({
      row: nodes.indexOf(pair.cpu_node),
      column: nodes.indexOf(pair.memory_node),
      ...look(pair),
    })),
  });
}
