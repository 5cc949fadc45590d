// The first screen: what ran, its main figures, and the findings.

import { data, routines, sampling, tables, totals } from "./data.js";
import { along, aside, html, prose, section, styled, swatch } from "./dom.js";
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

/**
 * Maps a part of the wall time to its name and its tone.
 * @type {Record<string, string[] | undefined>}
 */
export const PARTS = {
  compute: ["compute", "cool"],
  mpi: ["MPI", "warm"],
  openmp: ["waiting in OpenMP", "ink1"],
  io: ["I/O", "ink4"],
  lock: ["locks", "ink3"],
  sleep: ["sleep", "tone3"],
  runnable: ["waiting for a CPU", "ink5"],
  sonde: ["sonde", "tone0"],
};

/** @returns {string} */
export function subject() {
  if (data.scaling) return data.scaling.is_weak ? "Weak scaling" : "Strong scaling";
  const other = totals.machine ? `Latency of ${totals.machine}` : "The cost of events";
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
      "In MPI, of app time",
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
      "Remote, of memory samples",
      memory?.remote_percent || null,
      percent,
      "Memory samples whose page was on another NUMA node",
    ),
    headline(
      "sonde's overhead, of the run",
      totals.overhead_percent,
      (value) => `~${percent(value)}`,
      "Estimated; of several hosts, the highest",
    ),
  );
}

function splitBar() {
  const parts = tables.wall_summary.rows.filter((row) => row.percent >= 0.5);
  if (parts.length === 0) return null;
  const [bars, names] = [html("div", { class: "parts" }), html("div", { class: "legend" })];
  names.append(`Of the wall time of ${counted(parts[0].threads, "working thread")}:`);
  for (const { part, percent: share } of parts) {
    const [name, tone] = PARTS[part] ?? [part, "tone0"];
    bars.append(styled(html("i", { class: tone }), { width: along(share / 100) }));
    names.append(swatch(tone, `${percent(share)} ${name}`));
  }
  return html("div", { id: "parts" }, bars, names);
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
    totals.partial && "partial: written while the recording still ran",
  ];
  const part =
    totals.part &&
    html("p", { id: "part" }, `This page shows only ${totals.part}. Its shares are of this part.`);
  return html(
    "header",
    {},
    title,
    aside(facts.filter(Boolean).join(" · ")),
    part,
    headlines(),
    splitBar(),
  );
}

/** @type {(finding: Row, link: (finding: Row) => Child) => HTMLElement} */
function findingCard(finding, link) {
  const isWarning = finding.seconds === undefined;
  const stake = isWarning
    ? "warning"
    : `~${seconds(finding.seconds)} at stake (${percent(finding.percent)} of the run)`;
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
  const [line] = tables.lines.rows.filter((row) => row.line && row.self_samples >= 25);
  const [top] = routines.filter((row) => row.self_ns >= 25 * sampling.period_ns);
  const hint = top && [
    ` The most CPU time, ${percent(top.self_percent)}, is in `,
    link(top),
    line ? `. The hottest line is ${place(line)}.` : ".",
  ];
  const healthy = tables.runs.total > 0 && html("p", {}, totals.why_no_findings, ...(hint ?? []));
  return section("findings", "Findings", cards.length > 0 ? html("ol", {}, ...cards) : healthy);
}
