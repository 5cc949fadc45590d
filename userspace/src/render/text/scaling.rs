//! `sonde scaling` for a terminal.

use std::io::{self, Write};

use super::field::{Field, Marks, cell_text, source_line};
use super::grid::{self, Kind};
use super::palette::Palette;
use super::wrapped;
use crate::analyze::columns::Col;
use crate::analyze::scaling::{Scaling, ScalingTableId};
use crate::analyze::table::{Row, Table};
use crate::render::words::{self, shortened};

/// Unless a table is asked for, it has only the places whose excess is this percentage of the largest run.
pub const LEAST_PERCENT: f64 = 2.0;

/// The times of at most this many runs fit beside a name.
const MAX_RUNS: usize = 4;

/// `chosen` is empty unless tables were asked for.
pub fn write(
    scaling: &Scaling,
    chosen: &[ScalingTableId],
    rows: usize,
    palette: Palette,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (runs, mut parts) = (scaling.table(ScalingTableId::Runs), Vec::new());
    for &id in if chosen.is_empty() { ScalingTableId::ALL } else { chosen } {
        let (mut text, least) =
            (Vec::new(), if chosen.is_empty() { LEAST_PERCENT } else { f64::MIN });
        let title = |text: &mut Vec<u8>, title| writeln!(text, "{}", palette.title(title));
        match id {
            ScalingTableId::Runs => {
                title(&mut text, if scaling.is_weak { "Weak scaling" } else { "Strong scaling" })?;
                let fields = [
                    (Col::Size, "Size"),
                    (Col::TimeNs, "Time"),
                    (Col::IdealNs, "Ideal"),
                    (Col::Speedup, "Speed-up"),
                    (Col::EfficiencyPercent, "Efficiency"),
                    (Col::Path, "Run"),
                ];
                let fields = fields.map(|(col, heading)| (Field::Column(col), heading));
                grid::write(
                    &runs,
                    &fields,
                    usize::MAX,
                    (palette, &mut Marks::default()),
                    &mut text,
                )?;
            }
            ScalingTableId::Functions | ScalingTableId::Sites => {
                let table = scaling.worst(id, least);
                if table.row_count > 0 {
                    title(
                        &mut text,
                        match id {
                            ScalingTableId::Sites => {
                                "MPI sites that do not scale, by the time of the mean rank"
                            }
                            _ => "Functions that do not scale, by the time of their busiest thread",
                        },
                    )?;
                    places(&table, runs.row_count, rows, palette, &mut text)?;
                }
            }
            ScalingTableId::Notes => {
                for row in scaling.table(id).rows() {
                    writeln!(
                        text,
                        "{}",
                        wrapped(&format!("Note: {}.", cell_text(row, Col::Text)), "", "  ")
                    )?;
                }
            }
        }
        parts.extend((!text.is_empty()).then_some(text));
    }
    out.write_all(&parts.join(&b'\n'))
}

/// The table has `runs` rows for each place, which become one.
fn places(
    table: &Table,
    runs: usize,
    rows: usize,
    palette: Palette,
    out: &mut dyn Write,
) -> io::Result<()> {
    let column = |kind, heading: String, run: usize, cell: &dyn Fn(Row) -> String| {
        let cells = table.rows().skip(run).step_by(runs).take(rows).map(cell);
        (kind, [heading].into_iter().chain(cells).collect())
    };
    let figure = |heading, run, col| column(Kind::Number, heading, run, &|row| cell_text(row, col));
    let shown = (0..runs).filter(|&run| run == 0 || run + MAX_RUNS > runs);
    let at = |run| figure(format!("At {}", cell_text(table.row(run), Col::Size)), run, Col::TimeNs);
    let mut columns: Vec<_> = shown.map(at).collect();
    columns.push(figure("Ideal".into(), runs - 1, Col::IdealNs));
    columns.push(figure("Lost%".into(), runs - 1, Col::Percent));
    if table.column(Col::Op).is_some() {
        columns.push(column(Kind::Whole, "Call".into(), 0, &|row| cell_text(row, Col::Op)));
    }
    columns.push(column(Kind::Name(shortened), "Function".into(), 0, &|row| {
        cell_text(row, Col::Function)
    }));
    columns.push(column(Kind::Name(shortened), "Source".into(), 0, &source_line));
    grid::lay_out(columns, palette, out)?;
    match (table.row_count / runs).saturating_sub(rows) {
        0 => Ok(()),
        rest => writeln!(out, "  and {} more", words::count(rest as u64)),
    }
}
