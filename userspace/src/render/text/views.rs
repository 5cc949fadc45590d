//! Which columns of a table the terminal shows, and under which headings.

use super::field::Field::{self, *};
use crate::analyze::TableId;
use crate::analyze::columns::Col::*;

pub struct View {
    pub table: TableId,
    /// The summary after a recording shows this many rows.
    pub summary_rows: usize,
    /// If this is false, the table is shown only when `--table` names it.
    pub in_report: bool,
    pub title: &'static str,
    /// Each field comes with its heading.
    pub fields: &'static [(Field, &'static str)],
}

/// The report shows its tables in this order.
#[rustfmt::skip]
pub const VIEWS: &[View] = &[
    View {
        table: TableId::MpiInFlight, summary_rows: 4, in_report: true,
        title: "MPI calls that had not returned",
        fields: &[
            (Column(Rank), "Rank"), (Column(Op), "Call"), (Column(WaitedNs), "Waited"),
            (FunctionOrModule, "Function"), (SourceLine, "Source"),
            (Column(Callers), "Called from"),
        ],
    },
    View {
        table: TableId::MpiSites, summary_rows: 5, in_report: true,
        title: "MPI time by callsite",
        fields: &[
            (Column(Op), "Call"), (Column(TimeNs), "Time"), (Column(AppPercent), "App%"),
            (Column(Cov), "COV"), (Column(Calls), "Calls"), (MovedBytes, "Bytes"),
            (FunctionOrModule, "Function"), (SourceLine, "Source"),
            (Column(Callers), "Called from"),
        ],
    },
    View {
        table: TableId::Waits, summary_rows: 0, in_report: true,
        title: "Waits by line, with those of the working threads first",
        fields: &[
            (Column(Kind), "Kind"), (Column(TimeNs), "Time"), (Column(CpuNs), "On a CPU"),
            (FunctionOrModule, "Function"), (SourceLine, "Source"),
        ],
    },
    View {
        table: TableId::IoFiles, summary_rows: 0, in_report: true,
        title: "I/O by file",
        fields: &[
            (Column(TimeNs), "Time"), (Column(Reads), "Reads"), (Column(ReadBytes), "Read"),
            (Column(Writes), "Writes"), (Column(WrittenBytes), "Written"), (Column(Syncs), "Syncs"),
            (Column(Path), "File"),
        ],
    },
    View {
        table: TableId::OpenmpRegions, summary_rows: 0, in_report: true,
        title: "OpenMP regions",
        fields: &[
            (Column(TimeNs), "Time"), (Column(WaitNs), "All waited"),
            (Column(LoadBalancePercent), "Load balance"), (FunctionOrModule, "Function"),
            (SourceLine, "Source"),
        ],
    },
    View {
        table: TableId::WallTime, summary_rows: 0, in_report: true,
        title: "Wall time by thread",
        fields: &[
            (Column(Tid), "TID"), (Column(Rank), "Rank"), (Column(ComputeNs), "Compute"),
            (Column(MpiNs), "MPI"), (Column(OpenmpNs), "OpenMP"), (Column(IoNs), "I/O"),
            (Column(LockNs), "Lock"), (Column(SleepNs), "Sleep"), (Column(RunnableNs), "Runnable"),
            (Column(Name), "Name"),
        ],
    },
    View {
        table: TableId::MpiRanks, summary_rows: 0, in_report: true,
        title: "MPI time by rank",
        fields: &[
            (Column(Rank), "Rank"), (Column(Host), "Host"), (Column(Pid), "PID"),
            (Column(AppNs), "App time"), (Column(MpiNs), "MPI time"), (Column(AppPercent), "MPI%"),
        ],
    },
    View {
        table: TableId::MpiEfficiency, summary_rows: 0, in_report: true,
        title: "Efficiency of MPI alone",
        fields: &[
            (Column(Ranks), "Ranks"), (Column(ParallelPercent), "Parallel"),
            (Column(LoadBalancePercent), "Load balance"),
            (Column(CommunicationPercent), "Communication"), (Column(BusiestRank), "Busiest rank"),
        ],
    },
    View {
        table: TableId::MpiWaits, summary_rows: 0, in_report: true,
        title: "Who the others wait for in collectives",
        fields: &[
            (Column(Op), "Call"), (Column(WaitedNs), "All waited"), (Column(AppPercent), "App%"),
            (Column(LateRank), "For rank"), (FunctionOrModule, "Function"), (SourceLine, "Source"),
            (Column(Callers), "Called from"),
        ],
    },
    View {
        table: TableId::MpiPeers, summary_rows: 0, in_report: true,
        title: "Messages from rank to rank",
        fields: &[
            (Column(From), "From"), (Column(To), "To"), (Column(Messages), "Messages"),
            (Column(Bytes), "Bytes"),
        ],
    },
    View {
        table: TableId::MpiSizes, summary_rows: 0, in_report: true,
        title: "MPI calls by communicator and message size; a bin ends at twice its start",
        fields: &[
            (Column(Op), "Call"), (Column(RanksFrom), "Ranks from"),
            (Column(BytesFrom), "Size from"), (Column(Calls), "Calls"), (Column(Bytes), "Bytes"),
            (Column(TimeNs), "Time"),
        ],
    },
    View {
        table: TableId::MpiTimeline, summary_rows: 0, in_report: false,
        title: "MPI time over the run",
        fields: &[
            (Column(Rank), "Rank"), (Column(StartNs), "From"), (Column(AppNs), "App time"),
            (Column(MpiNs), "MPI time"), (Column(AppPercent), "MPI%"),
        ],
    },
    View {
        table: TableId::MpiOps, summary_rows: 0, in_report: true,
        title: "MPI time by operation",
        fields: &[
            (Column(Op), "Call"), (Column(TimeNs), "Time"), (Column(AppPercent), "App%"),
            (Column(MpiPercent), "MPI%"), (Column(Calls), "Calls"), (Column(MeanNs), "Mean"),
            (Column(MaxNs), "Max"), (MovedBytes, "Bytes"),
        ],
    },
    View {
        table: TableId::MpiSiteRanks, summary_rows: 0, in_report: false,
        title: "MPI time by callsite and rank",
        fields: &[
            (Column(Site), "Site"), (Column(Op), "Call"), (Column(Rank), "Rank"),
            (Column(TimeNs), "Time"), (Column(AppPercent), "App%"), (Column(Calls), "Calls"),
            (Column(MinNs), "Min"), (Column(MeanNs), "Mean"), (Column(MaxNs), "Max"),
            (MovedBytes, "Bytes"),
        ],
    },
    View {
        table: TableId::Functions, summary_rows: 5, in_report: true,
        title: "Functions",
        fields: &[
            (Column(SelfPercent), "Self%"), (Column(SelfNs), "Self"),
            (Column(TotalPercent), "Total%"), (Column(TotalNs), "Total"), (Column(Calls), "Calls"),
            (Column(SelfNsPerCall), "Self/call"), (FunctionOrModule, "Function"),
            (SourceLine, "Source"),
        ],
    },
    View {
        table: TableId::Lines, summary_rows: 0, in_report: true,
        title: "CPU time by line",
        fields: &[
            (Column(SelfPercent), "Self%"), (Column(SelfNs), "Self"),
            (Column(TotalPercent), "Total%"), (FunctionOrModule, "Function"),
            (SourceLine, "Source"),
        ],
    },
    View {
        table: TableId::CallEdges, summary_rows: 6, in_report: true,
        title: "Calls",
        fields: &[
            (Column(Calls), "Calls"), (Column(Caller), "Caller"), (Column(Callee), "Callee"),
            (SourceLine, "Most from"),
        ],
    },
    View {
        table: TableId::CallSites, summary_rows: 0, in_report: false,
        title: "Calls by line",
        fields: &[
            (Column(Calls), "Calls"), (Column(Caller), "Caller"), (Column(Callee), "Callee"),
            (SourceLine, "From"),
        ],
    },
    View {
        table: TableId::CpuProcesses, summary_rows: 0, in_report: true,
        title: "CPU time by process",
        fields: &[
            (Column(Percent), "CPU%"), (Column(CpuNs), "Time"), (Column(Pid), "PID"),
            (Column(Name), "Name"),
        ],
    },
    View {
        table: TableId::CpuThreads, summary_rows: 0, in_report: true,
        title: "CPU time by thread",
        fields: &[
            (Column(Percent), "CPU%"), (Column(CpuNs), "Time"), (Column(Pid), "PID"),
            (Column(Tid), "TID"), (Column(Name), "Name"),
        ],
    },
    View {
        table: TableId::MemoryObjects, summary_rows: 3, in_report: true,
        title: "Memory samples by data object",
        fields: &[
            (Column(Percent), "Share"), (Column(Samples), "Samples"),
            (Column(RemotePercent), "Remote"), (Column(Bytes), "Size"),
            (Column(Threads), "Threads"), (Column(Kind), "Kind"), (Column(Name), "Name"),
            (SourceLine, "Allocated at"), (FirstTouch, "First touch"),
        ],
    },
    View {
        table: TableId::MemorySharing, summary_rows: 0, in_report: true,
        title: "Cache lines that several threads write",
        fields: &[
            (Column(Sharing), "Sharing"), (Column(Percent), "Share"), (Column(Threads), "Threads"),
            (Column(Offsets), "Offsets"), (Column(Kind), "Kind"), (Column(Name), "Name"),
            (Writer, "Written at"),
        ],
    },
    View {
        table: TableId::MemoryNodes, summary_rows: 0, in_report: true,
        title: "Memory samples by node",
        fields: &[(Column(Node), "Node"), (Column(Samples), "Samples"), (Column(Percent), "Share")],
    },
    View {
        table: TableId::MemoryTraffic, summary_rows: 0, in_report: true,
        title: "Memory samples from node to node",
        fields: &[
            (Column(CpuNode), "CPU node"), (Column(MemoryNode), "Memory node"),
            (Column(Samples), "Samples"), (Column(Percent), "Share"),
        ],
    },
    View {
        table: TableId::MemoryCpus, summary_rows: 0, in_report: true,
        title: "Memory samples by CPU",
        fields: &[
            (Column(Cpu), "CPU"), (Column(Node), "Node"), (Column(Percent), "Share"),
            (Column(Samples), "Samples"), (Column(RemotePercent), "Remote"),
        ],
    },
    View {
        table: TableId::MemoryApps, summary_rows: 0, in_report: true,
        title: "Memory samples by application",
        fields: &[
            (Column(Percent), "Share"), (Column(Samples), "Samples"),
            (Column(RemotePercent), "Remote"), (Column(App), "Application"),
        ],
    },
    View {
        table: TableId::MemoryLevels, summary_rows: 0, in_report: true,
        title: "Memory samples by the level that served them",
        fields: &[
            (Column(Level), "Level"), (Column(Samples), "Samples"), (Column(Percent), "Share"),
            (Column(MeanCycles), "Cycles"),
        ],
    },
    View {
        table: TableId::MemoryFunctions, summary_rows: 0, in_report: true,
        title: "Memory samples by function",
        fields: &[
            (Column(Percent), "Share"), (Column(Samples), "Samples"),
            (Column(RemotePercent), "Remote"), (Column(Writes), "Writes"),
            (Column(MeanCycles), "Cycles"), (FunctionOrModule, "Function"), (SourceLine, "Source"),
        ],
    },
    View {
        table: TableId::MemoryLines, summary_rows: 0, in_report: false,
        title: "Memory samples by line",
        fields: &[
            (Column(Percent), "Share"), (Column(Samples), "Samples"),
            (Column(RemotePercent), "Remote"), (Column(Writes), "Writes"),
            (Column(MeanCycles), "Cycles"), (FunctionOrModule, "Function"), (SourceLine, "Source"),
        ],
    },
    View {
        table: TableId::MemoryThreads, summary_rows: 0, in_report: true,
        title: "Memory samples by thread",
        fields: &[
            (Column(Percent), "Share"), (Column(Samples), "Samples"),
            (Column(RemotePercent), "Remote"), (Column(CpuNodes), "From nodes"),
            (Column(NodeMoves), "Moves"), (Column(Tid), "TID"), (Column(Name), "Name"),
        ],
    },
    View {
        table: TableId::MemoryRanks, summary_rows: 0, in_report: true,
        title: "Memory samples by rank",
        fields: &[
            (Column(Rank), "Rank"), (Column(Percent), "Share"), (Column(Samples), "Samples"),
            (Column(RemotePercent), "Remote"),
        ],
    },
    View {
        table: TableId::MemoryObjectFunctions, summary_rows: 0, in_report: false,
        title: "Memory samples by data object and function",
        fields: &[
            (Column(Percent), "Share"), (Column(Samples), "Samples"),
            (Column(RemotePercent), "Remote"), (Column(Kind), "Kind"), (Column(Name), "Name"),
            (SourceLine, "Allocated at"), (FunctionOrModule, "Used by"),
        ],
    },
    View {
        table: TableId::MemoryPages, summary_rows: 0, in_report: false,
        title: "Hottest pages",
        fields: &[
            (Column(Samples), "Samples"), (Column(Pid), "PID"), (Column(Address), "Address"),
            (Column(Node), "Node"), (Column(Kind), "Kind"), (Column(Name), "Name"),
            (SourceLine, "Allocated at"),
        ],
    },
    View {
        table: TableId::Counters, summary_rows: 3, in_report: true,
        title: "Events and their cost; they overlap, so the times do not add up",
        fields: &[
            (Column(Event), "Event"), (Column(Count), "Count"), (Column(TypicalS), "Typical"),
            (Column(MinS), "Min"), (Column(MaxS), "Max"), (Column(CountedPercent), "Counted"),
            (Column(Status), "Status"),
        ],
    },
    View {
        table: TableId::Statistics, summary_rows: 0, in_report: true,
        title: "Statistics; rates are for each CPU second, not for the whole job",
        fields: &[(Column(Name), "Name"), (Column(Value), "Value")],
    },
    View {
        table: TableId::CounterProcesses, summary_rows: 0, in_report: true,
        title: "Events by process",
        fields: &[
            (Column(Pid), "PID"), (Column(Name), "Name"), (Column(Event), "Event"),
            (Column(Count), "Count"), (Column(TypicalS), "Typical"), (Column(MinS), "Min"),
            (Column(MaxS), "Max"),
        ],
    },
    View {
        table: TableId::CounterFunctions, summary_rows: 0, in_report: true,
        title: "Events by function, from samples",
        fields: &[
            (Column(Event), "Event"), (Column(Count), "Count"), (Column(TypicalS), "Typical"),
            (Column(MinS), "Min"), (Column(MaxS), "Max"), (FunctionOrModule, "Function"),
        ],
    },
    View {
        table: TableId::CounterThreads, summary_rows: 0, in_report: false,
        title: "Events by thread",
        fields: &[
            (Column(Pid), "PID"), (Column(Tid), "TID"), (Column(Event), "Event"),
            (Column(Count), "Count"), (Column(TypicalS), "Typical"), (Column(MinS), "Min"),
            (Column(MaxS), "Max"),
        ],
    },
    View {
        table: TableId::CounterRanks, summary_rows: 0, in_report: false,
        title: "Events by rank",
        fields: &[
            (Column(Rank), "Rank"), (Column(Event), "Event"), (Column(Count), "Count"),
            (Column(TypicalS), "Typical"), (Column(MinS), "Min"), (Column(MaxS), "Max"),
        ],
    },
    View {
        table: TableId::CounterCpus, summary_rows: 0, in_report: false,
        title: "Events by CPU",
        fields: &[
            (Column(Cpu), "CPU"), (Column(Event), "Event"), (Column(Count), "Count"),
            (Column(TypicalS), "Typical"), (Column(MinS), "Min"), (Column(MaxS), "Max"),
        ],
    },
    View {
        table: TableId::CallTree, summary_rows: 0, in_report: false,
        title: "Functions under their callers",
        fields: &[
            (Column(Node), "Node"), (Column(Parent), "Parent"), (Column(SelfPercent), "Self%"),
            (Column(TotalPercent), "Total%"), (FunctionOrModule, "Function"),
        ],
    },
    View {
        table: TableId::MpiSiteFrames, summary_rows: 0, in_report: false,
        title: "The callers of each MPI site",
        fields: &[
            (Column(Site), "Site"), (Column(Level), "Level"), (FunctionOrModule, "Function"),
            (SourceLine, "Source"),
        ],
    },
    View {
        table: TableId::CacheLevels, summary_rows: 0, in_report: true,
        title: "Latency by level",
        fields: &[(Column(Level), "Level"), (Column(Bytes), "Size"), (Column(Ns), "ns")],
    },
    View {
        table: TableId::CacheNodes, summary_rows: 0, in_report: true,
        title: "Latency from node to node",
        fields: &[
            (Column(CpuNode), "CPU node"), (Column(MemoryNode), "Memory node"), (Column(Ns), "ns"),
        ],
    },
];
