//! The tables that the report draws on, joined by site.

use std::borrow::Cow;

use hashbrown::HashMap;

use crate::analyze::Analysis;
use crate::analyze::table::{Cell, Table};

/// A kind of bytes: its column, and what each section calls it.
pub struct Volume {
    pub column: &'static str,
    pub top: &'static str,
    pub share: &'static str,
    pub verbose: &'static str,
    pub concise: &'static str,
}

pub const SENT: Volume = Volume {
    column: "sent_bytes",
    top: "Sent Message",
    share: "Sent%",
    verbose: "Message Sent statistics (all, sent bytes)",
    concise: "Message Sent statistics (all callsites, sent bytes)",
};

pub const IO: Volume = Volume {
    column: "io_bytes",
    top: "I/O",
    share: "I/O%",
    verbose: "I/O statistics (all, I/O bytes)",
    concise: "I/O statistics (all callsites, bytes)",
};

pub const RMA: Volume = Volume {
    column: "rma_bytes",
    top: "RMA Origin",
    // So mpiP has it.
    share: "I/O%",
    verbose: "RMA statistics (all, origin bytes)",
    concise: "RMA Target statistics (all callsites, bytes)",
};

pub struct Job<'a> {
    pub analysis: &'a Analysis<'a>,
    pub ranks: Table<'a>,
    sites: Table<'a>,
    site_ranks: Parts<'a>,
    frames: Parts<'a>,
}

/// A table with several rows for each site.
struct Parts<'a> {
    table: Table<'a>,
    by_site: HashMap<Option<u64>, Vec<usize>>,
}

#[derive(Clone, Copy)]
pub struct Row<'t, 'a>(&'t Table<'a>, usize);

pub fn rows<'t, 'a>(table: &'t Table<'a>) -> impl Iterator<Item = Row<'t, 'a>> + Clone {
    (0..table.rows).map(move |index| Row(table, index))
}

impl<'a> Job<'a> {
    pub fn read(analysis: &'a Analysis<'a>) -> Self {
        Self {
            analysis,
            ranks: analysis.table("mpi_ranks"),
            sites: analysis.table("mpi_sites"),
            site_ranks: Parts::new(analysis.table("mpi_site_ranks")),
            frames: Parts::new(analysis.table("mpi_site_frames")),
        }
    }

    /// By number, which is most time first.
    pub fn sites(&self) -> impl Iterator<Item = Row<'_, 'a>> + Clone {
        rows(&self.sites)
    }

    /// The sites that move such bytes, most first.
    pub fn sites_by(&self, volume: &Volume) -> Vec<Row<'_, 'a>> {
        let mut sites: Vec<_> = self.sites().filter(|site| site.has(volume.column)).collect();
        sites.sort_by_cached_key(|site| std::cmp::Reverse(site.whole(volume.column)));
        sites
    }

    pub fn moves(&self, volume: &Volume) -> bool {
        self.sites().any(|site| site.has(volume.column))
    }

    pub fn ranks_of(&self, site: Row) -> impl Iterator<Item = Row<'_, 'a>> + Clone + use<'_, 'a> {
        self.site_ranks.of(site)
    }

    pub fn frames_of(&self, site: Row) -> impl Iterator<Item = Row<'_, 'a>> + use<'_, 'a> {
        self.frames.of(site)
    }

    /// The most frames that a site has. At 0, a site is a whole operation.
    pub fn depth(&self) -> usize {
        self.frames.by_site.values().map(Vec::len).max().unwrap_or(0)
    }
}

impl<'a> Parts<'a> {
    fn new(table: Table<'a>) -> Self {
        let mut by_site = HashMap::<_, Vec<_>>::new();
        rows(&table).for_each(|row| by_site.entry(row.whole("site")).or_default().push(row.1));
        Self { table, by_site }
    }

    fn of(&self, site: Row) -> impl Iterator<Item = Row<'_, 'a>> + Clone + use<'_, 'a> {
        let indices = self.by_site.get(&site.whole("site")).into_iter().flatten();
        indices.map(|&index| Row(&self.table, index))
    }
}

impl<'a> Row<'_, 'a> {
    pub fn cell(self, column: &str) -> Cell<'a> {
        self.0.cell(self.1, column)
    }

    pub fn whole(self, column: &str) -> Option<u64> {
        if let Cell::Whole(whole) = self.cell(column) { Some(whole) } else { None }
    }

    /// NaN if it is unknown, and so is whatever is computed from it.
    pub fn real(self, column: &str) -> f64 {
        match self.cell(column) {
            Cell::Whole(whole) => whole as f64,
            Cell::Real(real) => real,
            _ => f64::NAN,
        }
    }

    pub fn text(self, column: &str) -> Option<Cow<'a, str>> {
        if let Cell::Text(text) = self.cell(column) { Some(text) } else { None }
    }

    pub fn is(self, column: &str) -> bool {
        self.cell(column) == Cell::Flag(true)
    }

    /// It is not known to be zero.
    pub fn has(self, column: &str) -> bool {
        self.whole(column) != Some(0)
    }

    pub fn milliseconds(self, column: &str) -> f64 {
        self.real(column) / 1e6
    }

    /// The calls that its bytes are the sum of.
    pub fn sized_calls(self) -> f64 {
        self.real("calls") - self.real("unsized_calls")
    }
}

/// Of the values that are known.
pub fn sum<'t, 'a: 't>(rows: impl IntoIterator<Item = Row<'t, 'a>>, column: &str) -> f64 {
    rows.into_iter().filter_map(|row| row.whole(column)).fold(0.0, |sum, whole| sum + whole as f64)
}

/// How a column's known values differ between ranks.
pub struct Extremes {
    pub mean: f64,
    /// The value, and the first rank that has it.
    pub max: (f64, Option<u64>),
    pub min: (f64, Option<u64>),
}

impl Extremes {
    pub fn of<'t, 'a: 't>(ranks: impl Iterator<Item = Row<'t, 'a>>, column: &str) -> Self {
        let (mut count, mut sum) = (0, 0.0);
        let [mut max, mut min] = [(f64::NAN, None); 2];
        for (value, rank) in ranks.map(|row| (row.real(column), row.whole("rank"))) {
            if !value.is_nan() {
                max = if count == 0 || value > max.0 { (value, rank) } else { max };
                min = if count == 0 || value < min.0 { (value, rank) } else { min };
                (count, sum) = (count + 1, sum + value);
            }
        }
        Self { mean: sum / f64::from(count), max, min }
    }
}
