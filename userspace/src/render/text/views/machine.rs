//! The views of memory, events and caches, and of the trees behind other tables.

use super::View;
use crate::analyze::TableId;
use crate::analyze::columns::Col::*;
use crate::render::text::field::Field::*;

#[rustfmt::skip]
pub const VIEWS: &[View] = &[
    View {
        table: TableId::MemoryObjects, title: "Memory samples by data object",
        fields: &[
            (Column(Percent), "Share"), (Column(Samples), "Samples"),
            (Column(RemotePercent), "Remote"), (Column(Bytes), "Size"),
            (Column(Threads), "Threads"), (Column(Kind), "Kind"), (Column(Name), "Name"),
            (SourceLine, "Allocated at"), (FirstTouch, "First touch"),
        ],
    },
    View {
        table: TableId::HeapSites, title: "The heap at its peak, by the line that allocated it",
        fields: &[
            (Column(Percent), "Share"), (Column(BytesAtPeak), "At the peak"), (Column(Bytes), "Most"),
            (Column(UnfreedBytes), "Not freed"), (FunctionOrModule, "Function"), (SourceLine, "Source"),
        ],
    },
    View {
        table: TableId::MemoryProcesses, title: "Memory by process",
        fields: &[
            (Column(PeakRssBytes), "Peak resident"), (Column(RssGrowthBytes), "Late growth"),
            (Column(BytesAtPeak), "Peak heap"), (Column(UnfreedBytes), "Not freed"),
            (Column(Rank), "Rank"), (Column(Pid), "PID"), (Column(Name), "Name"),
        ],
    },
    View {
        table: TableId::MemorySharing, title: "Cache lines that several threads write",
        fields: &[
            (KindOfSharing, "Sharing"), (Column(Percent), "Share"), (Column(Threads), "Threads"),
            (Column(Offsets), "Offsets"), (Column(Name), "Name"),
            (SourceLine, "Allocated at"), (Writer, "Written at"),
        ],
    },
    View {
        table: TableId::MemoryNodes, title: "Memory samples by node",
        fields: &[(Column(Node), "Node"), (Column(Samples), "Samples"), (Column(Percent), "Share")],
    },
    View {
        table: TableId::MemoryTraffic, title: "Memory samples from node to node",
        fields: &[
            (Column(CpuNode), "CPU node"), (Column(MemoryNode), "Memory node"),
            (Column(Samples), "Samples"), (Column(Percent), "Share"),
        ],
    },
    View {
        table: TableId::MemoryCpus, title: "Memory samples by CPU",
        fields: &[
            (Column(Cpu), "CPU"), (Column(Node), "Node"), (Column(Percent), "Share"),
            (Column(Samples), "Samples"), (Column(RemotePercent), "Remote"),
        ],
    },
    View {
        table: TableId::MemoryApps, title: "Memory samples by application",
        fields: &[
            (Column(Percent), "Share"), (Column(Samples), "Samples"),
            (Column(RemotePercent), "Remote"), (Column(App), "Application"),
        ],
    },
    View {
        table: TableId::MemoryLevels, title: "Memory samples by the level that served them",
        fields: &[
            (Column(Level), "Level"), (Column(Samples), "Samples"), (Column(Percent), "Share"),
            (Column(MeanCycles), "Cycles"),
        ],
    },
    View {
        table: TableId::MemoryFunctions, title: "Memory samples by function",
        fields: &[
            (Column(Percent), "Share"), (Column(Samples), "Samples"),
            (Column(RemotePercent), "Remote"), (Column(Writes), "Writes"),
            (Column(MeanCycles), "Cycles"), (FunctionOrModule, "Function"), (SourceLine, "Source"),
        ],
    },
    View {
        table: TableId::MemoryLines, title: "Memory samples by line",
        fields: &[
            (Column(Percent), "Share"), (Column(Samples), "Samples"),
            (Column(RemotePercent), "Remote"), (Column(Writes), "Writes"),
            (Column(MeanCycles), "Cycles"), (FunctionOrModule, "Function"), (SourceLine, "Source"),
        ],
    },
    View {
        table: TableId::MemoryThreads, title: "Memory samples by thread",
        fields: &[
            (Column(Percent), "Share"), (Column(Samples), "Samples"),
            (Column(RemotePercent), "Remote"), (Column(CpuNodes), "From nodes"),
            (Column(NodeMoves), "Moves"), (Column(Tid), "TID"), (Column(Name), "Name"),
        ],
    },
    View {
        table: TableId::MemoryRanks, title: "Memory samples by rank",
        fields: &[
            (Column(Rank), "Rank"), (Column(Percent), "Share"), (Column(Samples), "Samples"),
            (Column(RemotePercent), "Remote"),
        ],
    },
    View {
        table: TableId::MemoryObjectFunctions, title: "Memory samples by data object and function",
        fields: &[
            (Column(Percent), "Share"), (Column(Samples), "Samples"),
            (Column(RemotePercent), "Remote"), (Column(Kind), "Kind"), (Column(Name), "Name"),
            (SourceLine, "Allocated at"), (FunctionOrModule, "Used by"),
        ],
    },
    View {
        table: TableId::MemoryPages, title: "Hottest pages",
        fields: &[
            (Column(Samples), "Samples"), (Column(Pid), "PID"), (Column(Address), "Address"),
            (Column(Node), "Node"), (Column(Kind), "Kind"), (Column(Name), "Name"),
            (SourceLine, "Allocated at"),
        ],
    },
    View {
        table: TableId::Counters,
        title: "Events and their cost; they overlap, so the times do not add up",
        fields: &[
            (Column(Event), "Event"), (Column(Count), "Count"), (Column(TypicalS), "Typical"),
            (Column(MinS), "Min"), (Column(MaxS), "Max"), (Column(CountedPercent), "Counted"),
            (Column(Status), "Status"),
        ],
    },
    View {
        table: TableId::Statistics,
        title: "Statistics; rates are for each CPU second, not for the whole job",
        fields: &[(Column(Name), "Name"), (Column(Value), "Value")],
    },
    View {
        table: TableId::CounterProcesses, title: "Events by process",
        fields: &[
            (Column(Pid), "PID"), (Column(Name), "Name"), (Column(Event), "Event"),
            (Column(Count), "Count"), (Column(TypicalS), "Typical"), (Column(MinS), "Min"),
            (Column(MaxS), "Max"),
        ],
    },
    View {
        table: TableId::CounterFunctions, title: "Events by function, from samples",
        fields: &[
            (Column(Event), "Event"), (Column(Count), "Count"), (Column(TypicalS), "Typical"),
            (Column(MinS), "Min"), (Column(MaxS), "Max"), (FunctionOrModule, "Function"),
        ],
    },
    View {
        table: TableId::CounterThreads, title: "Events by thread",
        fields: &[
            (Column(Pid), "PID"), (Column(Tid), "TID"), (Column(Event), "Event"),
            (Column(Count), "Count"), (Column(TypicalS), "Typical"), (Column(MinS), "Min"),
            (Column(MaxS), "Max"),
        ],
    },
    View {
        table: TableId::CounterRanks, title: "Events by rank",
        fields: &[
            (Column(Rank), "Rank"), (Column(Event), "Event"), (Column(Count), "Count"),
            (Column(TypicalS), "Typical"), (Column(MinS), "Min"), (Column(MaxS), "Max"),
        ],
    },
    View {
        table: TableId::CounterCpus, title: "Events by CPU",
        fields: &[
            (Column(Cpu), "CPU"), (Column(Event), "Event"), (Column(Count), "Count"),
            (Column(TypicalS), "Typical"), (Column(MinS), "Min"), (Column(MaxS), "Max"),
        ],
    },
    View {
        table: TableId::MpiSiteFrames, title: "The callers of each MPI site",
        fields: &[
            (Column(Site), "Site"), (Column(Level), "Level"), (FunctionOrModule, "Function"),
            (SourceLine, "Source"),
        ],
    },
    View {
        table: TableId::CacheLevels, title: "Latency by level",
        fields: &[(Column(Level), "Level"), (Column(Bytes), "Size"), (Column(Ns), "ns")],
    },
    View {
        table: TableId::CacheNodes, title: "Latency from node to node",
        fields: &[
            (Column(CpuNode), "CPU node"), (Column(MemoryNode), "Memory node"), (Column(Ns), "ns"),
        ],
    },
];
