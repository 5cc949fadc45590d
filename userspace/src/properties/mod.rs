//! Property tests of all that sonde reads. Their seed is fixed, unless `PROPTEST_RNG_SEED` gives one.

mod binaries;
mod generate;
mod merging;
mod profiles;
mod texts;

use clap::{Args, FromArgMatches};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};

use crate::analyze::TableId;
use crate::analyze::scaling::{Point, Scaling};
use crate::cli::show::ShowOptions;
use crate::profile::Profile;
use crate::store::file;

const FIXTURE: &[u8] = include_bytes!("../../../tests/fixtures/v1.sonde");
const HEADER_BYTES: usize = 20;

fn config(cases: u32) -> Config {
    let asked = Config::default();
    let is_set = |name| std::env::var_os(name).is_some();
    Config {
        cases: if is_set("PROPTEST_CASES") { asked.cases } else { cases },
        rng_seed: if is_set("PROPTEST_RNG_SEED") { asked.rng_seed } else { RngSeed::Fixed(1) },
        failure_persistence: None,
        max_shrink_iters: 100,
        ..asked
    }
}

fn read(json: &[u8]) -> anyhow::Result<Profile> {
    let packed = [&FIXTURE[..HEADER_BYTES], &zstd::encode_all(json, 1)?].concat();
    file::decode(&packed[..], file::MAX_BYTES)
}

/// Generates bytes to write over some data, and the places to write them.
fn corruptions() -> impl Strategy<Value = Vec<(Index, Vec<u8>)>> {
    let bytes = prop_oneof![
        prop::collection::vec(any::<u8>(), 1..3),
        (1..9usize).prop_map(|count| vec![0xff; count]),
        (1..9usize).prop_map(|count| vec![0; count]),
    ];
    prop::collection::vec((any::<Index>(), bytes), 1..12)
}

fn corrupted(data: &[u8], corruptions: &[(Index, Vec<u8>)]) -> Vec<u8> {
    let mut data = data.to_vec();
    for (at, bytes) in corruptions {
        let at = at.index(data.len());
        data[at..].iter_mut().zip(bytes).for_each(|(old, new)| *old = *new);
    }
    data
}

/// Shows every table, and every format that `--format` knows. A format may refuse a profile that
/// lacks its subject, but text and JSON may not.
fn show_every_way(profile: &Profile) {
    let command = ShowOptions::augment_args(clap::Command::new("report"));
    let show = |words: &[&str]| {
        let words = [&["report", "-o", "/dev/null"], words].concat();
        let show = ShowOptions::from_arg_matches(&command.clone().get_matches_from(words))?;
        show.check(&[])?.show(profile.clone(), "sonde report")
    };
    let option = command.get_arguments().find(|option| option.get_id() == "format").unwrap();
    for format in option.get_possible_values() {
        let outcome = show(&["--format", format.get_name()]);
        assert!(outcome.is_ok() || !["text", "json"].contains(&format.get_name()), "{outcome:?}");
    }
    show(&["--all"]).unwrap();
    let _ = show(&["--function", "*"]);
    let point =
        |size| Point::of(&crate::analyze::Analysis::folded(profile), "run".into(), Some(size));
    let scaling = Scaling::of(vec![point(1), point(2)], false).unwrap();
    let palette = crate::render::text::Palette { has_colour: false };
    crate::render::text::scaling::write(&scaling, &[], 9, palette, &mut std::io::sink()).unwrap();
    let extras = "--fixed-point --large-messages --collective-histogram --point-to-point-histogram";
    let outcome = show(&[vec!["--format", "mpip"], extras.split(' ').collect()].concat());
    assert_eq!(outcome.is_ok(), !profile.mpi.ranks.is_empty());
    show(&TableId::ALL.iter().flat_map(|id| ["--table", id.name()]).collect::<Vec<_>>()).unwrap();
    let analysis = crate::analyze::Analysis::new(profile);
    for &id in TableId::ALL {
        crate::render::csv::write(&analysis.table(id), &mut std::io::sink()).unwrap();
    }
    crate::session::client::summary(&file::encode(profile).unwrap(), &Default::default()).unwrap();
}
