//! Cost tables and `perf stat` files are read right, or refused.

use proptest::prelude::*;

use super::{config, corrupted, corruptions, show_every_way};
use crate::costs::perf_stat;
use crate::profile::Profile;
use crate::profile::costs::{Cost, CostOrigin, Costs, EventCost};
use crate::profile::counters::{Counters, Pricing};

const TABLE: &str = include_str!("../../../tests/fixtures/v1.costs.toml");

const COUNTS: &str = "# started on Fri\n12.50,msec,task-clock,12500000,100.00,0.9,CPUs utilized\n\
    1.001,CPU0,4000,,cpu_core/cycles/u,0.3%,6000000,50.00,1.2,GHz\n<not counted>,,faults,0,0.00,,\n\
    {\"counter-value\" : \"7.0\", \"unit\" : \"\", \"event\" : \"cs\", \"pcnt-running\" : 50.00}\n";

const PLAIN: &str = " Performance counter stats for 'a':\n 12.50 msec task-clock # 0.9 CPUs utilized\n\
    1.000000001 CPU0 4,000 cycles:u jobs # 1.2 GHz ( +- 0.3% ) (50.00%)\n 1.0 seconds time elapsed\n";

/// Generates variants of `text` in which some pieces are left out, or replaced by words that
/// parsers stumble over.
fn garbled(text: &'static str) -> impl Strategy<Value = String> {
    let words =
        ["", "é", "1e999", "-1", "nan", "1e19", "\"", "[", "/", ",", ":", "\n", "{", "\r", "."];
    let edits = prop::collection::vec(
        (any::<prop::sample::Index>(), prop::sample::select(words.to_vec())),
        1..4,
    );
    let edited = edits.prop_map(move |edits| {
        let marks = |letter: char| !letter.is_alphanumeric();
        let pieces = text.split_inclusive(marks).map(|piece| piece.split_at(piece.len() - 1));
        let mut pieces: Vec<_> = pieces.flat_map(|(word, mark)| [word, mark]).collect();
        edits.into_iter().for_each(|(at, word)| *at.get_mut(&mut pieces) = word);
        pieces.concat()
    });
    let corrupted = corruptions()
        .prop_map(move |marks| String::from_utf8_lossy(&corrupted(text.as_bytes(), &marks)).into());
    prop_oneof![3 => edited, 1 => corrupted]
}

fn table(text: &str) -> anyhow::Result<Costs> {
    let mut costs = Costs::default();
    costs.overlay(text, &CostOrigin::File("table".into())).map(|()| costs)
}

proptest! {
    #![proptest_config(config(500))]

    #[test]
    fn a_garbled_table_is_refused_by_line_or_reads_back(text in garbled(TABLE)) {
        match table(&text) {
            Ok(costs) => prop_assert_eq!(table(&costs.to_string()).unwrap(), costs),
            Err(error) => prop_assert!(error.to_string().starts_with("table, line "), "{}", error),
        }
    }

    #[test]
    fn any_printed_table_reads_back(name in "x[a-z0-9é .\"\\\\/=\t\x7f-]{0,12}", ns in 0.0..1e300) {
        let origin = CostOrigin::File("table".into());
        let entry = EventCost { costs: [0.0, ns, ns * 2.0].map(Cost::Ns), origin };
        let costs = Costs { mhz: Some(ns + 1.0), events: [(name, entry)].into() };
        prop_assert_eq!(table(&costs.to_string()).unwrap(), costs);
    }

    #[test]
    fn counts_add_up_under_any_separator(
        counts in prop::collection::vec(0..1u64 << 48, 1..8),
        separator in prop::sample::select(vec![",", ";", "\t", "|", ":", "::"]),
        end in prop::sample::select(vec!["\n", "\r\n"]),
    ) {
        let line = |(cpu, count)| format!("CPU{cpu},{count},,cycles,1000,100.00,,{end}");
        let text = counts.iter().enumerate().map(line).collect::<String>().replace(',', separator);
        prop_assert_eq!(perf_stat::read(&text).unwrap().counters.totals, [Some((counts.iter().sum(), 1.0))]);
    }

    #[test]
    fn garbled_counts_are_refused_or_can_be_shown(text in prop_oneof![garbled(COUNTS), garbled(PLAIN)]) {
        if let Ok(perf_stat::Counts { counters, .. }) = perf_stat::read(&text) {
            prop_assert!(counters.totals.iter().flatten().all(|(_, share)| share.is_finite()));
            let pricing = Pricing { costs: table(TABLE).unwrap(), ..Pricing::default() };
            show_every_way(&Profile { counters: Counters { pricing, ..counters }, ..Profile::default() });
        }
    }
}
