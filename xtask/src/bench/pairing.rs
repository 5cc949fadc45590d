//! Runs the arms of a benchmark in turn, and compares them round by round.

use std::array;

use anyhow::{Context, Result, ensure};

/// One way to run a workload: its name, and a function that runs it once and gives a figure.
pub type Arm<'a> = (&'static str, &'a mut dyn FnMut() -> Result<f64>);

/// An arm's figure in each round.
pub struct Series {
    pub name: &'static str,
    pub values: Vec<f64>,
}

pub struct Spread {
    pub min: f64,
    pub median: f64,
    pub max: f64,
}

type Measure<'a, const M: usize> = Box<dyn FnMut() -> Result<[f64; M]> + 'a>;

/// Any number of arms, each run of which gives `M` figures.
#[derive(Default)]
pub struct Arms<'a, const M: usize>(Vec<(&'static str, Measure<'a, M>)>);

impl<'a, const M: usize> Arms<'a, M> {
    pub fn add(&mut self, name: &'static str, measure: impl FnMut() -> Result<[f64; M]> + 'a) {
        self.0.push((name, Box::new(measure)));
    }

    /// Gives each figure's series, in the order of the arms.
    ///
    /// Each round runs every arm and starts one arm later, so a drift in speed favours none.
    pub fn run(mut self, rounds: usize) -> Result<[Vec<Series>; M]> {
        let empty = |&(name, _): &(_, _)| Series { name, values: Vec::new() };
        let mut figures: [Vec<_>; M] = array::from_fn(|_| self.0.iter().map(empty).collect());
        let count = self.0.len();
        for round in 0..rounds {
            for arm in (round..round + count).map(|turn| turn % count) {
                let (name, measure) = &mut self.0[arm];
                let values = measure().context(*name)?;
                let shown = values.map(|value| format!("{value:.3}")).join(", ");
                let is_sound = values.iter().all(|&value| value.is_finite() && value > 0.0);
                ensure!(is_sound, "{name}: {shown} is no measurement");
                eprintln!("round {} of {rounds}, {name}: {shown}", round + 1);
                for (series, value) in figures.iter_mut().zip(values) {
                    series[arm].values.push(value);
                }
            }
        }
        Ok(figures)
    }
}

/// As [`Arms::run`], for a fixed number of arms with one figure each.
pub fn interleave<const N: usize>(rounds: usize, arms: [Arm; N]) -> Result<[Series; N]> {
    let mut all = Arms::default();
    for (name, measure) in arms {
        all.add(name, move || Ok([measure()?]));
    }
    let [series] = all.run(rounds)?;
    series.try_into().ok().context("an arm has no series")
}

impl Series {
    pub fn spread(&self) -> Spread {
        Spread::of(self.values.clone())
    }

    /// What this arm adds to `base` in each round.
    pub fn less(&self, base: &Self) -> Self {
        let values = self.values.iter().zip(&base.values).map(|(value, base)| value - base);
        Self { name: self.name, values: values.collect() }
    }

    /// Ratios within a round, whose two runs met the machine in much the same state.
    /// A peer that seems to add nothing gives an infinite ratio, so that noise meets no target.
    pub fn over(&self, base: &Self) -> Spread {
        let ratio =
            |(value, &base): (&f64, &f64)| if base > 0.0 { value / base } else { f64::INFINITY };
        Spread::of(self.values.iter().zip(&base.values).map(ratio).collect())
    }
}

impl Spread {
    fn of(mut values: Vec<f64>) -> Self {
        values.sort_by(f64::total_cmp);
        let last = values.len() - 1;
        let median = values[last / 2].midpoint(values[last.div_ceil(2)]);
        Self { min: values[0], median, max: values[last] }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn each_round_starts_one_arm_later() -> Result<()> {
        let clock = Cell::new(1.0);
        let tick = || Ok(clock.replace(clock.get() + 1.0));
        let [mut a, mut b, mut c] = [tick; 3];
        let turns = interleave(3, [("a", &mut a), ("b", &mut b), ("c", &mut c)])?;
        assert_eq!(turns.map(|arm| arm.values), [[1., 6., 8.], [2., 4., 9.], [3., 5., 7.]]);
        Ok(())
    }

    #[test]
    fn added_costs_are_over_the_plain_run_of_their_round() -> Result<()> {
        let mut arms = Arms::default();
        for (name, values) in
            [("plain", [5., 9., 8.]), ("ours", [7., 12., 9.]), ("peer", [13., 15., 7.])]
        {
            let mut rounds = values.into_iter();
            arms.add(name, move || Ok([1.0, rounds.next().context("too many rounds")?]));
        }
        let [_, series] = arms.run(3)?;
        let ratio = series[1].less(&series[0]).over(&series[2].less(&series[0]));
        assert_eq!((ratio.min, ratio.median, ratio.max), (0.25, 0.5, f64::INFINITY));
        Ok(())
    }

    #[test]
    fn ratios_are_taken_within_rounds() {
        let series = |values: [f64; 4]| Series { name: "", values: values.into() };
        let ratio = series([8., 2., 30., 4.]).over(&series([1., 2., 10., 2.]));
        assert_eq!((ratio.min, ratio.median, ratio.max), (1.0, 2.5, 8.0));
    }
}
