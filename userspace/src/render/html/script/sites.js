// MPI by callsite.

import {
  CALL,
  FUNCTION,
  SOURCE,
  WORLD,
  briefly,
  explained,
  figure,
  named,
  share,
  word,
} from "./columns.js";
import { data, tables, totals } from "./data.js";
import { html, panel, section, svg } from "./dom.js";
import { table } from "./table.js";
import {
  UNKNOWN,
  bytes,
  bytesMark,
  count,
  duration,
  ifEstimated,
  ifInexact,
  rankName,
  ratio,
} from "./words.js";
/** @import { Column } from "./columns.js" */
/** @import { Row, Spread } from "./data.js" */

const WHERE = [briefly(36, FUNCTION), SOURCE, named("Called from", (row) => row.callers)];

const barReadout = html("p", { class: "readout", role: "status" }, "Point at a bar for its time.");

/**
 * Draws a bar for each bin of ranks: solid up to its least time, and faint up to its greatest.
 * @type {(row: Row, spread: Spread) => SVGElement}
 */
function spreadPlot(row, { ranks, bins, most: [top] }) {
  const width = bins.length > 16 ? 1 : 0.85;
  /** @type {(end: number) => string} */
  const outline = (end) =>
    bins
      .map((bin, x) => (bin ? `M${x} 1h${width}v${-bin[end] / (top || 1)}h${-width}z` : ""))
      .join("");
  const plot = svg(
    "svg",
    {
      class: "spread",
      viewBox: `0 0 ${bins.length} 1`,
      preserveAspectRatio: "none",
      tabindex: 0,
      role: "application",
      "aria-label": "Time by rank. The arrow keys read the bars.",
    },
    svg("path", { class: "warm", d: outline(1), "fill-opacity": 0.35 }),
    svg("path", { class: "warm", d: outline(0) }),
  );
  let at = 0;
  /** @type {(index: number) => void} */
  function read(index) {
    at = Math.max(0, Math.min(Math.floor(index), bins.length - 1));
    const times = [...new Set(bins[at]?.map((ns) => ifEstimated(row) + duration(ns)))];
    const none = totals.part ? "no calls, or left out of this page" : "no calls";
    barReadout.textContent = `${row.op}, ${rankName(ranks, at)}: ${times.join(" to ") || none}`;
  }
  plot.addEventListener("focus", () => read(at));
  plot.addEventListener("pointermove", ({ clientX }) => {
    const bounds = plot.getBoundingClientRect();
    read(((clientX - bounds.left) / bounds.width) * bins.length);
  });
  plot.addEventListener("keydown", (event) => {
    if (event.key !== "ArrowLeft" && event.key !== "ArrowRight") return;
    event.preventDefault();
    read(at + (event.key === "ArrowLeft" ? -1 : 1));
  });
  return plot;
}

/** @type {(title: string, end: "least" | "most") => Column} */
const extreme = (title, end) => ({
  title,
  kind: "number",
  help: `The ${end} time that one rank spent here, and that rank`,
  value: (row) => row.spread?.[end][0],
  show: (row) => {
    const [ns, rank] = row.spread[end];
    return html(
      "span",
      {},
      ifEstimated(row) + duration(ns),
      html("small", {}, `#${rank ?? UNKNOWN}`),
    );
  },
});

function siteTable() {
  const rows = tables.mpi_sites.rows.map((row) => {
    const moved = row.sent_bytes + row.io_bytes + row.rma_bytes;
    return {
      ...row,
      moved: Number.isNaN(moved) ? undefined : moved,
      spread: data.spreads[row.site],
      world: data.spreads[row.site]?.world,
    };
  });
  return table(
    { ...tables.mpi_sites, rows },
    [
      CALL,
      ...WHERE,
      explained("Summed over the ranks", figure("Time", "time_ns", duration, ifEstimated)),
      explained("Of all ranks", share("Of app time", "app_percent", "warm", ifEstimated)),
      explained("The world that spends the most time here, whose ranks the bars show", WORLD),
      {
        title: "By rank",
        kind: "plot",
        value: (row) => row.spread,
        show: (row) => spreadPlot(row, row.spread),
      },
      extreme("Least", "least"),
      extreme("Most", "most"),
      explained(
        "The ranks' standard deviation over their mean; 0 is even",
        figure("COV", "cov", ratio),
      ),
      figure("Calls", "calls", count, ifInexact),
      figure("Bytes", "moved", bytes, bytesMark),
    ],
    "the sites with the most time",
  );
}

export function inFlightSection() {
  const columns = [
    WORLD,
    word("Rank", "rank"),
    CALL,
    ...WHERE,
    figure("Waited", "waited_ns", duration, ifInexact),
  ];
  const help =
    "Where each rank was when the recording ended, from the rarest place. This time is in its rank's MPI time, but in no site's sums.";
  const calls = panel(
    "in-flight",
    "Calls that had not returned",
    help,
    table(tables.mpi_in_flight, columns, "those at the rarest places"),
  );
  return section("unfinished", "Unfinished calls", calls);
}

export function sitesSection() {
  const width = Math.max(...Object.values(data.spreads).map((spread) => spread?.ranks.width ?? 1));
  const limit = totals.worlds > 1 ? "up to " : "";
  const bars =
    width > 1
      ? `Each bar stands for ${limit}${count(width)} ranks: solid up to their least time, pale up to their most.`
      : "Each bar is one rank's time.";
  const waits = table(
    tables.mpi_waits,
    [
      CALL,
      ...WHERE,
      WORLD,
      figure("Late rank", "late_rank", String),
      figure("Others waited", "waited_ns", duration, ifEstimated),
      share("Of app time", "app_percent", "warm", ifEstimated),
    ],
    "the longest waits",
    5,
  );
  return section(
    "sites",
    "MPI calls",
    panel(
      "site-times",
      "Time by callsite",
      `${bars} Uneven bars mean that some ranks wait for others.`,
      Object.keys(data.spreads).length > 0 && barReadout,
      siteTable(),
    ),
    panel("waits", "Who the others wait for in collectives", "", waits),
  );
}
