//! Writes one cell of a table for the terminal, with its mark if it is not exact.

use crate::analyze::columns::{Col, Unit};
use crate::analyze::table::{Cell, Row, total};
use crate::profile::counters::is_clock;
use crate::render::words::{self, inert};

/// A row's flag `estimated` applies to these columns.
const ESTIMATED: [Col; 7] = [
    Col::TimeNs,
    Col::MpiNs,
    Col::MeanNs,
    Col::WaitedNs,
    Col::ParallelPercent,
    Col::LoadBalancePercent,
    Col::CommunicationPercent,
];

/// What a column on the terminal shows: one column of the table, or a combination of several.
#[derive(Clone, Copy, PartialEq)]
pub enum Field {
    Column(Col),
    /// Shows the function or, for stripped code, its binary.
    FunctionOrModule,
    /// Shows the file and the line, or else the offset.
    SourceLine,
    /// Shows the line that first touched an object.
    FirstTouch,
    /// Shows the line that wrote a cache line most often.
    Writer,
    /// Shows whether the sharing of a cache line is true or false.
    KindOfSharing,
    /// Shows whichever of the three kinds of bytes an MPI call moves.
    MovedBytes,
}

/// Records which marks have been printed, so that the legend explains only those.
#[derive(Clone, Copy, Default)]
pub struct Marks {
    pub estimate: bool,
    pub lower_bound: bool,
}

impl Field {
    pub fn text(self, row: Row, marks: &mut Marks) -> String {
        let (value, unit) = match self {
            Self::FunctionOrModule if row.cell(Col::Function) == Cell::Null => {
                return format!("[{}]", file_name(row, Col::Module).unwrap_or("unknown".into()));
            }
            Self::FunctionOrModule => return cell_text(row, Col::Function),
            Self::SourceLine => return source_line(row),
            Self::KindOfSharing => return format!("{} sharing", cell_text(row, Col::Sharing)),
            Self::FirstTouch => {
                return line_or_function(
                    row,
                    Col::FirstTouchFile,
                    Col::FirstTouchLine,
                    Col::FirstTouchFunction,
                );
            }
            Self::Writer => {
                return line_or_function(
                    row,
                    Col::WriterFile,
                    Col::WriterLine,
                    Col::WriterFunction,
                );
            }
            Self::MovedBytes => {
                let kinds = [Col::SentBytes, Col::IoBytes, Col::RmaBytes];
                let bytes: Option<Vec<_>> = kinds.into_iter().map(|col| row.integer(col)).collect();
                (bytes.map(total).into(), Unit::Bytes)
            }
            Self::Column(Col::Count)
                if row.text(Col::Event).is_some_and(|name| is_clock(&name)) =>
            {
                (row.cell(Col::Count), Unit::Nanoseconds)
            }
            Self::Column(col) => (row.cell(col), col.unit()),
        };
        let mark = if value == Cell::Null { "" } else { self.mark(row, marks) };
        format!("{mark}{}", words::cell(&value, unit))
    }

    fn mark(self, row: Row, marks: &mut Marks) -> &'static str {
        let is_one_of = |cols: &[Col]| matches!(self, Self::Column(col) if cols.contains(&col));
        let is_bytes = matches!(self, Self::MovedBytes | Self::Column(Col::Bytes));
        let is_scaled = row.is(Col::CallsEstimated)
            && (is_bytes || is_one_of(&[Col::Calls, Col::Messages, Col::MpiNs]));
        let is_lower_bound = is_one_of(&[Col::Calls, Col::MpiNs, Col::WaitedNs])
            && row.flag(Col::Exact) == Some(false)
            || is_bytes && row.integer(Col::UnsizedCalls) > Some(0);
        // A count that is scaled up from bursts is not exact either, but it may be too high.
        if is_lower_bound && !is_scaled {
            marks.lower_bound = true;
            ">="
        } else if is_scaled || is_one_of(&ESTIMATED) && row.is(Col::Estimated) {
            marks.estimate = true;
            "~"
        } else {
            ""
        }
    }
}

/// Writes a cell in its column's unit, without a mark.
pub fn cell_text(row: Row, col: Col) -> String {
    words::cell(&row.cell(col), col.unit())
}

/// Returns a row's file and line, or else its offset in its binary, its file or its binary.
pub fn source_line(row: Row) -> String {
    match (file_name(row, Col::File), row.integer(Col::Line), row.integer(Col::Offset)) {
        (Some(file), Some(line), _) => format!("{file}:{line}"),
        (_, _, Some(offset @ 1..)) => {
            format!("{}+{offset:#x}", file_name(row, Col::Module).unwrap_or_default())
        }
        // A name in brackets is no file, and the row's function has it already.
        (file, ..) => file
            .or(file_name(row, Col::Module).filter(|own| !own.starts_with('[')))
            .unwrap_or_default(),
    }
}

fn line_or_function(row: Row, file: Col, line: Col, function: Col) -> String {
    match (file_name(row, file), row.integer(line)) {
        (Some(file), Some(line)) => format!("{file}:{line}"),
        _ => cell_text(row, function),
    }
}

fn file_name(row: Row, path: Col) -> Option<String> {
    row.text(path)?.rsplit('/').next().map(inert)
}
