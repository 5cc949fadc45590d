// Numbers and names for people, as the text report writes them.

/** @import { Bins, Row } from "./data.js" */

/** @typedef {(value: number) => string} Unit */

export const UNKNOWN = "-";

/**
 * Writes `value` with three significant digits, in the largest of `units` that fits.
 * @type {(value: number, step: number, units: string[]) => string}
 */
function scaled(value, step, units) {
  if (value >= 999.5 && units.length > 1) return fraction(value / step, step, units.slice(1));
  return `${value.toFixed(0)} ${units[0]}`;
}

/** @type {typeof scaled} */
function fraction(value, step, units) {
  if (value >= 99.95) return scaled(value, step, units);
  return `${value.toFixed(value < 9.995 ? 2 : 1)} ${units[0]}`;
}

/** @type {Unit} */
export const duration = (ns) => scaled(ns, 1000, ["ns", "µs", "ms", "s"]);
/** @type {Unit} */
export const seconds = (value) => duration(value * 1e9);
/** @type {Unit} */
export const bytes = (value) => scaled(value, 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB"]);
/** @type {Unit} */
export const percent = (value) => `${value.toFixed(1)}%`;
/** @type {Unit} */
export const ratio = (value) => value.toFixed(2);
/** @type {Unit} */
export const latency = (ns) => fraction(ns, 1000, ["ns", "µs"]);
/** @type {Unit} */
export const address = (value) => `0x${value.toString(16)}`;
/** @type {Unit} */
export const count = (value) => value.toLocaleString("en-US");

/** @type {(value: number, one: string, many?: string) => string} */
export const counted = (value, one, many = `${one}s`) =>
  `${count(value)} ${value === 1 ? one : many}`;

/**
 * Returns the mark of an estimate or a lower bound, for a figure from a row with these flags.
 * @type {(flags: {exact?: boolean, estimated?: boolean, calls_estimated?: boolean}) => string}
 */
export function mark({ exact, estimated, calls_estimated }) {
  if (exact === false && !calls_estimated) return ">=";
  return estimated || calls_estimated ? "~" : "";
}

/** @type {(row: Row) => string} */
export const ifEstimated = ({ estimated }) => mark({ estimated });

/** @type {(row: Row) => string} */
export const ifInexact = ({ exact, calls_estimated }) => mark({ exact, calls_estimated });

/** @type {(row: Row) => string} */
export const bytesMark = ({ unsized_calls, calls_estimated }) =>
  mark({ exact: unsized_calls === 0, calls_estimated });

/** @type {(path: string) => string} */
export const baseName = (path) => path.slice(path.lastIndexOf("/") + 1);

const CLONE = /(?!^)( \[clone |\.(isra|constprop|part|cold|lto_priv|llvm|_omp_fn)\b)[^:/]*$/;

/**
 * Shortens a function's name to about `letters`. It drops parameters and template arguments first,
 * then the suffix of a clone, and then outer scopes. A name that has none of those stays whole.
 * @type {(name: string, letters: number) => string}
 */
export function brief(name, letters) {
  if (name.length <= letters || !(/::|\w\(.*\)$/.test(name) || CLONE.test(name))) return name;
  let [short, before] = [name.replaceAll("(anonymous namespace)::", ""), ""];
  while (short !== before) {
    before = short;
    // Rust writes a method as `<Type as Trait>::name`.
    short = short.replace(/(?!^)(?<!operator)(<[^<>]*>|\([^()]*\)( const)?)/g, "");
  }
  if (short.length > letters) short = short.replace(CLONE, "");
  const scopes = short.split("::");
  while (scopes.length > 1 && scopes.join("::").length > letters) scopes.shift();
  return scopes.join("::");
}

/**
 * Returns a row's file and line, or else its offset in a binary, or else the file or the binary.
 * @type {(row: Row) => string | undefined}
 */
export function place({ file, line, module, offset }) {
  if (file && line !== undefined) return `${baseName(file)}:${line}`;
  if (offset) return `${baseName(module ?? "")}+${address(offset)}`;
  // A name in brackets is no file, and the row's function has it already.
  const path = file ?? (module?.startsWith("[") ? undefined : module);
  return path && baseName(path);
}

/** @type {(bins: Bins, index: number) => number} */
export const binStart = (bins, index) => bins.first + index * bins.width;

/** @type {(bins: Bins, index: number) => string} */
export function rankName(bins, index) {
  if (index >= bins.known) return "an unknown rank";
  const first = binStart(bins, index);
  const last = Math.min(first + bins.width - 1, bins.last);
  return first === last ? `rank ${first}` : `ranks ${first}–${last}`;
}
