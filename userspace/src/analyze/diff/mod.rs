//! What changed between two profiles, as tables. docs/diff.md defines each column.

mod matching;
mod subjects;

use std::rc::Rc;

use hashbrown::HashMap;

use self::matching::Pair;
use self::subjects::{Figure, SUBJECTS, Subject};
use super::Analysis;
use super::columns::{Col, Unit};
use super::table::{Cell, Table};

const SIDES: [&str; 2] = ["BEFORE", "AFTER"];

/// In standard deviations.
const NOISE: f64 = 3.0;
/// One time slice that the scheduler gave to another process can be this long.
const JITTER_S: f64 = 0.01;

/// Names a table of a diff. Each but the notes has an entry in [`SUBJECTS`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiffTableId {
    Totals,
    Sites,
    Functions,
    Objects,
    Events,
    Notes,
}

impl DiffTableId {
    pub const ALL: &[Self] =
        &[Self::Totals, Self::Sites, Self::Functions, Self::Objects, Self::Events, Self::Notes];

    pub fn name(self) -> &'static str {
        match self {
            Self::Totals => "totals",
            Self::Sites => "sites",
            Self::Functions => "functions",
            Self::Objects => "objects",
            Self::Events => "events",
            Self::Notes => "notes",
        }
    }
}

/// What became of a row. It fills the column `status`.
#[derive(Clone, Copy)]
pub enum RowStatus {
    Added,
    Removed,
    Unknown,
    Same,
    Changed,
}

impl RowStatus {
    pub fn name(self) -> &'static str {
        match self {
            Self::Added => "added",
            Self::Removed => "removed",
            Self::Unknown => "unknown",
            Self::Same => "same",
            Self::Changed => "changed",
        }
    }
}

pub struct Diff<'a> {
    sides: [&'a Analysis<'a>; 2],
    comparisons: Vec<Comparison<'a>>,
}

struct Comparison<'a> {
    subject: &'static Subject,
    sides: [(&'a Analysis<'a>, Table<'a>); 2],
    rows: Vec<DiffRow>,
    /// For each side, whether a row that it lacks did not happen. Finding out can take a look at
    /// every rank, so it is done once.
    is_complete: [bool; 2],
    /// For each figure's column and each side, whether a row that it lacks has a zero there.
    lacking_is_zero: HashMap<Col, [bool; 2]>,
}

#[derive(Clone, Copy)]
struct DiffRow {
    pair: Pair,
    /// The change of the judged figure, as a percentage of the whole before.
    impact: Option<f64>,
    /// How much of that may be chance, or may have moved here from a row that is gone.
    margin: Option<f64>,
    is_regression: Option<bool>,
}

impl<'a> Diff<'a> {
    /// `threshold` is the greatest impact that is no regression.
    pub fn of(sides: [&'a Analysis<'a>; 2], threshold: Option<f64>) -> Self {
        let compare = |subject| Comparison::of(subject, sides, threshold);
        Self { sides, comparisons: SUBJECTS.iter().map(compare).collect() }
    }

    /// `None` if nothing could be judged.
    pub fn regressions(&self) -> Option<usize> {
        let rows = self.comparisons.iter().flat_map(|comparison| &comparison.rows);
        rows.filter_map(|row| row.is_regression).map(usize::from).reduce(|sum, one| sum + one)
    }

    pub fn table(&self, id: DiffTableId) -> Table<'_> {
        let found = self.comparisons.iter().find(|comparison| comparison.subject.id == id);
        found.map(Comparison::table).unwrap_or_else(|| {
            let notes: Rc<[String]> = self.notes().into();
            Table::of(0..notes.len()).column(Col::Text, move |row| notes[row].clone()).build()
        })
    }

    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        for (side, name) in SIDES.into_iter().enumerate() {
            let profile = self.sides[side].profile;
            for Comparison { subject, sides, .. } in &self.comparisons {
                let lacks = sides[side].1.row_count == 0 && !(subject.is_complete)(profile);
                if lacks && sides[1 - side].1.row_count > 0 {
                    notes.push(format!("{name} has no {} to compare", subject.id.name()));
                }
            }
            if profile.runs.iter().any(|run| run.partial) {
                notes.push(format!("{name} was written while the recording still ran"));
            }
            if profile.mpi.ranks.iter().any(|rank| rank.late) {
                notes.push(format!("{name} lacks the first MPI calls of some ranks"));
            }
            if profile.mpi.ranks.iter().any(|rank| rank.in_bursts) {
                notes.push(format!("{name} has only estimates of some ranks' MPI counts"));
            }
            let losses = profile.losses.iter();
            notes.extend(
                losses.map(|loss| format!("{name} lost {} {}", loss.count, loss.cause.text())),
            );
        }
        let [before, after] = self.sides.map(|side| side.profile);
        let sampled = [before, after].map(|profile| profile.memory.source.is_some());
        if sampled == [true; 2] && !subjects::sample_memory_alike(before, after) {
            notes.push("memory was sampled in different ways, so objects have no impact".into());
        }
        let ranks = [before, after].map(|profile| profile.mpi.ranks.len());
        if ranks[0] != ranks[1] && !ranks.contains(&0) {
            notes.push(format!(
                "the figures are sums over {} ranks before and {} after",
                ranks[0], ranks[1]
            ));
        }
        let worlds = self.sides.map(|side| side.mpi().world_count);
        if worlds.iter().any(|&count| count > 1) {
            notes.push(format!(
                "the figures are sums over all MPI worlds: {} before and {} after",
                worlds[0], worlds[1]
            ));
        }
        notes
    }
}

