// Events, the time that they may have cost, and statistics.

import { figure, named, word } from "./columns.js";
import { tables, totals } from "./data.js";
import { along, aside, html, panel, prose, section, styled } from "./dom.js";
import { table } from "./table.js";
import { count, percent, seconds } from "./words.js";
/** @import { Column } from "./columns.js" */
/** @import { Row } from "./data.js" */

/**
 * Makes a column that draws a line from an event's least cost to its greatest, with a dot at the
 * typical cost. All rows share one linear scale.
 * @type {(events: Row[]) => Column}
 */
function costRange(events) {
  const top = Math.max(...events.map((event) => event.max_s ?? 0)) || 1;
  return {
    title: `Range, from 0 to ${seconds(top)}`,
    kind: "plot",
    value: (row) => row.typical_s,
    show: ({ typical_s, min_s = typical_s, max_s = typical_s }) =>
      html(
        "span",
        { class: "range" },
        styled(html("i"), { left: along(min_s / top), width: along((max_s - min_s) / top) }),
        styled(html("b"), { left: along(typical_s / top) }),
      ),
  };
}

/** @type {(events: Row[]) => HTMLElement[]} */
function uncounted(events) {
  const reasons = [...new Set(events.map((event) => event.status))];
  return reasons.map((status) => {
    const names = events.filter((event) => event.status === status).map((event) => event.event);
    return aside(`No count (${status}): ${names.join(", ")}.`);
  });
}

export function costsSection() {
  const { total, rows: all } = tables.counters;
  const [rows, missing] = [true, false].map((has) => all.filter((row) => "count" in row === has));
  /** @type {(row: Row) => boolean} */
  const isScaled = (row) => row.counted_percent < 99.95;
  const events = table({ total: total - missing.length, rows }, [
    named("Event", (row) => row.event),
    figure("Count", "count", count, (row) => (isScaled(row) ? "~" : "")),
    figure("Typical", "typical_s", seconds, () => "~"),
    costRange(rows),
    figure("Least", "min_s", seconds),
    figure("Most", "max_s", seconds),
    ...(rows.some(isScaled) ? [figure("Counted, of the time", "counted_percent", percent)] : []),
  ]);
  const basis = tables.cost_basis.rows.map(({ cost_sources = "-", cpu = "-", mhz, mhz_source }) =>
    aside(
      `Costs: ${cost_sources}. ${cpu}${mhz ? `, at ${mhz.toFixed(0)} MHz by ${mhz_source}` : ""}.`,
      ...prose(totals.built_in_costs ? " `sonde calibrate` measures a machine's own." : ""),
    ),
  );
  const statistics = table(tables.statistics, [
    word("Name", "name"),
    figure("Value", "value", (value) =>
      value.toLocaleString("en-US", { maximumSignificantDigits: 3 }),
    ),
  ]);
  const help =
    "Each count times the cost of one such event. Events overlap, so the times do not add up.";
  return section(
    "costs",
    "Costs",
    total > 0 && panel("events", "What events cost", help, events, ...uncounted(missing), ...basis),
    panel(
      "statistics",
      "Statistics",
      "Rates are for each CPU second, not for the whole job.",
      statistics,
    ),
  );
}
