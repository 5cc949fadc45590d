//! Reads and writes the TOML in which a cost table is kept.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result, anyhow, bail, ensure};
use toml::{Spanned, Value};

use crate::profile::costs::{Cost, CostOrigin, Costs, EventCost, canonical_name};

const FIELDS: [&str; 3] = ["min", "typical", "max"];

const MAX_NAME_BYTES: usize = 256;

impl Cost {
    fn parse(text: &str) -> Result<Self> {
        let text = text.trim().to_lowercase();
        let number = text.trim_end_matches(char::is_alphabetic);
        let value = number.trim().parse::<f64>().ok().filter(|value| value.is_finite());
        let value = value
            .with_context(|| format!("{text:?} is no number with a unit, such as \"90 ns\""))?;
        ensure!(value >= 0.0, "a cost cannot be negative");
        match &text[number.len()..] {
            "clks" | "cycles" => Ok(Self::Cycles(value)),
            "ns" | "nsec" => Ok(Self::Ns(value)),
            "us" | "µs" | "μs" | "usec" => Ok(Self::Ns((value * 1e3).min(f64::MAX))),
            "ms" | "msec" => Ok(Self::Ns((value * 1e6).min(f64::MAX))),
            unit => bail!("the unit {unit:?} is none of clks, cycles, ns, us and ms"),
        }
    }
}

impl Costs {
    /// Reads a cost table from `text`, and overrides the events that it names. Errors name the
    /// table by its `origin`.
    pub fn overlay(&mut self, text: &str, origin: &CostOrigin) -> Result<()> {
        let file = origin.text();
        let line_at =
            |offset: usize| text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
        let tables: BTreeMap<Spanned<String>, Value> = toml::from_str(text).map_err(|error| {
            anyhow!(
                "{file}, line {}: {}",
                line_at(error.span().unwrap_or_default().start),
                error.message().replace('\n', "; ")
            )
        })?;
        let mut open: Vec<_> = tables
            .iter()
            .map(|(name, value)| (name.get_ref().clone(), name.span().start, value))
            .collect();
        open.sort_by_key(|(name, ..)| name.eq_ignore_ascii_case("mhz"));
        while let Some((name, start, value)) = open.pop() {
            ensure!(
                name.len() <= MAX_NAME_BYTES,
                "{file}, line {}: a name is longer than {MAX_NAME_BYTES} bytes",
                line_at(start)
            );
            let locate = |field: &str| {
                let start = start + text[start..].find(&name).unwrap_or(0);
                let own = text[start..]
                    .lines()
                    .skip(1)
                    .take_while(|line| !line.trim_start().starts_with('['));
                let below = own
                    .map(str::to_lowercase)
                    .position(|line| !field.is_empty() && line.trim_start().starts_with(field));
                format!(
                    "{file}, line {}: {name}",
                    line_at(start) + below.map_or(0, |below| below + 1)
                )
            };
            match value {
                // TOML reads `[l2_rqsts.miss]` as one table in another.
                Value::Table(parts) if !parts.is_empty() && parts.values().all(Value::is_table) => {
                    open.extend(
                        parts.iter().map(|(part, value)| (format!("{name}.{part}"), start, value)),
                    );
                }
                Value::Table(fields) => {
                    let costs = self.costs(fields, &locate)?;
                    self.events
                        .insert(canonical_name(&name), EventCost { costs, origin: origin.clone() });
                }
                _ if name.eq_ignore_ascii_case("mhz") => {
                    let mhz = value
                        .as_float()
                        .or(value.as_integer().map(|mhz| mhz as f64))
                        .filter(|mhz| mhz.is_normal() && *mhz > 0.0);
                    self.mhz =
                        Some(mhz.context("it is no positive number").with_context(|| locate(""))?);
                }
                _ => bail!("{}: it belongs under an [event]", locate("")),
            }
        }
        Ok(())
    }

