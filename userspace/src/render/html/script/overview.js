// The first screen: what ran, its main figures, and the findings.

import { sampling, tables, totals } from "./data.js";
import { aside, html, prose, section } from "./dom.js";
import { counted, duration, ifEstimated, mark, percent, place, seconds } from "./words.js";
/** @import { Row } from "./data.js" */
/** @import { Child } from "./dom.js" */
/** @import { Unit } from "./words.js" */

/**
 * Maps a kind of finding to the id and the name of the part of the page that shows more of it.
 * @type {Record<string, string[] | undefined>}
 */
const DETAILS = {
  stuck: ["in-flight", "where each rank was"],
  imbalance: ["timeline", "the ranks over time"],
  polling: ["sites", "the callsites"],
  tiny_messages: ["sites", "the callsites"],
  communication: ["sites", "the callsites"],
  remote_memory: ["objects", "the data objects"],
  memory_bound: ["objects", "the data objects"],
  node_moves: ["nodes", "the nodes"],
  false_sharing: ["sharing", "the cache lines"],
  event_cost: ["events", "the costs"],
  io: ["files", "the files"],
  lock: ["wall-flame", "the stacks"],
  sleep: ["wall-flame", "the stacks"],
  starved: ["split", "the split"],
  binding: ["split", "the split"],
  openmp_imbalance: ["regions", "the regions"],
  serial: ["regions", "the regions"],
  losses: ["caveats", "what was lost"],
};

/** @returns {string} */
export function subject() {
  const other = tables.cache_points.total > 0 ? "Cache and memory latency" : "The cost of events";
  return tables.runs.rows[0]?.command ?? other;
}

/** @type {(name: string, value: number | null | undefined, unit: Unit, help: string) => Child} */
const headline = (name, value, unit, help) =>
  typeof value === "number" &&
  html("div", { title: help }, html("dt", {}, name), html("dd", {}, unit(value)));

function headlines() {
  const [efficiency, memory] = [tables.mpi_efficiency.rows[0], tables.memory_summary.rows[0]];
  // With several worlds, a table shows their efficiency instead.
  const several = totals.worlds === 1 && efficiency?.ranks > 1 ? efficiency : {};
  /** @type {Unit} */
  const metric = (value) => ifEstimated(several) + percent(value);
  return html(
    "dl",
    { class: "headlines" },
    headline("Run time", totals.duration_ns, duration, "How long the recording lasted"),
    headline(
      "CPU time",
      sampling.samples * sampling.period_ns || null,
      duration,
      "Of all threads, by samples",
    ),
    headline(
      "In MPI",
      totals.mpi_percent,
      (value) => mark(totals) + percent(value),
      "Of all ranks' time",
    ),
    headline(
      "Load balance",
      several.load_balance_percent,
      metric,
      "The mean rank's time outside MPI over the busiest's; 100% is even",
    ),
    headline(
      "Communication efficiency",
      several.communication_percent,
      metric,
      "The busiest rank's share of time outside MPI",
    ),
    headline(
      "Remote memory",
      memory?.remote_percent || null,
      percent,
      "Memory samples whose page was on another NUMA node",
    ),
    headline(
      "sonde's overhead",
      totals.overhead_percent,
      (value) => `~${percent(value)}`,
      "Estimated; of several hosts, the highest",
    ),
  );
}

export function masthead() {
  const [run] = tables.runs.rows;
  const title = html("h1", { class: run && "command", title: subject() }, subject());
  if (!run) return html("header", {}, title);
  const facts = [
    tables.mpi_ranks.total > 0 && counted(tables.mpi_ranks.total, "rank"),
    totals.worlds > 1 && counted(totals.worlds, "MPI world"),
    counted(totals.processes, "process", "processes"),
    totals.hosts > 1 ? counted(totals.hosts, "host") : `host ${run.host}`,
    new Date(run.started_s * 1000).toLocaleString("en-GB", {
      day: "numeric",
      month: "short",
      year: "numeric",
      hour: "2-digit",
      minute: "2-digit",
      timeZoneName: "short",
    }),
    totals.is_part && "a part of the job; shares are of this part",
    totals.partial && "partial: written while the recording still ran",
  ];
  return html("header", {}, title, aside(facts.filter(Boolean).join(" · ")), headlines());
}

/** @type {(finding: Row, link: (finding: Row) => Child) => HTMLElement} */
function findingCard(finding, link) {
  const isWarning = finding.seconds === undefined;
  const stake = isWarning
    ? "warning"
    : `~${seconds(finding.seconds)} at stake (${percent(finding.percent)})`;
  const at =
    place(finding) && html("span", { title: finding.file ?? finding.module }, place(finding));
  const where = html("span", { class: "where" }, link(finding), at);
  const [id, name] = DETAILS[finding.kind] ?? [];
  return html(
    "li",
    { class: isWarning ? "warning" : undefined },
    html("div", {}, html("h3", {}, finding.title), where, html("b", { class: "stake" }, stake)),
    html("p", {}, finding.evidence, " ", id && html("a", { href: `#${id}` }, `See ${name}.`)),
    html("p", {}, html("b", {}, "Try: "), ...prose(finding.advice)),
  );
}

/**
 * @param {(finding: Row) => Child} link It makes a link to a finding's function.
 */
export function findingsSection(link) {
  const cards = tables.findings.rows.map((finding) => findingCard(finding, link));
  const healthy = tables.runs.total > 0 && aside(totals.why_no_findings);
  return section("findings", "Findings", cards.length > 0 ? html("ol", {}, ...cards) : healthy);
}
