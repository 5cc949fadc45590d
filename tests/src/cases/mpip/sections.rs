//! Reads a report in mpiP's format, and masks what differs from run to run.

use anyhow::{Context, Result, bail, ensure};

/// Which words of a section's rows mean what. They are counted from 0.
struct Shape {
    title: &'static str,
    site: Option<usize>,
    /// The words that hold times, or figures that follow from times.
    varying: &'static [usize],
    /// Neighbours that are equal in this word, once it is masked, may come in any order.
    order: usize,
}

const fn shape(
    title: &'static str,
    site: Option<usize>,
    varying: &'static [usize],
    order: usize,
) -> Shape {
    Shape { title, site, varying, order }
}

/// A section has the first shape whose title is a part of its own.
const SHAPES: &[Shape] = &[
    shape("MPI Time", None, &[1, 2, 3], 0),
    shape("Task Time", None, &[1, 2, 3, 4], 0),
    shape("Callsites", Some(0), &[], 0),
    shape("Aggregate Time", Some(1), &[2, 3, 4, 6], 2),
    shape("Aggregate Collective", None, &[1], 1),
    shape("Aggregate Point", None, &[], 1),
    shape("Aggregate", Some(1), &[], 3),
    shape("Time statistics (all,", Some(1), &[4, 5, 6, 7, 8], 0),
    shape("Time statistics (all callsites", Some(1), &[3, 4, 5, 6, 7], 3),
    shape("(all,", Some(1), &[], 0),
    shape("(all callsites", Some(1), &[], 4),
    shape("End of Report", None, &[], 0),
];

pub struct Sections {
    pub header: Vec<String>,
    pub all: Vec<Section>,
}

pub struct Section {
    pub title: String,
    /// The columns' titles, then the rows.
    pub lines: Vec<String>,
}

pub fn word(line: &str, index: usize) -> &str {
    line.split_whitespace().nth(index).unwrap_or_default()
}

impl Sections {
    pub fn parse(text: &str) -> Result<Self> {
        let lines = |text: &str| text.lines().map(String::from).collect();
        let rule = format!("{}\n", "-".repeat(75));
        let parts: Vec<_> = text.split(&rule).collect();
        let mut all = Vec::new();
        for pair in parts[1..].chunks(2) {
            let [line, body] = pair else { bail!("a title lacks a rule:\n{text}") };
            let title = line.trim_start_matches("@--- ").trim_end_matches(['-', '\n']).trim_end();
            ensure!(*line == format!("{:-<75}\n", format!("@--- {title} ")), "bad title {line:?}");
            all.push(Section { title: title.into(), lines: lines(body) });
        }
        Ok(Self { header: lines(parts[0]), all })
    }

    pub fn find(&self, title: &str) -> Result<&Section> {
        let found = self.all.iter().find(|section| section.title.contains(title));
        found.with_context(|| format!("no {title:?} among {:?}", self.titles()))
    }

    pub fn titles(&self) -> Vec<&str> {
        self.all.iter().map(|section| &*section.title).collect()
    }

    /// The header without its values, then each section.
    pub fn masked(&self) -> Result<String> {
        let names = self.header.iter().map(|line| line.split_inclusive(':').next().unwrap_or(""));
        Ok(format!("{}\n{}", Vec::from_iter(names).join("\n"), self.masked_sections(&[""])?))
    }

    /// The masked text of the sections whose title contains one of `subjects`.
    pub fn masked_sections(&self, subjects: &[&str]) -> Result<String> {
        let is_chosen = |section: &&Section| subjects.iter().any(|own| section.title.contains(own));
        self.all.iter().filter(is_chosen).map(Section::masked).collect()
    }
}

impl Section {
    pub fn rows(&self) -> impl Iterator<Item = &str> {
        self.lines.iter().skip(1).map(String::as_str).filter(|line| is_row(line))
    }

    /// Each run of lines that is about one site, and the lines between them.
    pub fn groups(&self) -> Result<impl Iterator<Item = &[String]>> {
        let site = self.shape()?.site;
        Ok(self.lines.get(1..).unwrap_or_default().chunk_by(move |above, below| {
            is_row(above) && site.is_some_and(|site| word(above, site) == word(below, site))
        }))
    }

    fn shape(&self) -> Result<&'static Shape> {
        let found = SHAPES.iter().find(|shape| self.title.contains(shape.title));
        found.with_context(|| format!("unknown section {:?}", self.title))
    }

    fn masked(&self) -> Result<String> {
        let shape = self.shape()?;
        let mut rows = Vec::<String>::new();
        for group in self.groups()?.filter(|group| is_row(&group[0])) {
            rows.push(group.iter().map(|line| shape.mask(line)).collect::<Result<_>>()?);
        }
        let ties = rows.chunk_by_mut(|one, next| word(one, shape.order) == word(next, shape.order));
        ties.for_each(<[_]>::sort);

        let mut text = format!("@--- {}\n", self.title);
        text.extend(self.lines.first().map(|titles| format!("{titles}\n")));
        let mut rows = rows.into_iter();
        for group in self.groups()? {
            text.extend(if is_row(&group[0]) {
                rows.next()
            } else {
                Some(group[0].clone() + "\n")
            });
        }
        Ok(text)
    }
}

fn is_row(line: &str) -> bool {
    !line.is_empty() && !line.starts_with("Total ")
}

impl Shape {
    /// A masked number leaves a `#` where it ended, so that the columns are still compared.
    fn mask(&self, line: &str) -> Result<String> {
        // This one number is wider than its column.
        let line = match line.strip_suffix("100.00") {
            Some(start) if self.title == "MPI Time" => &format!("{start}99.99"),
            _ => line,
        };
        let (mut masked, mut index) = (Vec::new(), 0);
        for word in line.split(' ') {
            if !word.is_empty() && (self.site == Some(index) || self.varying.contains(&index)) {
                ensure!(word.parse().is_ok_and(f64::is_finite), "{word} is no number in {line:?}");
                masked.push(format!("{:>1$}", "#", word.len()));
            } else {
                masked.push(word.to_owned());
            }
            index += usize::from(!word.is_empty());
        }
        Ok(masked.join(" ") + "\n")
    }
}

pub fn expect_same(actual: &str, expected: &str) -> Result<()> {
    let mismatch = actual.lines().zip(expected.lines()).find(|(own, theirs)| own != theirs);
    ensure!(actual == expected, "first at {mismatch:#?}, got:\n{actual}\nexpected:\n{expected}");
    Ok(())
}
