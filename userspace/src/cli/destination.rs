//! Where tables go, and how much of each: the options that reports and diffs share.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anstream::{AutoStream, ColorChoice};
use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::render::text::Palette;
use crate::store::output::{DEFAULT_MODE, Output};

const DEFAULT_ROWS: usize = 20;

#[derive(clap::Args)]
pub struct Destination {
    /// The most rows of each table in text
    #[arg(long, value_name = "N")]
    pub rows: Option<usize>,
    /// Write to this file, not to standard output
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
}

impl Destination {
    /// Returns the format that the extension of the output file names.
    pub fn format<F: ValueEnum>(&self) -> Option<F> {
        F::from_str(self.output.as_ref()?.extension()?.to_str()?, true).ok()
    }

    /// Returns how many rows text shows of each table. Tables that were asked for by name are shown
    /// whole.
    pub fn most_rows<T>(&self, named: &[T]) -> usize {
        self.rows.unwrap_or(if named.is_empty() { DEFAULT_ROWS } else { usize::MAX })
    }

    /// Fails if the output cannot be written, or would replace one of `inputs`.
    pub fn open(&self, inputs: &[PathBuf]) -> Result<Sink> {
        let Some(path) = &self.output else { return Ok(Sink::Standard) };
        if let Ok(path) = path.canonicalize() {
            let is_it = |input: &PathBuf| input.canonicalize().is_ok_and(|input| input == path);
            ensure!(!inputs.iter().any(is_it), "-o would overwrite the input");
        }
        Output::check(path, DEFAULT_MODE).map(Sink::File)
    }
}

pub enum Sink {
    Standard,
    File(Output),
}

impl Sink {
    pub fn palette(&self) -> Palette {
        let is_standard = matches!(self, Self::Standard);
        Palette {
            has_colour: is_standard && AutoStream::choice(&io::stdout()) != ColorChoice::Never,
        }
    }

    pub fn write(&self, contents: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        match self {
            Self::File(output) => output.write(contents),
            Self::Standard => {
                let mut out = BufWriter::new(io::stdout().lock());
                Ok(contents(&mut out).and_then(|()| out.flush())?)
            }
        }
    }
}
