//! Tests of how the text report, mpiP's format and the HTML page show hand-made profiles.

use serde_json::{Value, json};

use super::text::{self, Extent, Palette};
use super::{html, mpip};
use crate::analyze::Analysis;
use crate::analyze::fixtures::*;
use crate::profile::Profile;
use crate::profile::mpi::{MessageTotals, Peer};

fn written(write: impl FnOnce(&mut Vec<u8>) -> std::io::Result<()>) -> String {
    let mut out = Vec::new();
    write(&mut out).unwrap();
    String::from_utf8(out).unwrap()
}

/// Gives the text report, with one space between any two words.
fn text_report(profile: &Profile) -> String {
    let (extent, palette) = (Extent::Everything { rows: 20 }, Palette { has_colour: false });
    let text = written(|out| text::write(&Analysis::new(profile), &extent, palette, out));
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn mpip_report(profile: &Profile) -> String {
    written(|out| mpip::write(&Analysis::new(profile), &mpip::Options::default(), out))
}

fn page_data(profile: &Profile) -> Value {
    let page = written(|out| html::write(&Analysis::new(profile), out));
    let element = page.split_once("id=\"data\"").unwrap().1.split_once('>').unwrap().1;
    serde_json::from_str(element.split_once("</script>").unwrap().0).unwrap()
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no `{part}` in:\n{text}");
}

#[test]
fn a_sampled_time_is_marked_as_an_estimate() {
    let profile = sampled_rank(&[("Send", sampled(50, 200))]);
    assert_has(&text_report(&profile), "Send ~200 ms 20.0% 0.00 50 400 B");
    assert_has(&mpip_report(&profile), "Times are estimates at sites 1");
}

#[test]
fn a_note_says_why_times_are_unknown() {
    let mut profile = sampled_rank(&[("Barrier", sampled(10, 0))]);
    add_rank(&mut profile, (0, 1), 1000, &[("Barrier", timed(10, 620))]);
    profile.cpu.period_ns = 0;
    assert_has(&text_report(&profile), "no MPI times without cpu in --collect");
}

#[test]
fn counts_from_bursts_are_marked_as_estimates_and_not_as_lower_bounds() {
    let profile = rank_in_bursts();
    let (text, mpip) = (text_report(&profile), mpip_report(&profile));
    assert_eq!(text.matches("~50 ~400 B").count(), 3, "{text}");
    assert_has(&mpip, "Counts and sums are estimates at sites 1");
    assert!(!text.contains(">=") && !mpip.contains("lower bounds"), "{text}{mpip}");
}

#[test]
fn the_pages_share_of_mpi_has_the_unfinished_calls() {
    let mut profile = recording();
    add_rank(&mut profile, (0, 0), 10_000, &[("Barrier", timed(1, 1000))]);
    add_rank(&mut profile, (0, 1), 10_000, &[("Barrier", timed(1, 1000))]);
    hang(&mut profile, "Recv", 7000, 0);
    assert_eq!(page_data(&profile)["totals"]["mpi_percent"], 45.0);
}

#[test]
fn the_mpi_time_of_a_threaded_rank_is_marked_as_an_estimate() {
    let profile = listener(2000);
    assert_has(&text_report(&profile), "2.00 s ~20.0 ms 1.0%");
    assert_has(&mpip_report(&profile), "Tasks whose threads make their MPI time an estimate: 1");
}

#[test]
fn text_names_worlds_only_if_there_are_several() {
    let mut profile = two_jobs();
    assert_has(&text_report(&profile), "World Rank Host");
    assert_has(&text_report(&profile), "Note: there are 2 MPI worlds");
    profile.mpi.ranks.truncate(2);
    assert!(!text_report(&profile).to_lowercase().contains("world"));
}

#[test]
fn an_imbalance_names_its_world() {
    let mut profile = two_jobs();
    profile.mpi.ranks[2].sites[0].1 = timed(10, 3000);
    assert_has(&text_report(&profile), "World 1: Outside MPI, rank 1 works for 3.00 s");
}

#[test]
fn a_hang_counts_only_the_ranks_of_its_world() {
    let mut profile = two_jobs();
    hang(&mut profile, "Recv", 2500, 0);
    assert_has(&text_report(&profile), "rank 1 in Recv at a.c:2; 1 rank in no such call.");
}

#[test]
fn mpips_format_has_the_largest_world_and_says_so() {
    let report = mpip_report(&two_jobs());
    assert_has(&report, "This is world 1, the largest of several");
    assert_has(&report, "   *          8          2    25.00");
    assert_eq!(report.matches("MPI Task Assignment").count(), 2);
}

#[test]
fn the_page_draws_each_world_by_itself() {
    let mut profile = two_jobs();
    for (sender, calls) in [(0, 3), (2, 5)] {
        let totals = MessageTotals { calls, ..MessageTotals::default() };
        profile.mpi.ranks[sender].traffic.peers.push((Peer::World(1), totals));
    }
    let data = page_data(&profile);
    for (index, number, messages) in [(0, 1, 5), (1, 0, 3)] {
        assert_eq!(data["worlds"][index]["number"], number);
        assert_eq!(data["worlds"][index]["peers"]["cells"], json!([[0, 1, messages, 0, 0]]));
    }
    assert_eq!(data["spreads"]["1"]["world"], 1);
    assert_eq!(data["spreads"]["1"]["least"], json!([1000 * MS, 0]));
}

#[test]
fn only_the_built_in_costs_bring_the_advice_to_calibrate() {
    for (origin, is_advised) in [("built-in defaults", true), ("/opt/built-in/costs.toml", false)] {
        let mut profile = lone_rank(1000, &[]);
        let entry = json!({"costs": [{"ns": 1.0}, {"ns": 1.0}, {"ns": 1.0}], "origin": origin});
        let counters = json!({
            "events": [{"name": "page-faults"}],
            "totals": [[7, 1.0]],
            "pricing": {"costs": {"events": {"page-faults": entry}}},
        });
        profile.counters = serde_json::from_value(counters).unwrap();
        assert_has(&text_report(&profile), &format!("Costs: {origin}."));
        assert_eq!(text_report(&profile).contains("`sonde calibrate`"), is_advised);
        assert_eq!(page_data(&profile)["totals"]["built_in_costs"], is_advised);
    }
}
