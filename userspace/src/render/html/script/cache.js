// The results of `sonde cache`.

import { figure, word } from "./columns.js";
import { tables } from "./data.js";
import { abreast, panel, section, svg, views } from "./dom.js";
import { nodeMatrix, ramp } from "./heatmap.js";
import { ROUND_NUMBERS, linePlot } from "./plot.js";
import { table } from "./table.js";
import { bytes, latency } from "./words.js";
/** @import { Row } from "./data.js" */
/** @import { Area, Scale } from "./plot.js" */

/** @type {(point: Row) => string} */
const walkName = ({ pages_per_block: pages, stride }) =>
  `${pages ? `random in ${pages} pages` : "sequential"}, stride ${stride} B`;

/** @type {(x: Scale, area: Area) => SVGElement[]} */
function levelMarks(x, { left, right, top, bottom }) {
  let start = left;
  return tables.cache_levels.rows.flatMap(({ level, bytes: size }) => {
    const [from, to] = [start, x.holds(size) ? x.at(size) : right];
    start = to;
    if (from >= to) return [];
    return [
      svg("path", { class: "boundary", d: to < right ? `M${to} ${top - 20}V${bottom}` : "" }),
      svg(
        "text",
        { class: "level", x: (from + to) / 2, y: top - 8, "text-anchor": "middle" },
        level,
      ),
    ];
  });
}

/** @type {(points: Row[]) => HTMLElement} */
function latencyCurves(points) {
  const curves = [...new Set(points.map(walkName))].map((name) => ({
    name,
    dots: points
      .filter((point) => walkName(point) === name)
      .map(({ bytes: x, ns: y }) => ({ x, y, text: `${bytes(x)}: ${latency(y)}, ${name}` })),
  }));
  return linePlot({
    label: "Latency by buffer size",
    curves,
    x: {
      ticks: Array.from({ length: 22 }, (_, power) => 4 ** power),
      spell: (size) => bytes(size).replace(/\.0+/, ""),
    },
    y: { ticks: ROUND_NUMBERS, spell: (ns) => `${ns} ns` },
    height: 400,
    backdrop: levelMarks,
  });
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
      { empty: () => "not measured", legend: [ramp("0", "warm", latency(most))] },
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
    "The time of one access, by the size of the buffer; both scales are logarithmic. Each step up is a cache that the buffer has outgrown. A click on a walk's name hides it.";
  return section(
    "cache",
    "Latency",
    panel("curve", "Latency by buffer size", help, curves),
    abreast(panel("levels", "By level", "", levels), panel("points", "Every point", "", all)),
    panel("node-latency", "From node to node", "", latencyMatrix()),
  );
}
