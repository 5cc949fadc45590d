//! What each thread has gained on each CPU.
//!
//! Turns and moves are exact, since each has a record. Any other event has one exact count for all the heirs of a
//! thread. Each of them gets what its samples stand for, and a share of the rest by its time.

use bytemuck::Zeroable;
use hashbrown::HashMap;
use sonde_common::counters::{CounterTotals, Key, MAX_EVENTS};
use sonde_common::sample::EventKind;
use sonde_common::task::Pid;

use super::events::{Events, Purpose};

#[derive(Default)]
pub struct Counts {
    pub is_wanted: bool,
    /// The counters with these indexes count moves to another CPU.
    pub migrations: Vec<usize>,
    rows: HashMap<Key, CounterTotals>,
    /// The key is the id of an event.
    pools: HashMap<u64, Pool>,
    /// The heirs of each thread have run this long on each CPU, since the counts were last shared out.
    recent_ns: HashMap<(Pid, u32), HashMap<Key, u64>>,
    /// All threads have run this long, and each counter has had a register for that long.
    ran_ns: u64,
    running_ns: [Option<u64>; MAX_EVENTS],
}

#[derive(Default)]
struct Pool {
    /// This much of the event's count and of its time has been shared out.
    shared: u64,
    running_ns: u64,
    /// These are the periods of the samples since then.
    periods: HashMap<Key, u64>,
}

impl Counts {
    pub fn row(&mut self, key: Key, first_ns: u64) -> Option<&mut CounterTotals> {
        let fresh = || CounterTotals { first_ns, ..CounterTotals::zeroed() };
        self.is_wanted.then(|| self.rows.entry(key).or_insert_with(fresh))
    }

    pub fn add_run(&mut self, subject: Pid, key: Key, from_ns: u64, to_ns: u64) {
        let ran_ns = to_ns.saturating_sub(from_ns);
        self.ran_ns += ran_ns;
        if let Some(row) = self.row(key, from_ns) {
            row.ran_ns += ran_ns;
            *self.recent_ns.entry((subject, key.cpu)).or_default().entry(key).or_default() +=
                ran_ns;
        }
    }

    pub fn add_migration(&mut self, key: Key, time_ns: u64) {
        for index in self.migrations.clone() {
            self.row(key, time_ns).into_iter().for_each(|row| row.readings[index].value += 1);
        }
    }

    pub fn add_sample(&mut self, event: u64, key: Key, period: u64) {
        *self.pools.entry(event).or_default().periods.entry(key).or_default() += period;
    }

    pub fn share_out(&mut self, events: &Events) {
        let recent_ns = std::mem::take(&mut self.recent_ns);
        for (id, open) in &events.open {
            let is_it =
                |&index: &usize| open.purpose == Purpose::Events(EventKind::overflow(index as u32));
            let Some(index) = (0..MAX_EVENTS).find(is_it) else { continue };
            let (pool, Ok(reading)) = (self.pools.entry(*id).or_default(), open.event.reading())
            else {
                continue;
            };
            let running_ns = std::mem::replace(&mut pool.running_ns, reading.running_ns);
            *self.running_ns[index].get_or_insert(0) +=
                reading.running_ns.saturating_sub(running_ns);
            let (periods, rest) =
                (std::mem::take(&mut pool.periods), reading.value.saturating_sub(pool.shared));
            let sampled = periods.values().sum::<u64>().min(rest);
            let times = recent_ns
                .get(&(open.subject, open.cpu))
                .into_iter()
                .flat_map(|own| parts(rest - sampled, own));
            for (key, part) in parts(sampled, &periods).chain(times) {
                pool.shared += part;
                self.rows
                    .get_mut(&key)
                    .into_iter()
                    .for_each(|row| row.readings[index].value += part);
            }
        }
    }

    /// Forgets what was counted before the recording.
    pub fn clear(&mut self) {
        (self.rows, self.ran_ns, self.running_ns) = Default::default();
    }

    /// Takes each thread to have had a register for the same share of its time.
    pub fn rows(&self) -> Vec<(Key, CounterTotals)> {
        // The two times come from different clocks, so they never quite agree.
        const WHOLE: f64 = 0.95;
        let shares = self.running_ns.map(|own| {
            let share = own.map(|running_ns| running_ns as f64 / self.ran_ns.max(1) as f64);
            share.filter(|&share| share < WHOLE)
        });
        let row = |(&key, &totals): (&Key, &CounterTotals)| {
            let (mut totals, ran_ns) = (totals, totals.ran_ns);
            for (reading, share) in totals.readings.iter_mut().zip(shares) {
                reading.enabled_ns = ran_ns;
                reading.running_ns = share.map_or(ran_ns, |share| (ran_ns as f64 * share) as u64);
            }
            (key, totals)
        };
        self.rows.iter().map(row).collect()
    }

    pub fn release(&mut self, key: Key) {
        self.rows.remove(&key);
    }
}

/// Divides a count by weights, and loses none of it.
fn parts(mut count: u64, weights: &HashMap<Key, u64>) -> impl Iterator<Item = (Key, u64)> {
    let mut whole: u64 = weights.values().sum();
    weights.iter().map(move |(&key, &weight)| {
        let part = (u128::from(count) * u128::from(weight) / u128::from(whole.max(1))) as u64;
        (count, whole) = (count - part, whole - weight);
        (key, part)
    })
}
