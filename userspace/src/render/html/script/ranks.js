// MPI by rank: over time, and from one to another.

import { WORLD, figure, share, word } from "./columns.js";
import { data, tables, totals } from "./data.js";
import { abreast, aside, html, panel, section, stacked, views } from "./dom.js";
import { heatmap, ramp } from "./heatmap.js";
import { table } from "./table.js";
import {
  UNKNOWN,
  binStart,
  bytes,
  bytesMark,
  count,
  counted,
  duration,
  ifEstimated,
  ifInexact,
  mark,
  percent,
  rankName,
} from "./words.js";
/** @import { Bins, Peers, Timeline, Traffic, World } from "./data.js" */
/** @import { Child } from "./dom.js" */
/** @import { Axis } from "./heatmap.js" */

/** No cell is fainter than this, so that a single message is seen beside a million. */
const FAINTEST = 0.12;

/** A cell of the timeline is at least this wide, however little of its time it covers. */
const THINNEST = 0.03;

const LEFT_OUT = "left out of this page";

/** @type {(title: string, bins: Bins) => Axis} */
const rankAxis = (title, bins) => ({
  title,
  count: bins.count,
  tick: (index) => (index < bins.known ? String(binStart(bins, index)) : UNKNOWN),
});

/** @type {(timeline: Timeline, view: number) => HTMLElement} */
function timelineMap({ ranks, buckets, width_ns, cells }, view) {
  /** @type {(column: number) => string} */
  const start = (column) => (column === 0 ? "0" : duration(binStart(buckets, column) * width_ns));
  return heatmap({
    rows: rankAxis("Rank", ranks),
    columns: { title: "Time", count: buckets.count, tick: start, edges: true },
    name: (row, column) => `From ${start(column)} to ${start(column + 1)}, ${rankName(ranks, row)}`,
    empty: () => (totals.part ? `not running, or ${LEFT_OUT}` : "not running, or not recorded"),
    legend: [ramp("0%", "warm", "100% of app time in MPI")],
    patches: cells.map(([row, column, ...shares], index) => {
      const [all, least, most, covered] = shares;
      // A rank's first cell has its time at its end.
      const width = Math.max(covered / 100, THINNEST);
      const isFirst = cells[index - 1]?.[0] !== row && cells[index + 1]?.[0] === row;
      /** @type {[number, number]} */
      const part = [isFirst ? 1 - width : 0, width];
      const cover = covered < 99 ? `, which covers ${percent(covered)} of this interval` : "";
      const range = () => (least < most ? ` (${percent(least)} to ${percent(most)})` : "");
      const detail = () => `${mark(totals)}${percent(all)} of app time in MPI${range()}${cover}`;
      return { row, column, part, level: shares[view] / 100, tone: "warm", detail };
    }),
  });
}

/** @type {(timeline: Timeline) => Node[]} */
function timelineViews(timeline) {
  const { width } = timeline.ranks;
  if (width === 1) return [timelineMap(timeline, 0)];
  const names = [
    "the mean of its ranks",
    "its rank with the least MPI time",
    "its rank with the most",
  ];
  return [
    views("Shade a row by", names, (view) => timelineMap(timeline, view)),
    aside(
      `Each row stands for ${count(width)} ranks. To find a single busy one, shade by the least.`,
    ),
  ];
}

/** @type {(cell: Traffic, calls_estimated: boolean) => string} */
const volume = ([, , messages, sum, unsized_calls], calls_estimated) =>
  unsized_calls === messages ? UNKNOWN : bytesMark({ unsized_calls, calls_estimated }) + bytes(sum);

