// A function's source, with its figures beside the hot lines.

import { data } from "./data.js";
import { aside, html, prose, styled } from "./dom.js";
import { duration, percent } from "./words.js";
/** @import { Listing, Row } from "./data.js" */
/** @import { Unit } from "./words.js" */

/** @type {[title: string, key: string, unit: Unit][]} */
const LINE_FIGURES = [
  ["Self, of CPU time", "self_percent", percent],
  ["Total", "total_percent", percent],
  ["In MPI", "mpi_ns", duration],
  ["Waited", "waited_ns", duration],
  ["Line", "line", String],
];

/** @type {(listing: Listing) => HTMLElement} */
function listingTable({ file, problem, lines }) {
  const figures = LINE_FIGURES.filter(([, key]) => lines.some((row) => key in row));
  const weights = ["total_percent", "mpi_ns", "waited_ns"].map((key) => {
    const most = Math.max(...lines.map((row) => row[key] ?? 0));
    return lines.map((row) => (row[key] ?? 0) / (most || 1));
  });
  const rows = lines.map((row, index) => {
    const cells = figures.map(([, key, unit]) =>
      html("td", { class: "number" }, key in row && unit(row[key])),
    );
    const isApart = !problem && index > 0 && lines[index - 1].line + 1 < row.line;
    const heat = Math.max(...weights.map((own) => own[index]));
    return styled(
      html(
        "tr",
        { class: isApart ? "apart" : undefined },
        ...cells,
        html("td", { class: "code" }, row.text),
      ),
      { background: `color-mix(in srgb, var(--warm) ${30 * heat}%, transparent)` },
    );
  });
  const headings = figures.map(([title]) => html("th", { class: "number", scope: "col" }, title));
  return html(
    "div",
    { class: "listing" },
    html("h4", {}, file),
    problem && aside(`The source is not shown: ${problem}.`),
    html(
      "table",
      {},
      html("thead", {}, html("tr", {}, ...headings, html("th"))),
      html("tbody", {}, ...rows),
    ),
  );
}

/** @type {(routine: Row) => HTMLElement[]} */
export function sourceOf(routine) {
  const [, listings] = data.code.sources.find(([number]) => number === routine.number) ?? [];
  const lacking = "This page has no source of it; `sonde report --function` shows any function's.";
  return listings?.map(listingTable) ?? (routine.file ? [aside(...prose(lacking))] : []);
}
