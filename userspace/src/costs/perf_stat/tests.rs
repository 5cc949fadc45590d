//! Tests of the ways in which `perf stat` may write the same counts.

use super::*;

const CLEAN: &str = "12.50,msec,task-clock,12500000,100.00,0.9,CPUs utilized\n\
                     4000,,cycles,6000000,50.00,1.2,GHz\n\
                     <not supported>,,branches,0,100.00,,\n";

fn counts(text: &str) -> Vec<(String, Option<u64>)> {
    let counters = read(text).unwrap().counters;
    counters
        .events
        .into_iter()
        .zip(counters.totals)
        .map(|(event, total)| (event.name, total.map(|(count, _)| count)))
        .collect()
}

#[test]
fn each_way_of_writing_gives_the_clean_result() {
    let clean = read(CLEAN).unwrap().counters;
    assert_eq!(clean.totals, [Some((12_500_000, 1.0)), Some((4000, 0.5)), None]);
    assert_eq!(clean.events[2].missing.as_deref(), Some(NOT_SUPPORTED));
    let mut variants = [";", "\t", "|", " ", ":", "::", ", "]
        .map(|separator| CLEAN.replace(',', separator))
        .to_vec();
    variants.extend([
        format!("\u{feff}# started on Fri\r\n\r\n{}\n,,,,,,\n", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace(',', ";").replace('.', ","),
        CLEAN.replace('.', ","),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace("cycles", "CPU-Cycles:uk"),
        CLEAN.replace("cycles,", "cycles,0.31%,").replace("GHz\n", "GHz\n,,,,,0.25,stalled cycles per insn\n"),
        "{\"counter-value\" : \"12.500000\", \"unit\" : \"msec\", \"event\" : \"task-clock\", \"pcnt-running\" : 100.00, }\n\
         {\"counter-value\" : \"4000,000000\", \"unit\" : \"\", \"event\" : \"cycles\", \"pcnt-running\" : 50,00, \"metric-value\" : 1,2}\n\
         {\"metric-value\" : 0.25, \"metric-unit\" : \"stalled cycles per insn\"}\n\
         {\"counter-value\" : \"<not supported>\", \"unit\" : \"\", \"event\" : \"branches\"}\n".to_owned(),
    ]);
    variants.iter().for_each(|text| assert_eq!(read(text).unwrap().counters, clean, "{text}"));
}

#[test]
fn intervals_cpus_and_kinds_of_core_add_up_once() {
    let cycles = |count| vec![("cycles".to_owned(), Some(count))];
    assert_eq!(
        counts(
            "  1.001,CPU0,5,,cycles,1,100.00\n  1.001,CPU1,7,,cycles,1,100.00\n  2.002,CPU0,<not counted>,,cycles,0,0.00\n  2.002,CPU1,1,,cycles,1,100.00\n summary,CPU1,8,,cycles,1,100.00\n"
        ),
        cycles(13)
    );
    assert_eq!(counts("S0,4,30,,cycles:u,1,100.00\nS0,4,12,,cycles:k,1,100.00\n"), cycles(42));
    assert_eq!(
        counts("42,,cycles,1,100.00\n30,,cycles:u,1,100.00\n42,,cycles,1,100.00\n"),
        cycles(42)
    );
    assert_eq!(
        counts("1000,,cpu_core/cycles/u,3,75.00\n200,,cpu_atom/cycles/u,1,25.00\n"),
        cycles(800)
    );
    assert_eq!(
        counts("9,,cpu/event=0x3c,umask=0/,1,100.00\n"),
        [("cpu/event=0x3c,umask=0/".to_owned(), Some(9))]
    );
}

const PLAIN: &str = "the program's output, with 5 words
 Performance counter stats for './solver':

             12.50 msec task-clock                #    0.900 CPUs utilized
             4,000      cycles                    #    4.000 GHz        ( +-  0.31% )  (50.00%)
                                                  #    0.25  stalled cycles per insn
   <not supported>      branches
                        TopdownL1                 #     40.0 %  tma_backend_bound

       0.002222222 seconds time elapsed

       0.001000000 seconds user
Some events weren't counted. Try disabling the NMI watchdog:
";

#[test]
fn plain_text_gives_the_clean_result_in_each_locale() {
    let clean = read(CLEAN).unwrap().counters;
    let with = |group: &str, point: &str| {
        PLAIN.replace('.', point).replace("4,000      c", &format!("4{group}000      c"))
    };
    let mut variants =
        [(",", "."), (".", ","), (" ", ","), ("\u{202f}", ","), ("’", "."), ("", ".")]
            .map(|(group, point)| with(group, point))
            .to_vec();
    variants.push(PLAIN.lines().skip(3).collect::<Vec<_>>().join("\r\n"));
    variants.push(PLAIN.replace("12.50 msec task-clock ", "12.500000 task-clock (msec)"));
    variants.iter().for_each(|text| assert_eq!(read(text).unwrap().counters, clean, "{text}"));
    let damaged = read(&PLAIN.replace("4,000   ", "4,x00   ").replace("#    4.000 GHz", ""));
    assert!(damaged.unwrap_err().to_string().starts_with("line 5 "));
}

#[test]
fn plain_intervals_places_and_runs_add_up() {
    let cycles = |count| vec![("cycles".to_owned(), Some(count))];
    let intervals = "#  time  counts unit events\n  1.000000001 CPU0   1,200,000   cycles\n\
        1.000000001 CPU0      #  0.5 per insn\n  2.000000002 CPU0   12,34,567   cycles\n";
    assert_eq!(counts(intervals), cycles(2_434_567));
    let sockets = "S0   4   100   cycles\nS0   4   TopdownL1  #  4.0 %  tma_retiring\nS1   4   200   cycles\n";
    assert_eq!(counts(sockets), cycles(300));
    assert_eq!(counts("  100   cycles   one  # 1 GHz\n  900   cycles   two\n"), cycles(1000));
    assert_eq!(counts(&PLAIN.repeat(3))[1], cycles(12_000)[0]);
}

#[test]
fn lines_of_metrics_are_passed_over_in_each_mode() {
    let metrics = [
        ",2000000,100.00,,,,TopdownL1",
        ",,,,,40.0,%  tma_backend_bound",
        ",1000000,50.00,,,20.0,%  tma_frontend_bound",
        ",,TopdownL1 (cpu_core),2000000,100.00,4.0,%  tma_retiring",
    ];
    for place in ["", "CPU3,", "S0-D0-C1,2,", "  1.000000001,", "  1.000000001,N0,8,", "solver-41,"]
    {
        let lines = ["8000,,cycles,2000000,100.00,0.004,GHz"].into_iter().chain(metrics);
        let text: String = lines.map(|line| format!("{place}{line}\n")).collect();
        assert_eq!(counts(&text), [("cycles".to_owned(), Some(8000))], "{text}");
    }
}

#[test]
fn appended_runs_and_cgroups_add_up_and_a_dropped_row_has_a_note() {
    let run = |count| format!("{count},,cycles,1,100.00,,\n7,,instructions,1,100.00,,\n");
    let appended = read(&[1000, 2000, 3000].map(run).concat()).unwrap();
    assert_eq!(appended.counters.totals, [Some((6000, 1.0)), Some((21, 1.0))]);
    assert!(appended.notes.is_empty());
    assert_eq!(
        counts("100,,cycles,one,1,100.00\n900,,cycles,two,1,100.00\n5,,cs,one,1,100.00\n")[0].1,
        Some(1000)
    );
    let grouped = read(&format!("{}9,,cycles,1,100.00\n", run(5))).unwrap();
    assert!(grouped.notes[0].starts_with("cycles: counted more than once"), "{grouped:?}");
    let uneven = read(&format!("{}# started on Fri\n9,,cycles,1,100.00\n", run(5))).unwrap();
    assert!(uneven.notes[0].starts_with("instructions: counted in only some"), "{uneven:?}");
}

#[test]
fn arms_events_get_their_usual_names() {
    let text = "<not counted>,,armv8_pmuv3_0/cycles/u,0,0.00,,\n8000,,armv8_pmuv3_1/cycles/u,2,100.00,,\n\
        16000,,armv8_cortex_a72/inst_retired/u,2,100.00,,\n";
    assert_eq!(
        counts(text),
        [("cycles".to_owned(), Some(8000)), ("instructions".to_owned(), Some(16_000))]
    );
}

#[test]
fn cycles_of_user_space_alone_are_marked() {
    let lacks = |events: &[&str]| {
        let text: String = events.iter().map(|event| format!("5,,{event},1,100.00\n")).collect();
        read(&text).unwrap().counters.lacks_some_cycles
    };
    assert!(lacks(&["cycles:u"]) && lacks(&["cpu_core/cycles/k"]));
    assert!(!lacks(&["cycles"]) && !lacks(&["cycles:p"]) && !lacks(&["cycles:u", "cycles:k"]));
}

#[test]
fn a_bad_line_is_named() {
    assert!(
        read(&format!("{CLEAN}12x,,cycles,1,100.00,,,\n"))
            .unwrap_err()
            .to_string()
            .starts_with("line 4 ")
    );
    for grouped in
        ["4,000,,cs,1,100.00", "4.000;;cs;1;100,00", "4,,cs,1,063,443,100.00", "4;;cs;1.563;100,00"]
    {
        assert!(read(grouped).unwrap_err().to_string().starts_with("line 1 "), "{grouped}");
    }
    assert!(read("# nothing\n").unwrap_err().to_string().contains("no counts"));
}
