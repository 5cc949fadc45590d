//! Tests of the ways in which `perf stat` may write the same counts.

use super::*;

const CLEAN: &str = "12.50,msec,task-clock,12500000,100.00,0.9,CPUs utilized\n\
                     4000,,cycles,6000000,50.00,1.2,GHz\n\
                     <not supported>,,branches,0,100.00,,\n";

fn counts(text: &str) -> Vec<(String, Option<u64>)> {
    let counters = read(text).unwrap();
    counters
        .events
        .into_iter()
        .zip(counters.totals)
        .map(|(event, total)| (event.name, total.map(|(count, _)| count)))
        .collect()
}

#[test]
fn each_way_of_writing_gives_the_clean_result() {
    let clean = read(CLEAN).unwrap();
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
        CLEAN.replace("cycles", "CPU-Cycles:u"),
        CLEAN.replace("cycles,", "cycles,0.31%,").replace("GHz\n", "GHz\n,,,,,0.25,stalled cycles per insn\n"),
        "{\"counter-value\" : \"12.500000\", \"unit\" : \"msec\", \"event\" : \"task-clock\", \"pcnt-running\" : 100.00, }\n\
         {\"counter-value\" : \"4000,000000\", \"unit\" : \"\", \"event\" : \"cycles\", \"pcnt-running\" : 50,00, \"metric-value\" : 1,2}\n\
         {\"metric-value\" : 0.25, \"metric-unit\" : \"stalled cycles per insn\"}\n\
         {\"counter-value\" : \"<not supported>\", \"unit\" : \"\", \"event\" : \"branches\"}\n".to_owned(),
    ]);
    variants.iter().for_each(|text| assert_eq!(read(text).unwrap(), clean, "{text}"));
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
