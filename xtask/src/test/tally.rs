//! Counts tests from what their runner printed. Stable Rust has no other report of them.

#[derive(Debug, Default, PartialEq)]
pub struct Tally {
    pub passed: usize,
    pub failed: usize,
    /// The name of each ignored test, and the reason that it gave.
    pub ignored: Vec<(String, String)>,
}

impl Tally {
    /// `output` may hold the runs of several test programs.
    pub fn of(output: &str) -> Self {
        let mut tally = Self::default();
        for line in output.lines() {
            if let Some(totals) = line.strip_prefix("test result: ") {
                let count = |what| {
                    let part = totals.split(';').find_map(|part| part.strip_suffix(what))?;
                    part.rsplit(' ').next()?.parse::<usize>().ok()
                };
                tally.passed += count(" passed").unwrap_or(0);
                tally.failed += count(" failed").unwrap_or(0);
            } else if let Some(test) = line.strip_prefix("test ")
                && let Some((name, reason)) = test.split_once(" ... ignored")
            {
                tally.ignored.push((name.into(), reason.trim_start_matches([',', ' ']).into()));
            }
        }
        tally
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_runs_of_several_programs_add_up() {
        let output = "test a ... ok\ntest b ... ignored\n\
                      test result: ok. 1 passed; 0 failed; 1 ignored; 0 measured\n\
                      test c::d ... ignored, needs root, and more\n\
                      test result: FAILED. 12 passed; 3 failed; 1 ignored; 0 measured\n";
        let ignored = [("b", ""), ("c::d", "needs root, and more")];
        let ignored = ignored.map(|(name, reason)| (name.into(), reason.into())).into();
        assert_eq!(Tally::of(output), Tally { passed: 13, failed: 3, ignored });
    }
}
