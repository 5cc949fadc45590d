//! A function's source lines, each with its figures.

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::{HashMap, HashSet};

use super::columns::Col;
use super::routine::Routine;
use super::table::{Table, percent, total};
use super::wall::Part;
use super::{Analysis, cpu};
use crate::profile::Id;
use crate::profile::code::{Code, Location};

/// A listing has at most this many of the heaviest lines, with this many more on each side.
const HOT_LINES: usize = 12;
const CONTEXT: u32 = 2;

/// A lighter line than this share of the heaviest is not worth its place.
const HOT_SHARE: f64 = 0.02;

#[derive(Clone, Copy, Default)]
struct Figures {
    self_samples: u64,
    total_samples: u64,
    waited_ns: u64,
    mpi_ns: u64,
}

pub struct Listing<'a> {
    pub file: &'a str,
    /// This says why the lines have no text.
    pub problem: Option<&'a str>,
    pub lines: Table<'a>,
}

type Place = (Routine, Id<String>, u32);

/// Gives the listings of those of the `wanted` functions that have lines, one for each source file.
pub fn listings<'a>(
    analysis: &'a Analysis<'a>,
    wanted: &HashSet<Routine>,
) -> HashMap<Routine, Vec<Listing<'a>>> {
    let places = Vec::from_iter(figures(analysis, wanted));
    let mut all = HashMap::<_, Vec<_>>::new();
    for lines in places.chunk_by(|(a, _), (b, _)| (a.0, a.1) == (b.0, b.1)) {
        let (routine, file, _) = lines[0].0;
        let lines = lines.iter().map(|&((.., line), figures)| (line, figures)).collect();
        all.entry(routine).or_default().push(listing(analysis, file, &lines));
    }
    all
}

fn figures(analysis: &Analysis, wanted: &HashSet<Routine>) -> BTreeMap<Place, Figures> {
    let (profile, mut all) = (analysis.shown(), BTreeMap::<_, Figures>::new());
    let mut add = |locations: &mut dyn Iterator<Item = Id<Location>>,
                   amount,
                   figure: fn(&mut Figures) -> &mut u64| {
        // A line that recursion repeats on one stack counts once.
        let places: BTreeSet<_> =
            locations.flat_map(|at| places(&profile.code, at, wanted)).collect();
        for place in places {
            let sum = figure(all.entry(place).or_default());
            *sum = sum.saturating_add(amount);
        }
    };
    for &(sample, count) in &profile.cpu.samples {
        let stack = || profile.stacks.locations(sample.stack);
        add(&mut stack().take(usize::from(!sample.in_kernel)), count, |own| &mut own.self_samples);
        add(&mut stack(), count, |own| &mut own.total_samples);
    }
    for (wait, time_ns) in &profile.waits.places {
        if matches!(Part::of_wait(wait), Part::Io | Part::Lock | Part::Sleep) {
            add(&mut profile.stacks.locations(wait.stack), *time_ns, |own| &mut own.waited_ns);
        }
    }
    for group in &analysis.mpi().sites {
        let time_ns = group.all.time_ns.unwrap_or(0);
        add(&mut group.site.stack.iter().copied(), time_ns, |own| &mut own.mpi_ns);
    }
    all
}

fn places(
    code: &Code,
    location: Id<Location>,
    wanted: &HashSet<Routine>,
) -> impl Iterator<Item = Place> {
    code.locations[location].frames.iter().filter_map(|frame| {
        let routine = Some(Routine::Named(frame.function?)).filter(|own| wanted.contains(own))?;
        Some((routine, frame.file?, frame.line.filter(|&line| line > 0)?))
    })
}

fn listing<'a>(
    analysis: &'a Analysis<'a>,
    file: Id<String>,
    lines: &BTreeMap<u32, Figures>,
) -> Listing<'a> {
    let profile = analysis.shown();
    let weight = |own: &Figures| {
        total([own.total_samples.saturating_mul(profile.cpu.period_ns), own.waited_ns])
            .max(own.mpi_ns)
    };
    let mut hot: Vec<_> = lines.iter().map(|(&line, own)| (weight(own), line)).collect();
    hot.sort_unstable_by(|a, b| b.cmp(a));
    let least = hot.first().map_or(0.0, |&(weight, _)| HOT_SHARE * weight as f64);
    let hot = hot.iter().take(HOT_LINES).filter(|&&(weight, _)| weight as f64 >= least);

    let last = lines.keys().last().map_or(0, |&line| line as usize);
    let text = text_of(&profile.code, file).and_then(|text| {
        let text: Vec<_> = text.lines().take(last + CONTEXT as usize).collect();
        if text.len() < last { Err("it has fewer lines than the code refers to") } else { Ok(text) }
    });
    let (context, end) = text.as_ref().map_or((0, u32::MAX), |text| (CONTEXT, text.len() as u32));
    let around = |&(_, line): &(u64, u32)| {
        line.saturating_sub(context).max(1)..=line.saturating_add(context).min(end)
    };
    let rows = hot.flat_map(around).collect::<BTreeSet<_>>().into_iter().map(|line| {
        let words = text.as_ref().ok().and_then(|text| text.get(line as usize - 1).copied());
        (line, words, lines.get(&line).copied().unwrap_or_default())
    });
    let (all, if_any) = (cpu::samples(profile), |amount: u64| (amount > 0).then_some(amount));
    let table = Table::of(rows)
        .column(Col::SelfPercent, move |(.., own)| percent(if_any(own.self_samples)?, all))
        .column(Col::TotalPercent, move |(.., own)| percent(if_any(own.total_samples)?, all))
        .column(Col::MpiNs, move |(.., own)| if_any(own.mpi_ns))
        .column(Col::WaitedNs, move |(.., own)| if_any(own.waited_ns))
        .column(Col::Line, |(line, ..)| line)
        .column(Col::Text, |(_, words, _)| {
            words.map(|words| words.trim_end().replace('\t', "    "))
        });
    Listing { file: &profile.code.paths[file], problem: text.err(), lines: table.build() }
}

fn text_of(code: &Code, file: Id<String>) -> Result<&str, &str> {
    let source = code.sources.iter().find(|source| source.path == file);
    let source =
        source.ok_or("the recording could not read it, so its version cannot be checked")?;
    source.digest.as_ref().ok_or("it was newer than the code that ran")?;
    source.text.as_deref().ok_or(source.problem.as_deref().unwrap_or("source was left out"))
}