impl<'a> Comparison<'a> {
    fn of(subject: &'static Subject, sides: [&'a Analysis<'a>; 2], threshold: Option<f64>) -> Self {
        let sides = sides.map(|analysis| (analysis, (subject.table)(analysis)));
        let identities = sides.each_ref().map(|(side, table)| (subject.identities)(side, table));
        let pairs = matching::pair([&identities[0], &identities[1]]);
        let wholes = (subject.wholes)(sides[0].0, sides[1].0.profile);
        let profiles = [sides[0].0.profile, sides[1].0.profile];
        let figures = subject.figures.iter().chain(&subject.judged);
        let lacking_is_zero =
            figures.map(|figure| (figure.column, profiles.map(figure.lacking_is_zero))).collect();
        let is_complete = profiles.map(subject.is_complete);
        let mut own = Self { subject, sides, rows: Vec::new(), is_complete, lacking_is_zero };

        // What is renamed or inlined seems to vanish in one row and to grow in another.
        let judged = subject.judged();
        let gone = pairs.iter().filter(|pair| pair.rows[1].is_none()).filter_map(|&pair| {
            let (lost, variance) = (-own.change(pair, judged)?, own.variance(pair));
            (lost > NOISE * variance.sqrt()).then_some((lost, variance))
        });
        let (moved, moved_variance) = gone.fold((0.0, 0.0), |a, b| (a.0 + b.0, a.1 + b.1));
        let jitter = match judged.column.unit() {
            Unit::Nanoseconds => JITTER_S * 1e9,
            Unit::Seconds => JITTER_S,
            _ => 0.0,
        };
        let row = |pair: Pair| {
            let kind = (0..2).find_map(|side| Some(&*identities[side][pair.rows[side]?].kind));
            let whole = kind.and_then(&wholes).filter(|&whole| whole > 0.0);
            let share = |value: f64| Some(100.0 * value / whole?);
            let change = own.change(pair, judged);
            let margin = change.and_then(|change| {
                let (moved, more) = if change > 0.0 { (moved, moved_variance) } else { (0.0, 0.0) };
                share(moved + jitter.max(NOISE * (own.variance(pair) + more).sqrt()))
            });
            let impact = change.and_then(share);
            let excess = impact.zip(margin).map(|(impact, margin)| impact - margin);
            let is_regression = excess.zip(threshold).map(|(excess, most)| excess > most);
            DiffRow { pair, impact, margin, is_regression }
        };
        let size = |row: &DiffRow| {
            let changes = subject.figures.iter().map(|figure| own.change(row.pair, figure));
            let sizes = changes.map(|change| change.unwrap_or(0.0).abs().to_bits());
            (row.is_regression == Some(true), sizes.collect::<Vec<_>>())
        };
        let mut rows: Vec<_> = pairs.into_iter().map(row).collect();
        // The bits of numbers that are not negative are in their order.
        rows.sort_by_cached_key(|row| std::cmp::Reverse(size(row)));
        own.rows = rows;
        own
    }

