// What was lost or not measured, and on which hosts.

import { figure, named, word } from "./columns.js";
import { tables } from "./data.js";
import { html, panel, section } from "./dom.js";
import { table } from "./table.js";
import { count, duration, percent } from "./words.js";

function caveats() {
  const { losses, notes, cpu_summary } = tables;
  const omitted = losses.total + notes.total - losses.rows.length - notes.rows.length;
  const lines = [
    ...losses.rows.map((loss) => `Lost: ${count(loss.count)} ${loss.cause}.`),
    ...cpu_summary.rows
      .filter((cpu) => cpu.truncated_samples > 0)
      .map(
        (cpu) =>
          `Truncated: ${count(cpu.truncated_samples)} of ${count(cpu.samples)} stacks, whose outer callers get no total time.`,
      ),
    ...notes.rows.map((note) => `Note: ${note.text}.`),
    ...(omitted > 0 ? [`And ${count(omitted)} more, which the text report has.`] : []),
  ];
  return lines.length > 0 && html("ul", {}, ...lines.map((line) => html("li", {}, line)));
}

export function recordingSection() {
  const hosts = table(tables.runs, [
    word("Host", "host"),
    named("Kernel", (row) => row.kernel),
    named("Command", (row) => row.command),
    figure("Run time", "duration_ns", duration),
    figure("sonde's overhead, of the run", "overhead_percent", percent, () => "~"),
  ]);
  return section(
    "recording",
    "Recording",
    panel("caveats", "Lost or not measured", "", caveats()),
    panel("hosts", "Hosts", "", hosts),
  );
}
