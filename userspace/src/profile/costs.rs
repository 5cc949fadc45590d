//! Cost tables, as a profile stores them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sonde_common::generic_events::GenericEvent;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Costs {
    pub mhz: Option<f64>,
    pub events: BTreeMap<String, EventCost>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EventCost {
    /// These are the minimum, the typical and the maximum cost of one event.
    pub costs: [Cost; 3],
    pub origin: CostOrigin,
}

/// Where an event's costs come from. A profile stores the text, so that text never changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum CostOrigin {
    BuiltIn,
    /// They were read from the file with this path.
    File(String),
}

impl CostOrigin {
    pub fn text(&self) -> &str {
        match self {
            Self::BuiltIn => "built-in defaults",
            Self::File(path) => path,
        }
    }
}

impl From<String> for CostOrigin {
    fn from(text: String) -> Self {
        if text == Self::BuiltIn.text() { Self::BuiltIn } else { Self::File(text) }
    }
}

impl From<CostOrigin> for String {
    fn from(origin: CostOrigin) -> Self {
        origin.text().into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cost {
    Cycles(f64),
    Ns(f64),
}

impl Cost {
    pub fn seconds(self, mhz: Option<f64>) -> Option<f64> {
        match self {
            Self::Cycles(cycles) => Some(cycles / (mhz? * 1e6)),
            Self::Ns(ns) => Some(ns / 1e9),
        }
    }
}

/// Returns one spelling for each event, whatever the letter case or alias of `name`.
pub fn canonical_name(name: &str) -> String {
    GenericEvent::find(name).map_or_else(|| name.to_lowercase(), |event| event.to_string())
}