    fn cell(&self, pair: Pair, side: usize, column: Col) -> Cell<'_> {
        pair.rows[side].map_or(Cell::Null, |row| self.sides[side].1.row(row).cell(column))
    }

    fn figure(&self, pair: Pair, side: usize, figure: &Figure) -> Cell<'_> {
        match pair.rows[side] {
            None if self.lacking_is_zero[&figure.column][side] => Cell::Whole(0),
            _ => self.cell(pair, side, figure.column),
        }
    }

    fn change(&self, pair: Pair, figure: &Figure) -> Option<f64> {
        // The difference of two lower bounds bounds nothing, and that of two estimates is noise.
        let is_bound = |side| self.cell(pair, side, Col::Exact) == Cell::Flag(false);
        let is_counted = matches!(figure.column.unit(), Unit::Count | Unit::Bytes);
        let [before, after] = [0, 1].map(|side| self.figure(pair, side, figure).number());
        Some(after? - before?).filter(|_| !(is_counted && (is_bound(0) || is_bound(1))))
    }

    /// Of the judged figure's change, if its samples or events came at random.
    fn variance(&self, pair: Pair) -> f64 {
        let of = |side| {
            let value = self.cell(pair, side, self.subject.judged().column).number()?;
            let draws = self.cell(pair, side, self.subject.draws?).number()?;
            (draws > 0.0).then(|| value * value / draws)
        };
        (0..2).filter_map(of).sum()
    }

    fn status(&self, pair: Pair) -> RowStatus {
        let changes = || self.subject.figures.iter().filter_map(|figure| self.change(pair, figure));
        match pair.rows {
            [None, _] if self.is_complete[0] => RowStatus::Added,
            [_, None] if self.is_complete[1] => RowStatus::Removed,
            _ if changes().next().is_none() => RowStatus::Unknown,
            _ if changes().all(|change| change == 0.0) => RowStatus::Same,
            _ => RowStatus::Changed,
        }
    }

    fn table(&self) -> Table<'_> {
        let mut table = Table::of(self.rows.iter().copied());
        for &label in self.subject.labels {
            let side = |row: DiffRow| usize::from(row.pair.rows[1].is_some());
            // A flag that either side has raised holds for the change too.
            table = table.column(label, move |row| match self.cell(row.pair, 0, label) {
                raised @ Cell::Flag(true) => raised,
                _ => self.cell(row.pair, side(row), label),
            });
        }
        table = table.column(Col::Status, |row| self.status(row.pair).name());
        table = table.column(Col::Guessed, |row| row.pair.is_guess);
        for &column in self.subject.sides {
            table = table
                .column(column.before(), move |row| self.cell(row.pair, 0, column))
                .column(column.after(), move |row| self.cell(row.pair, 1, column));
        }
        for figure in self.subject.figures {
            table = table
                .column(figure.column.before(), |row| self.figure(row.pair, 0, figure))
                .column(figure.column.after(), |row| self.figure(row.pair, 1, figure))
                .column(figure.column.change(), |row| self.change(row.pair, figure));
        }
        table
            .column(Col::ImpactPercent, |row| row.impact)
            .column(Col::MarginPercent, |row| row.margin)
            .column(Col::Regression, |row| row.is_regression)
            .build()
    }
}
