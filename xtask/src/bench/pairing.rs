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

/// Each round runs every arm and starts one arm later, so a drift in speed favours none.
pub fn interleave<const N: usize>(rounds: usize, mut arms: [Arm; N]) -> Result<[Series; N]> {
    let mut series = array::from_fn(|arm| Series { name: arms[arm].0, values: Vec::new() });
    for round in 0..rounds {
        for arm in (round..round + N).map(|turn| turn % N) {
            let (name, measure) = &mut arms[arm];
            let value = measure().context(*name)?;
            ensure!(value.is_finite() && value > 0.0, "{name}: {value} is no measurement");
            eprintln!("round {} of {rounds}, {name}: {value:.3}", round + 1);
            series[arm].values.push(value);
        }
    }
    Ok(series)
}

impl Series {
    pub fn spread(&self) -> Spread {
        Spread::of(self.values.clone())
    }

    /// Ratios within a round, whose two runs met the machine in much the same state.
    pub fn over(&self, base: &Self) -> Spread {
        Spread::of(self.values.iter().zip(&base.values).map(|(value, base)| value / base).collect())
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
    fn ratios_are_taken_within_rounds() {
        let series = |values: [f64; 4]| Series { name: "", values: values.into() };
        let ratio = series([8., 2., 30., 4.]).over(&series([1., 2., 10., 2.]));
        assert_eq!((ratio.min, ratio.median, ratio.max), (1.0, 2.5, 8.0));
    }
}
