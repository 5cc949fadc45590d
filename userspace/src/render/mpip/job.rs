//! The tables that the report draws on, joined by site.

use hashbrown::HashMap;

use crate::analyze::columns::Col;
use crate::analyze::table::{Row, Table};
use crate::analyze::{Analysis, TableId};

/// The column that holds one kind of bytes, and what each section calls that kind.
pub struct VolumeLabels {
    pub column: Col,
    pub top: &'static str,
    pub share: &'static str,
    pub verbose: &'static str,
    pub concise: &'static str,
}

pub const SENT: VolumeLabels = VolumeLabels {
    column: Col::SentBytes,
    top: "Sent Message",
    share: "Sent%",
    verbose: "Message Sent statistics (all, sent bytes)",
    concise: "Message Sent statistics (all callsites, sent bytes)",
};

pub const IO: VolumeLabels = VolumeLabels {
    column: Col::IoBytes,
    top: "I/O",
    share: "I/O%",
    verbose: "I/O statistics (all, I/O bytes)",
    concise: "I/O statistics (all callsites, bytes)",
};

pub const RMA: VolumeLabels = VolumeLabels {
    column: Col::RmaBytes,
    top: "RMA Origin",
    // mpiP uses the heading of I/O for RMA too.
    share: "I/O%",
    verbose: "RMA statistics (all, origin bytes)",
    concise: "RMA Target statistics (all callsites, bytes)",
};

pub struct Job<'a> {
    pub analysis: &'a Analysis<'a>,
    pub ranks: Table<'a>,
    sites: Table<'a>,
    site_ranks: RowsBySite<'a>,
    frames: RowsBySite<'a>,
}

/// A table with several rows for each site.
struct RowsBySite<'a> {
    table: Table<'a>,
    by_site: HashMap<Option<u64>, Vec<usize>>,
}

impl<'a> Job<'a> {
    pub fn read(analysis: &'a Analysis<'a>) -> Self {
        Self {
            analysis,
            ranks: analysis.table(TableId::MpiRanks),
            sites: analysis.table(TableId::MpiSites),
            site_ranks: RowsBySite::new(analysis.table(TableId::MpiSiteRanks)),
            frames: RowsBySite::new(analysis.table(TableId::MpiSiteFrames)),
        }
    }

    /// Returns the sites in the order of their numbers, which is by falling time.
    pub fn sites(&self) -> impl Iterator<Item = Row<'_, 'a>> + Clone {
        self.sites.rows()
    }

    /// Returns the sites that move this kind of bytes, by falling bytes.
    pub fn sites_by(&self, volume: &VolumeLabels) -> Vec<Row<'_, 'a>> {
        let mut sites: Vec<_> = self.sites().filter(|site| site.has(volume.column)).collect();
        sites.sort_by_cached_key(|site| std::cmp::Reverse(site.integer(volume.column)));
        sites
    }

    pub fn moves(&self, volume: &VolumeLabels) -> bool {
        self.sites().any(|site| site.has(volume.column))
    }

    pub fn ranks_of(&self, site: Row) -> impl Iterator<Item = Row<'_, 'a>> + Clone + use<'_, 'a> {
        self.site_ranks.of(site)
    }

    pub fn frames_of(&self, site: Row) -> impl Iterator<Item = Row<'_, 'a>> + use<'_, 'a> {
        self.frames.of(site)
    }

    /// Returns the greatest number of frames that a site has. At depth 0, a site is a whole
    /// operation.
    pub fn depth(&self) -> usize {
        self.frames.by_site.values().map(Vec::len).max().unwrap_or(0)
    }
}

impl<'a> RowsBySite<'a> {
    fn new(table: Table<'a>) -> Self {
        let mut by_site = HashMap::<_, Vec<_>>::new();
        table
            .rows()
            .for_each(|row| by_site.entry(row.integer(Col::Site)).or_default().push(row.index));
        Self { table, by_site }
    }

    fn of(&self, site: Row) -> impl Iterator<Item = Row<'_, 'a>> + Clone + use<'_, 'a> {
        let indices = self.by_site.get(&site.integer(Col::Site)).into_iter().flatten();
        indices.map(|&index| self.table.row(index))
    }
}

/// Reads a row's numbers in the ways that mpiP's sections need.
pub trait MpipRow {
    /// An unknown value reads as NaN, so that whatever is computed from it is unknown too.
    fn number(self, column: Col) -> f64;
    fn milliseconds(self, column: Col) -> f64;
    /// Tells whether a value may be above zero, which an unknown one may.
    fn has(self, column: Col) -> bool;
    /// Returns the number of calls whose size is known, which are those that the bytes cover.
    fn sized_calls(self) -> f64;
}

impl MpipRow for Row<'_, '_> {
    fn number(self, column: Col) -> f64 {
        self.cell(column).number().unwrap_or(f64::NAN)
    }

    fn milliseconds(self, column: Col) -> f64 {
        self.number(column) / 1e6
    }

    fn has(self, column: Col) -> bool {
        self.integer(column) != Some(0)
    }

    fn sized_calls(self) -> f64 {
        self.number(Col::Calls) - self.number(Col::UnsizedCalls)
    }
}

/// Adds up the known values of a column.
pub fn sum<'t, 'a: 't>(rows: impl IntoIterator<Item = Row<'t, 'a>>, column: Col) -> f64 {
    rows.into_iter()
        .filter_map(|row| row.integer(column))
        .fold(0.0, |sum, whole| sum + whole as f64)
}

/// How a column's known values differ between ranks.
pub struct Extremes {
    pub mean: f64,
    /// This and `min` each have the value, and the first rank that has it.
    pub max: (f64, Option<u64>),
    pub min: (f64, Option<u64>),
}

impl Extremes {
    pub fn of<'t, 'a: 't>(ranks: impl Iterator<Item = Row<'t, 'a>>, column: Col) -> Self {
        let (mut count, mut sum) = (0, 0.0);
        let [mut max, mut min] = [(f64::NAN, None); 2];
        for (value, rank) in ranks.map(|row| (row.number(column), row.integer(Col::Rank))) {
            if !value.is_nan() {
                max = if count == 0 || value > max.0 { (value, rank) } else { max };
                min = if count == 0 || value < min.0 { (value, rank) } else { min };
                (count, sum) = (count + 1, sum + value);
            }
        }
        Self { mean: sum / f64::from(count), max, min }
    }
}
