//! Compares a profile with the calls that a workload is known to make.

use anyhow::{Result, ensure};
use serde_json::json;

use super::Report;

/// A caller, its callee, and the number of calls.
pub type Edge<'a> = (&'a str, &'a str, u64);

impl Report {
    /// Checks that these callees have these edges and no others, that all are exact, and that
    /// nothing was lost.
    pub fn expect_edges(&self, edges: &[Edge]) -> Result<()> {
        let mut found = Vec::new();
        for row in self.rows("call_edges")? {
            let callee = row.text("callee")?;
            if edges.iter().any(|edge| edge.1 == callee) {
                row.expect(json!({"exact": true}))?;
                found.push((row.text("caller")?, callee, row.whole("calls")?));
            }
        }
        let missing: Vec<_> = edges.iter().filter(|edge| !found.contains(edge)).collect();
        let extra: Vec<_> = found.iter().filter(|edge| !edges.contains(edge)).collect();
        ensure!(
            missing.is_empty() && found.len() == edges.len(),
            "missing {missing:?} and unexpected {extra:?} in {}\n{}",
            self.show("call_edges")?,
            self.show("notes")?
        );
        self.expect_rows("losses", 0)
    }
}
