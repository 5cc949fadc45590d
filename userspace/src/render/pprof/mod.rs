//! pprof's format: a gzipped protocol buffer with a sample type for each metric.

mod proto;

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use super::words::inert;
use crate::analyze::Analysis;
use crate::analyze::columns::Unit;
use crate::analyze::paths::step::{FrameNamer, PathStep};
use crate::analyze::paths::{Metric, MetricSource, caveats};
use crate::profile::Interner;

/// Writes the profile. pprof shows `metric` unless it is asked for another.
pub fn write<'a>(
    analysis: &'a Analysis<'a>,
    sources: &[&MetricSource<'a>],
    metric: Metric,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (profile, mut lookup) = (analysis.profile, LookupTables::default());
    // The format reserves the first string.
    lookup.text("");
    // pprof takes the first mapping for the main program, which is where the outermost frames
    // mostly are.
    let namer = FrameNamer::new(profile);
    let outermost = sources.first().and_then(|source| {
        let heaviest = source.paths().max_by_key(|path| path.values.first().copied())?;
        heaviest.steps.into_iter().rev().find_map(|step| namer.function(step).module)
    });
    lookup.mapping(outermost);

    let metrics: Vec<_> = sources.iter().flat_map(|source| &source.metrics).collect();
    let ranks = analysis.ranks_by_process();
    let (mut samples, mut steps, mut first) = (Vec::new(), Interner::default(), 0);
    for source in sources {
        for path in source.paths() {
            let mut value = vec![0; metrics.len()];
            value[first..].iter_mut().zip(path.values).for_each(|(to, from)| *to = signed(from));
            let mut label = Vec::new();
            if let Some(thread) = path.thread.map(|id| &profile.threads[id]) {
                let process = &profile.processes[thread.process];
                label.push(lookup.label("host", &profile.runs[process.run].host));
                label.push(lookup.label("process", &process.name));
                label.push(lookup.label("thread", &thread.name));
                if let Some((world, rank)) = ranks.get(&thread.process) {
                    label.push(lookup.label("rank", &rank.to_string()));
                    if analysis.has_several_worlds() {
                        label.push(lookup.label("world", &world.to_string()));
                    }
                }
            }
            let ids = path.steps.into_iter().map(|step| steps.id(step).index() as u64 + 1);
            samples.push(proto::Sample { location_id: ids.collect(), value, label });
        }
        first += source.metrics.len();
    }

    let location =
        (1..).zip(steps.list.iter()).map(|(id, &step)| lookup.location(&namer, id, step));
    let started_s = profile.runs.iter().map(|run| run.started_s).min().unwrap_or(0);
    let message = proto::Profile {
        location: location.collect(),
        sample: samples,
        sample_type: metrics.iter().map(|&&each| lookup.value_type(each)).collect(),
        default_sample_type: lookup.text(metric.name()),
        period_type: Some(lookup.value_type(Metric::CpuTime)),
        period: signed(profile.cpu.period_ns),
        time_nanos: signed(started_s.saturating_mul(1_000_000_000)),
        duration_nanos: signed(profile.runs.iter().map(|run| run.duration_ns).max().unwrap_or(0)),
        comment: caveats(profile, sources).iter().map(|note| lookup.text(note)).collect(),
        ..proto::Profile::default()
    };
    let mut packer = GzEncoder::new(out, Compression::default());
    packer.write_all(&lookup.complete(message).encode_to_vec())?;
    packer.finish().map(drop)
}

fn signed(value: u64) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

/// The strings, functions and binaries that samples and locations refer to by number.
#[derive(Default)]
struct LookupTables {
    texts: Interner<String>,
    /// Each function has the numbers of its name and of its file.
    functions: Interner<(i64, i64)>,
    binaries: Interner<i64>,
}

impl LookupTables {
    /// Returns the number of a string. The string is escaped, because pprof prints names to the
    /// terminal as they are.
    fn text(&mut self, text: &str) -> i64 {
        self.texts.id(inert(text)).index() as i64
    }

    fn label(&mut self, key: &str, text: &str) -> proto::Label {
        proto::Label { key: self.text(key), text: self.text(text) }
    }

    fn value_type(&mut self, metric: Metric) -> proto::ValueType {
        let unit = if metric.unit() == Unit::Nanoseconds { "nanoseconds" } else { "count" };
        proto::ValueType { name: self.text(metric.name()), unit: self.text(unit) }
    }

    fn mapping(&mut self, binary: Option<&str>) -> u64 {
        let path = binary.map(|path| self.text(path));
        path.map_or(0, |path| self.binaries.id(path).index() as u64 + 1)
    }

    fn location(&mut self, namer: &FrameNamer, id: u64, step: PathStep) -> proto::Location {
        let lines = namer.frames(step).into_iter().map(|(function, line)| {
            let file = line.file.or(function.file).unwrap_or_default();
            let function = (self.text(&function.name), self.text(file));
            proto::Line {
                function_id: self.functions.id(function).index() as u64 + 1,
                line: line.number.map_or(0, i64::from),
            }
        });
        proto::Location {
            id,
            line: lines.collect(),
            mapping_id: self.mapping(namer.function(step).module),
            address: namer.location(step).map_or(0, |location| location.offset),
        }
    }

    fn complete(self, message: proto::Profile) -> proto::Profile {
        let function = (1..)
            .zip(self.functions.list.iter())
            .map(|(id, &(name, filename))| proto::Function { id, name, filename });
        // With these flags pprof does not look for the binaries.
        let mapping = (1..).zip(self.binaries.list.iter()).map(|(id, &filename)| proto::Mapping {
            id,
            filename,
            has_functions: true,
            has_filenames: true,
            has_line_numbers: true,
            has_inline_frames: true,
        });
        proto::Profile {
            function: function.collect(),
            mapping: mapping.collect(),
            string_table: self.texts.list.to_vec(),
            ..message
        }
    }
}
