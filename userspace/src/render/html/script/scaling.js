// The results of `sonde scaling`.

import { CALL, FUNCTION, SOURCE, figure, named, share } from "./columns.js";
import { data } from "./data.js";
import { abreast, aside, panel, section } from "./dom.js";
import { ROUND_NUMBERS, linePlot } from "./plot.js";
import { table } from "./table.js";
import { brief, count, duration, percent, place, ratio } from "./words.js";
/** @import { Excerpt, Row } from "./data.js" */
/** @import { Child } from "./dom.js" */
/** @import { Curve, Ruler } from "./plot.js" */
/** @import { Unit } from "./words.js" */

const MAX_CURVES = 5;

/** @type {(name: string, rows: Row[], key: string, unit: Unit) => Curve} */
const curveOf = (name, rows, key, unit) => ({
  name,
  dots: rows
    .filter((row) => key in row)
    .map((row) => ({
      x: row.size,
      y: row[key],
      text: `${name} at ${count(row.size)}: ${unit(row[key])}`,
    })),
});

/** @type {(label: string, runs: Row[], curves: Curve[], y: Ruler) => HTMLElement} */
const bySize = (label, runs, curves, y) =>
  linePlot({
    label,
    curves,
    x: { ticks: runs.map((run) => run.size), spell: count },
    y,
    height: 260,
  });

/** @type {(most: number, spell: Unit) => Ruler} */
function linearRuler(most, spell) {
  const step = ROUND_NUMBERS.find((step) => most / step <= 6) ?? most;
  return { ticks: Array.from({ length: 8 }, (_, index) => index * step), spell, isLinear: true };
}

/**
 * The excerpt has a row for each place and run. The table and the plot get one for each place.
 * @type {(id: string, title: string, help: string, excerpt: Excerpt, runs: Row[]) => Child}
 */
function laggards(id, title, help, { total, rows }, runs) {
  const places = Array.from({ length: rows.length / runs.length }, (_, index) =>
    rows.slice(index * runs.length, (index + 1) * runs.length),
  );
  if (places.length === 0) return null;
  const curves = places.slice(0, MAX_CURVES).map((own) => {
    const [{ op, function: name = "" }] = own;
    return curveOf(
      op ? `${op} at ${place(own[0]) ?? name}` : brief(name, 40),
      own,
      "time_ns",
      duration,
    );
  });
  const most = Math.max(...curves.flatMap(({ dots }) => dots.map((dot) => dot.y)));
  const wide = places.map((own) => ({
    ...own.at(-1),
    ...Object.fromEntries(own.map((row) => [`at${row.size}`, row.time_ns])),
  }));
  const columns = [
    CALL,
    FUNCTION,
    SOURCE,
    ...runs.map(({ size }) => figure(`At ${count(size)}`, `at${size}`, duration)),
    figure("Ideal", "ideal_ns", duration),
    share("Lost, of the largest run", "percent", "warm"),
  ];
  return panel(
    id,
    title,
    help,
    bySize(title, runs, curves, linearRuler(most, duration)),
    table({ total: total / runs.length, rows: wide }, columns),
  );
}

export function scalingSection() {
  if (!data.scaling) return null;
  const { runs: excerpt, functions, sites, notes } = data.scaling;
  const runs = excerpt.rows;
  const perfect = runs.map(({ size }) => ({
    size,
    speedup: size / runs[0].size,
    efficiency_percent: 100,
  }));
  /** @type {(key: string, unit: Unit) => Curve[]} */
  const withIdeal = (key, unit) => [
    curveOf("measured", runs, key, unit),
    { ...curveOf("ideal", perfect, key, unit), isGuide: true },
  ];
  const best = Math.max(100, ...runs.map((run) => run.efficiency_percent ?? 0));
  const measured = table(excerpt, [
    named("Run", (row) => row.path),
    figure("Size", "size", count),
    figure("Time", "time_ns", duration),
    figure("Ideal", "ideal_ns", duration),
    figure("Speed-up", "speedup", ratio),
    share("Efficiency", "efficiency_percent"),
  ]);
  return section(
    "scaling",
    "Scaling",
    ...notes.rows.map((note) => aside(`Note: ${note.text}.`)),
    abreast(
      panel(
        "speedup",
        "Speed-up by size",
        "Over the smallest run; both scales are logarithmic.",
        bySize("Speed-up", runs, withIdeal("speedup", ratio), {
          ticks: ROUND_NUMBERS,
          spell: count,
        }),
      ),
      panel(
        "efficiency",
        "Efficiency by size",
        "The ideal time over the measured time.",
        bySize(
          "Efficiency",
          runs,
          withIdeal("efficiency_percent", percent),
          linearRuler(best, (value) => `${value}%`),
        ),
      ),
    ),
    panel("sizes", "Runs", "", measured),
    laggards(
      "slow-functions",
      "Functions that do not scale",
      "Each has the self time of its busiest thread.",
      functions,
      runs,
    ),
    laggards(
      "slow-sites",
      "MPI sites that do not scale",
      "Each has the time of the mean rank.",
      sites,
      runs,
    ),
  );
}
