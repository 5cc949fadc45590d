//! What a recording cost its target.

use serde::{Deserialize, Serialize};

/// What one kind of probe cost the target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Overhead {
    pub source: OverheadSource,
    pub hits: u64,
    /// One hit costs this much, as measured on the recording machine.
    pub each_ns: u64,
}

macro_rules! sources {
    ($($name:ident => $text:literal,)*) => {
        /// A profile stores a source as its text, so a text that has been released never changes.
        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(from = "String", into = "String")]
        pub enum OverheadSource {
            $($name,)*
            /// A later release wrote a source that this one does not know.
            Unknown(String),
        }

        impl OverheadSource {
            pub const KNOWN: &[Self] = &[$(Self::$name,)*];

            pub fn text(&self) -> &str {
                match self {
                    $(Self::$name => $text,)*
                    Self::Unknown(text) => text,
                }
            }
        }
    };
}

sources! {
    MpiAgent => "MPI calls through the agent",
    MpiCallers => "finding the callers of MPI calls",
    MpiEntry => "MPI entry probes",
    MpiReturn => "MPI return probes",
    MpiStepped => "MPI probes that are single-stepped",
    HeapAgent => "heap blocks through the agent",
    CallAgent => "calls counted by the agent",
    CallProbes => "call probes",
    SteppedCallProbes => "call probes that are single-stepped",
    Switches => "context switches",
    Hooks => "hooks on system calls, faults and mappings",
    Samples => "samples",
    MemoryEvents => "first touches, mappings and allocations",
    StackCopies => "KiB of stack copied for those",
    ReadingSamples => "reading samples, if no CPU was idle",
    Displaced => "waiting for a CPU that sonde had",
    Waiting => "waiting for the collector",
}

impl From<String> for OverheadSource {
    fn from(text: String) -> Self {
        let known = Self::KNOWN.iter().find(|source| source.text() == text);
        known.cloned().unwrap_or(Self::Unknown(text))
    }
}

impl From<OverheadSource> for String {
    fn from(source: OverheadSource) -> Self {
        source.text().into()
    }
}