/** @type {(peers: Peers, byBytes: boolean) => HTMLElement} */
function peerMap({ ranks, senders, cells, estimated }, byBytes) {
  const about = mark({ estimated });
  const field = byBytes ? 3 : 2;
  const most = cells.reduce((most, cell) => Math.max(most, cell[field]), 0);
  return heatmap({
    square: true,
    rows: rankAxis("Sender", ranks),
    columns: rankAxis("Receiver", ranks),
    name: (row, column) => `From ${rankName(ranks, row)} to ${rankName(ranks, column)}`,
    empty: (row) => {
      if (!totals.part) return "no messages";
      return senders.includes(row) ? "no messages from the ranks on this page" : LEFT_OUT;
    },
    legend: [ramp("0", "cool", byBytes ? bytes(most) : count(most))],
    patches: cells.map((cell) => ({
      row: cell[0],
      column: cell[1],
      level: Math.max(cell[field] / (most || 1), FAINTEST),
      tone: "cool",
      text: byBytes ? volume(cell, estimated) : about + count(cell[2]),
      detail: () => `${about}${counted(cell[2], "message")}, ${volume(cell, estimated)}`,
    })),
  });
}

/** @type {(peers: Peers) => Child[]} */
const peerViews = (peers) => [
  views("Shade by", ["bytes", "messages"], (view) => peerMap(peers, view === 0)),
  peers.ranks.width > 1 && aside(`Each row and column sums ${count(peers.ranks.width)} ranks.`),
];

function rankTable() {
  const columns = [
    WORLD,
    word("Rank", "rank"),
    word("Host", "host"),
    figure("App time", "app_ns", duration),
    figure("MPI time", "mpi_ns", duration, mark),
    share("Of app time", "app_percent", "warm", mark),
  ];
  return table(tables.mpi_ranks, columns, "the ranks with the least and the most time in MPI");
}

function peerTable() {
  return table(
    tables.mpi_peers,
    [
      WORLD,
      word("From", "from"),
      word("To", "to"),
      figure("Messages", "messages", count, ifInexact),
      figure("Bytes", "bytes", bytes, bytesMark),
    ],
    "those with the most bytes",
    5,
  );
}

function worldTable() {
  const columns = [
    WORLD,
    figure("Ranks", "ranks", count),
    figure("Run time", "runtime_ns", duration),
    share("Load balance", "load_balance_percent", "cool", ifEstimated),
    share("Communication efficiency", "communication_percent", "cool", ifEstimated),
  ];
  return table(tables.mpi_efficiency, columns);
}

/**
 * Shows one kind of picture, with a menu of the worlds that have it if the profile has several.
 * @template Picture
 * @param {(world: World) => Picture | null} pick
 * @param {(picture: Picture) => Child[]} draw
 * @returns {Child[]}
 */
function byWorld(pick, draw) {
  const drawn = data.worlds.flatMap((world) => {
    const picture = pick(world);
    return picture ? [{ name: `world ${world.number}`, picture }] : [];
  });
  if (drawn.length === 0) return [];
  if (totals.worlds === 1) return draw(drawn[0].picture);
  const names = drawn.map(({ name }) => name);
  return [
    drawn.length === 1 && aside(`This is ${names[0]}.`),
    views("Show", names, (view) => html("div", {}, ...draw(drawn[view].picture))),
    totals.worlds > data.worlds.length &&
      aside(`This page draws the ${data.worlds.length} largest of ${count(totals.worlds)} worlds.`),
  ];
}

export function ranksSection() {
  const overTime = "A row with less orange than the rest is busy while they wait for it.";
  const apart = "Each MPI_COMM_WORLD is a job of its own, and numbers its ranks from 0.";
  const sumsRanks = data.worlds.some(({ peers }) => peers && peers.ranks.width > 1);
  return section(
    "ranks",
    "MPI ranks",
    totals.worlds > 1 && panel("worlds", "Worlds", apart, worldTable()),
    panel(
      "timeline",
      "Ranks over time",
      overTime,
      ...byWorld((world) => world.timeline, timelineViews),
    ),
    abreast(
      panel(
        "matrix",
        "Who sends to whom",
        `Point-to-point messages, without collectives.${totals.part ? ` The senders are only ${totals.part}.` : ""}`,
        ...byWorld((world) => world.peers, peerViews),
      ),
      stacked(
        panel("rank-times", "Time by rank", "The busiest come first.", rankTable()),
        sumsRanks && panel("pairs", "Busiest pairs of ranks", "", peerTable()),
      ),
    ),
  );
}
