// The results of `sonde cache`.

import { figure, word } from "./columns.js";
import { tables } from "./data.js";
import { abreast, html, panel, section, svg, swatch, views } from "./dom.js";
import { nodeMatrix, ramp } from "./heatmap.js";
import { table } from "./table.js";
import { bytes, latency } from "./words.js";
/** @import { Row } from "./data.js" */

const WIDTH = Math.max(520, Math.min(innerWidth - 64, 1232));
const PLOT = { width: WIDTH, height: 400, left: 60, right: WIDTH - 16, top: 28, bottom: 370 };

/** @type {(point: Row) => string} */
const walkName = ({ pages_per_block: pages, stride }) =>
  `${pages ? `random in ${pages} pages` : "sequential"}, stride ${stride} B`;

/**
 * Returns a logarithmic scale that holds `values` between two coordinates.
 * @type {(values: number[], from: number, to: number) => {at: (value: number) => number, holds: (value: number) => boolean}}
 */
function logScale(values, from, to) {
  const low = values.reduce((a, b) => Math.min(a, b)) / 1.25;
  const high = values.reduce((a, b) => Math.max(a, b)) * 1.25;
  return {
    at: (value) => from + ((to - from) * Math.log(value / low)) / Math.log(high / low),
    holds: (value) => low <= value && value <= high,
  };
}

/**
 * @typedef {ReturnType<typeof logScale>} Scale
 * @type {(x: Scale, y: Scale) => SVGElement[]}
 */
function curveAxes(x, y) {
  const { left, right, top, bottom } = PLOT;
  const sizes = Array.from({ length: 22 }, (_, power) => 4 ** power).filter(x.holds);
  const times = [0.1, 1, 10, 100, 1000].flatMap((ten) => [ten, 2 * ten, 5 * ten]).filter(y.holds);
  let start = left;
  const levels = tables.cache_levels.rows.flatMap(({ level, bytes: size }) => {
    const [from, to] = [start, x.holds(size) ? x.at(size) : right];
    start = to;
    return from < to
      ? [
          svg("path", { class: "boundary", d: to < right ? `M${to} ${top - 20}V${bottom}` : "" }),
          svg(
            "text",
            { class: "level", x: (from + to) / 2, y: top - 8, "text-anchor": "middle" },
            level,
          ),
        ]
      : [];
  });
  return [
    ...times.flatMap((ns) => [
      svg("path", { class: "grid", d: `M${left} ${y.at(ns)}H${right}` }),
      svg("text", { x: left - 8, y: y.at(ns) + 4, "text-anchor": "end" }, `${ns} ns`),
    ]),
    ...sizes.map((size) =>
      svg(
        "text",
        { x: x.at(size), y: bottom + 20, "text-anchor": "middle" },
        bytes(size).replace(/\.0+/, ""),
      ),
    ),
    ...levels,
  ];
}

/** @type {(points: Row[]) => HTMLElement} */
function latencyCurves(points) {
  const x = logScale(
    points.map((point) => point.bytes),
    PLOT.left,
    PLOT.right,
  );
  const y = logScale(
    points.map((point) => point.ns),
    PLOT.bottom,
    PLOT.top,
  );
  const walks = [...new Set(points.map(walkName))];
  /** @type {(index: number) => string} */
  const ink = (index) => `ink${index % 6}`;
  const curves = walks.map((walk, index) => {
    const own = points.filter((point) => walkName(point) === walk);
    const dots = own.map(({ bytes: size, ns }) =>
      svg(
        "circle",
        { cx: x.at(size), cy: y.at(ns), r: 3.5 },
        svg("title", {}, `${bytes(size)}: ${latency(ns)}, ${walk}`),
      ),
    );
    const line = svg("polyline", {
      points: own.map((point) => `${x.at(point.bytes)},${y.at(point.ns)}`).join(" "),
    });
    return svg("g", { class: ink(index) }, line, ...dots);
  });
  const attributes = {
    class: "curves",
    viewBox: `0 0 ${PLOT.width} ${PLOT.height}`,
    role: "img",
    "aria-label": "Latency by buffer size",
  };
  const plot = svg("svg", attributes, ...curveAxes(x, y), ...curves.reverse());
  const legend = html(
    "div",
    { class: "legend" },
    ...walks.map((walk, index) => swatch(ink(index), walk)),
  );
  return html("div", {}, html("div", { class: "scrolls" }, plot), legend);
}

function latencyMatrix() {
  const { rows } = tables.cache_nodes;
  const most = Math.max(...rows.map((row) => row.ns));
  return (
    rows.length > 1 &&
    nodeMatrix(
      rows,
      ({ ns }) => ({
        level: ns / most,
        tone: "warm",
        text: latency(ns),
        detail: () => latency(ns),
      }),
      { empty: "not measured", legend: [ramp("0", "warm", latency(most))] },
    )
  );
}

export function cacheSection() {
  const points = tables.cache_points.rows.filter((point) => point.ns > 0);
  if (points.length === 0) return null;
  const hasThreads = points.some((point) => point.thread > 0);
  /** @type {(point: Row) => string} */
  const runName = ({ kernel, thread }) => (hasThreads ? `${kernel}, thread ${thread}` : kernel);
  const runs = [...new Set(points.map(runName))];
  const curves = views("Accesses", runs, (index) =>
    latencyCurves(points.filter((point) => runName(point) === runs[index])),
  );
  const levels = table(tables.cache_levels, [
    word("Level", "level"),
    figure("Size", "bytes", bytes),
    figure("Latency", "ns", latency),
  ]);
  const all = table({ total: points.length, rows: points }, [
    { title: "Walk", kind: "word", value: walkName, show: walkName },
    { title: "Accesses", kind: "word", value: runName, show: runName },
    figure("Size", "bytes", bytes),
    figure("Latency", "ns", latency),
    figure(`${points[0].event} for each`, "events_per_access", (value) => value.toFixed(4)),
  ]);
  const help =
    "The time of one access, by the size of the buffer; both scales are logarithmic. Each step up is a cache that the buffer has outgrown.";
  return section(
    "cache",
    "Latency",
    panel("curve", "Latency by buffer size", help, curves),
    abreast(panel("levels", "By level", "", levels), panel("points", "Every point", "", all)),
    panel("node-latency", "From node to node", "", latencyMatrix()),
  );
}