    fn costs(&self, fields: &toml::Table, locate: &dyn Fn(&str) -> String) -> Result<[Cost; 3]> {
        let cost = |field: &str| {
            let (_, value) = fields
                .iter()
                .find(|(name, _)| name.eq_ignore_ascii_case(field))
                .with_context(|| format!("it has no {field}"))?;
            Cost::parse(
                value.as_str().context("a cost is a string with a unit, such as \"90 ns\"")?,
            )
        };
        let [min, typical, max] = FIELDS.map(|field| cost(field).with_context(|| locate(field)));
        let costs = [min?, typical?, max?];
        if let Some(other) =
            fields.keys().map(|name| name.to_lowercase()).find(|name| !FIELDS.contains(&&**name))
        {
            bail!("{}: {other} is none of min, typical and max", locate(&other));
        }
        for (low, high) in [(0, 2), (0, 1), (1, 2)] {
            // Cycles and nanoseconds compare only at some clock rate, so the order need only hold
            // at one from 0.5 to 6 GHz.
            let is_above = |mhz| costs[low].seconds(Some(mhz)) > costs[high].seconds(Some(mhz));
            ensure!(
                !(is_above(500.0) && is_above(6000.0)),
                "{}: {} is above {}",
                locate(FIELDS[low]),
                FIELDS[low],
                FIELDS[high]
            );
        }
        Ok(costs)
    }
}

/// Writes the table in the form that [`Costs::overlay`] reads. Origins are left out, so that it
/// reads back the same.
impl fmt::Display for Costs {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if let Some(mhz) = self.mhz {
            writeln!(out, "mhz = {mhz:?}")?;
        }
        for (name, entry) in &self.events {
            let is_bare = !name.is_empty()
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
            writeln!(
                out,
                "\n[{}]",
                if is_bare {
                    name.clone()
                } else {
                    // A JSON string is a valid TOML string, except that TOML needs DEL escaped.
                    serde_json::Value::from(&**name).to_string().replace('\x7f', "\\u007f")
                }
            )?;
            for (field, cost) in FIELDS.iter().zip(entry.costs) {
                match cost {
                    Cost::Cycles(cycles) => writeln!(out, "{field} = \"{cycles} clks\"")?,
                    Cost::Ns(ns) => writeln!(out, "{field} = \"{ns} ns\"")?,
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Costs> {
        let mut costs = Costs::default();
        costs.overlay(text, &CostOrigin::File("my.toml".into())).map(|()| costs)
    }

    #[test]
    fn a_printed_table_loads_back_unchanged() {
        let costs = read("mhz = 2450\n[llc-LOAD-misses]\nMin = \"60NS\"\ntypical = \"90.5 nsec\"\nmax = \"400 Cycles\"\n\n[l2_rqsts.miss]\nmin = \"0 ns\"\ntypical = \"1 ns\"\nmax = \"2 ns\"\n").unwrap();
        assert_eq!(
            costs.events["LLC-load-misses"].costs,
            [Cost::Ns(60.0), Cost::Ns(90.5), Cost::Cycles(400.0)]
        );
        assert!(costs.events.contains_key("l2_rqsts.miss"));
        assert_eq!(read(&costs.to_string()).unwrap(), costs);
    }

    #[test]
    fn longer_units_become_nanoseconds() {
        let costs =
            read("[major-faults]\nmin = \"2 us\"\ntypical = \"80µs\"\nmax = \"1.5 MS\"\n").unwrap();
        assert_eq!(costs.events["major-faults"].costs, [2e3, 8e4, 1.5e6].map(Cost::Ns));
    }

    #[test]
    fn an_error_names_file_line_and_event() {
        for (min, typical, message) in [
            ("-1 ns", "typical = \"2 ns\"", "my.toml, line 3: cs: a cost cannot be negative"),
            ("1 ns", "typical = \"2 min\"", "my.toml, line 4: cs: the unit \"min\" is none of"),
            ("1 ns", "", "my.toml, line 2: cs: it has no typical"),
            ("9 ns", "typical = \"2 ns\"", "my.toml, line 3: cs: min is above max"),
            ("1 ns", "typical = 2 ns", "my.toml, line 4: "),
        ] {
            let error =
                read(&format!("# mine\n[cs]\nmin = \"{min}\"\n{typical}\nmax = \"3 ns\"\n"))
                    .unwrap_err();
            assert!(format!("{error:#}").starts_with(message), "{error:#}");
        }
    }
}
