// Memory samples by node, data object and function.

import {
  FUNCTION,
  SOURCE,
  briefly,
  explained,
  figure,
  named,
  otherPlace,
  share,
  word,
} from "./columns.js";
import { tables } from "./data.js";
import { abreast, aside, panel, section, swatch } from "./dom.js";
import { nodeMatrix } from "./heatmap.js";
import { table } from "./table.js";
import { address, bytes, count, counted, percent } from "./words.js";

const OBJECT = [
  briefly(
    32,
    named("Object", (row) => row.name),
  ),
  word("Kind", "kind"),
];
const MEMORY_SHARE = share("Of all samples", "percent");
const REMOTE = explained(
  "Of its samples, those from a CPU on another node",
  share("Remote, of its samples", "remote_percent", "warm"),
);

/** With one node, nothing can be remote. */
const HAS_NODES = tables.memory_traffic.rows.some((row) => row.cpu_node > 0 || row.memory_node > 0);

function trafficMatrix() {
  const { rows } = tables.memory_traffic;
  const most = Math.max(...rows.map((row) => row.samples));
  return nodeMatrix(
    rows,
    (row) => ({
      level: 0.25 + (0.75 * row.samples) / most,
      tone: row.remote_samples > 0 ? "warm" : "cool",
      text: percent(row.percent),
      detail: () => `${percent(row.percent)}, ${counted(row.samples, "sample")}`,
    }),
    { empty: () => "no samples", legend: [swatch("cool", "local"), swatch("warm", "remote")] },
  );
}

export function memorySection() {
  const [summary] = tables.memory_summary.rows;
  if (!summary?.samples) return null;
  // A part of a job has neither of these figures.
  const { touched_pages: touched, no_address_samples: unplaced } = summary;
  const about = summary.touched_pages_estimated ? "~" : "";
  const pages = touched === undefined ? "" : ` on ${about}${counted(touched, "page")}`;
  const objects = table(tables.memory_objects, [
    ...OBJECT,
    { ...SOURCE, title: "Allocated at" },
    MEMORY_SHARE,
    figure("Samples", "samples", count),
    ...(HAS_NODES ? [REMOTE, word("On nodes", "nodes")] : []),
    figure("Size", "bytes", bytes),
    figure("Threads", "threads", count),
    explained(
      "The line that decided which node its pages are on",
      briefly(32, otherPlace("First touch", "first_touch_")),
    ),
  ]);
  const sharing = table(tables.memory_sharing, [
    ...OBJECT,
    { ...SOURCE, title: "Allocated at" },
    figure("Address", "address", address),
    { ...word("Kind of sharing", "sharing"), show: (row) => `${row.sharing} sharing` },
    MEMORY_SHARE,
    figure("Threads", "threads", count),
    named("Offsets", (row) => row.offsets),
    otherPlace("Written at", "writer_"),
  ]);
  const users = table(tables.memory_functions, [
    briefly(40, FUNCTION),
    SOURCE,
    MEMORY_SHARE,
    ...(HAS_NODES ? [REMOTE] : []),
    figure("Cycles", "mean_cycles", (value) => value.toFixed(0)),
  ]);
  return section(
    "memory",
    "Memory",
    aside(
      `Source ${summary.source}: ${summary.meaning}. ${counted(summary.samples, "sample")}${pages}, `,
      `${count(summary.approximate_samples)} approximate, ${count(summary.no_node_samples)} without a node`,
      unplaced === undefined ? "." : `; ${count(unplaced)} more gave no address.`,
    ),
    panel("objects", "Data objects", "", objects),
    abreast(
      panel(
        "nodes",
        "From node to node",
        "Memory on another NUMA node is slower to reach.",
        HAS_NODES && trafficMatrix(),
      ),
      panel("memory-functions", "By function", "", users),
    ),
    panel(
      "sharing",
      "Cache lines that several threads write",
      "In false sharing each thread writes its own bytes of the line, and padding cures it. In true sharing they write the same bytes.",
      sharing,
    ),
  );
}
