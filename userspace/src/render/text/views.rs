//! Which columns of a table the terminal shows, and under which headings.

/// Stands for the function, or for stripped code the binary.
pub const FUNCTION: &str = "@function";
/// Stands for the file and line, or else the offset.
pub const SOURCE: &str = "@source";
/// Stands for the line that first touched an object.
pub const FIRST_TOUCH: &str = "@first_touch";
/// Stands for the line that wrote a cache line most.
pub const WRITER: &str = "@writer";
/// Stands for whichever of the three kinds of bytes a row has.
pub const MOVED: &str = "@bytes";

pub struct View {
    pub table: &'static str,
    pub title: &'static str,
    /// How many rows the summary after a recording shows.
    pub summary_rows: usize,
    /// False for a table that shows only when it is asked for.
    pub in_report: bool,
    /// Names and headings.
    pub columns: &'static [(&'static str, &'static str)],
}

#[rustfmt::skip]
pub const VIEWS: &[View] = &[
    View {
        table: "mpi_in_flight", title: "MPI calls that had not returned", summary_rows: 4, in_report: true,
        columns: &[("rank", "Rank"), ("op", "Call"), ("waited_ns", "Waited"), (FUNCTION, "Function"), (SOURCE, "Source"), ("callers", "Called from")],
    },
    View {
        table: "mpi_sites", title: "MPI time by callsite", summary_rows: 5, in_report: true,
        columns: &[
            ("op", "Call"), ("time_ns", "Time"), ("app_percent", "App%"), ("cov", "COV"),
            ("calls", "Calls"), (MOVED, "Bytes"), (FUNCTION, "Function"), (SOURCE, "Source"), ("callers", "Called from"),
        ],
    },
    View {
        table: "mpi_ranks", title: "MPI time by rank", summary_rows: 0, in_report: true,
        columns: &[
            ("rank", "Rank"), ("host", "Host"), ("pid", "PID"), ("app_ns", "App time"),
            ("mpi_ns", "MPI time"), ("app_percent", "MPI%"),
        ],
    },
    View {
        table: "mpi_efficiency", title: "Efficiency", summary_rows: 0, in_report: true,
        columns: &[
            ("ranks", "Ranks"), ("parallel_percent", "Parallel"), ("load_balance_percent", "Load balance"),
            ("communication_percent", "Communication"), ("busiest_rank", "Busiest rank"),
        ],
    },
    View {
        table: "mpi_waits", title: "Who the others wait for in collectives", summary_rows: 0, in_report: true,
        columns: &[
            ("op", "Call"), ("waited_ns", "All waited"), ("app_percent", "App%"), ("late_rank", "For rank"),
            (FUNCTION, "Function"), (SOURCE, "Source"), ("callers", "Called from"),
        ],
    },
    View {
        table: "mpi_peers", title: "Messages from rank to rank", summary_rows: 0, in_report: true,
        columns: &[("from", "From"), ("to", "To"), ("messages", "Messages"), ("bytes", "Bytes")],
    },
    View {
        table: "mpi_sizes", title: "MPI calls by communicator and message size; a bin ends at twice its start", summary_rows: 0, in_report: true,
        columns: &[
            ("op", "Call"), ("ranks_from", "Ranks from"), ("bytes_from", "Size from"),
            ("calls", "Calls"), ("bytes", "Bytes"), ("time_ns", "Time"),
        ],
    },
    View {
        table: "mpi_timeline", title: "MPI time over the run", summary_rows: 0, in_report: false,
        columns: &[("rank", "Rank"), ("start_ns", "From"), ("app_ns", "App time"), ("mpi_ns", "MPI time"), ("app_percent", "MPI%")],
    },
    View {
        table: "mpi_ops", title: "MPI time by operation", summary_rows: 0, in_report: true,
        columns: &[
            ("op", "Call"), ("time_ns", "Time"), ("app_percent", "App%"), ("mpi_percent", "MPI%"),
            ("calls", "Calls"), ("mean_ns", "Mean"), ("max_ns", "Max"), (MOVED, "Bytes"),
        ],
    },
    View {
        table: "mpi_site_ranks", title: "MPI time by callsite and rank", summary_rows: 0, in_report: false,
        columns: &[
            ("site", "Site"), ("op", "Call"), ("rank", "Rank"), ("time_ns", "Time"), ("app_percent", "App%"),
            ("calls", "Calls"), ("min_ns", "Min"), ("mean_ns", "Mean"), ("max_ns", "Max"), (MOVED, "Bytes"),
        ],
    },
    View {
        table: "functions", title: "Functions", summary_rows: 5, in_report: true,
        columns: &[
            ("self_percent", "Self%"), ("self_ns", "Self"), ("total_percent", "Total%"), ("total_ns", "Total"),
            ("calls", "Calls"), ("self_ns_per_call", "Self/call"), (FUNCTION, "Function"), (SOURCE, "Source"),
        ],
    },
    View {
        table: "lines", title: "CPU time by line", summary_rows: 0, in_report: true,
        columns: &[
            ("self_percent", "Self%"), ("self_ns", "Self"), ("total_percent", "Total%"),
            (FUNCTION, "Function"), (SOURCE, "Source"),
        ],
    },
    View {
        table: "call_edges", title: "Calls", summary_rows: 6, in_report: true,
        columns: &[("calls", "Calls"), ("caller", "Caller"), ("callee", "Callee"), (SOURCE, "Most from")],
    },
    View {
        table: "call_sites", title: "Calls by line", summary_rows: 0, in_report: false,
        columns: &[("calls", "Calls"), ("caller", "Caller"), ("callee", "Callee"), (SOURCE, "From")],
    },
    View {
        table: "cpu_processes", title: "CPU time by process", summary_rows: 0, in_report: true,
        columns: &[("percent", "CPU%"), ("cpu_ns", "Time"), ("pid", "PID"), ("name", "Name")],
    },
    View {
        table: "cpu_threads", title: "CPU time by thread", summary_rows: 0, in_report: true,
        columns: &[("percent", "CPU%"), ("cpu_ns", "Time"), ("pid", "PID"), ("tid", "TID"), ("name", "Name")],
    },
    View {
        table: "memory_objects", title: "Memory samples by data object", summary_rows: 3, in_report: true,
        columns: &[
            ("percent", "Share"), ("samples", "Samples"), ("remote_percent", "Remote"),
            ("bytes", "Size"), ("threads", "Threads"),
            ("kind", "Kind"), ("name", "Name"), (SOURCE, "Allocated at"), (FIRST_TOUCH, "First touch"),
        ],
    },
    View {
        table: "memory_sharing", title: "Cache lines that several threads write", summary_rows: 0, in_report: true,
        columns: &[
            ("sharing", "Sharing"), ("percent", "Share"), ("threads", "Threads"), ("offsets", "Offsets"),
            ("kind", "Kind"), ("name", "Name"), (WRITER, "Written at"),
        ],
    },
    View {
        table: "memory_nodes", title: "Memory samples by node", summary_rows: 0, in_report: true,
        columns: &[
            ("node", "Node"), ("samples", "Samples"), ("percent", "Share"),
        ],
    },
    View {
        table: "memory_traffic", title: "Memory samples from node to node", summary_rows: 0, in_report: true,
        columns: &[
            ("cpu_node", "CPU node"), ("memory_node", "Memory node"), ("samples", "Samples"), ("percent", "Share"),
        ],
    },
    View {
        table: "memory_cpus", title: "Memory samples by CPU", summary_rows: 0, in_report: true,
        columns: &[
            ("cpu", "CPU"), ("node", "Node"),
            ("percent", "Share"), ("samples", "Samples"), ("remote_percent", "Remote"),
        ],
    },
    View {
        table: "memory_apps", title: "Memory samples by application", summary_rows: 0, in_report: true,
        columns: &[
            ("percent", "Share"), ("samples", "Samples"), ("remote_percent", "Remote"), ("app", "Application"),
        ],
    },
    View {
        table: "memory_levels", title: "Memory samples by the level that served them", summary_rows: 0, in_report: true,
        columns: &[
            ("level", "Level"), ("samples", "Samples"), ("percent", "Share"), ("mean_cycles", "Cycles"),
        ],
    },
    View {
        table: "memory_functions", title: "Memory samples by function", summary_rows: 0, in_report: true,
        columns: &[
            ("percent", "Share"), ("samples", "Samples"), ("remote_percent", "Remote"),
            ("writes", "Writes"), ("mean_cycles", "Cycles"), (FUNCTION, "Function"), (SOURCE, "Source"),
        ],
    },
    View {
        table: "memory_lines", title: "Memory samples by line", summary_rows: 0, in_report: false,
        columns: &[
            ("percent", "Share"), ("samples", "Samples"), ("remote_percent", "Remote"),
            ("writes", "Writes"), ("mean_cycles", "Cycles"), (FUNCTION, "Function"), (SOURCE, "Source"),
        ],
    },
    View {
        table: "memory_threads", title: "Memory samples by thread", summary_rows: 0, in_report: true,
        columns: &[
            ("percent", "Share"), ("samples", "Samples"), ("remote_percent", "Remote"),
            ("cpu_nodes", "From nodes"), ("node_moves", "Moves"), ("tid", "TID"), ("name", "Name"),
        ],
    },
    View {
        table: "memory_ranks", title: "Memory samples by rank", summary_rows: 0, in_report: true,
        columns: &[
            ("rank", "Rank"), ("percent", "Share"), ("samples", "Samples"), ("remote_percent", "Remote"),
        ],
    },
    View {
        table: "memory_object_functions", title: "Memory samples by data object and function", summary_rows: 0, in_report: false,
        columns: &[
            ("percent", "Share"), ("samples", "Samples"), ("remote_percent", "Remote"),
            ("kind", "Kind"), ("name", "Name"), (SOURCE, "Allocated at"), (FUNCTION, "Used by"),
        ],
    },
    View {
        table: "memory_pages", title: "Hottest pages", summary_rows: 0, in_report: false,
        columns: &[
            ("samples", "Samples"), ("pid", "PID"), ("address", "Address"), ("node", "Node"),
            ("kind", "Kind"), ("name", "Name"), (SOURCE, "Allocated at"),
        ],
    },
    View {
        table: "counters", title: "Events and their cost; they overlap, so the times do not add up", summary_rows: 3, in_report: true,
        columns: &[
            ("event", "Event"), ("count", "Count"), ("typical_s", "Typical"), ("min_s", "Min"), ("max_s", "Max"),
            ("counted_percent", "Counted"), ("status", "Status"),
        ],
    },
    View {
        table: "statistics", title: "Statistics; rates are for each CPU second, not for the whole job", summary_rows: 0, in_report: true,
        columns: &[
            ("name", "Name"), ("value", "Value"),
        ],
    },
    View {
        table: "counter_processes", title: "Events by process", summary_rows: 0, in_report: true,
        columns: &[
            ("pid", "PID"), ("name", "Name"),
            ("event", "Event"), ("count", "Count"), ("typical_s", "Typical"), ("min_s", "Min"), ("max_s", "Max"),
        ],
    },
    View {
        table: "counter_functions", title: "Events by function, shared out by clock samples", summary_rows: 0, in_report: true,
        columns: &[
            ("event", "Event"), ("count", "Count"), ("typical_s", "Typical"), ("min_s", "Min"), ("max_s", "Max"),
            (FUNCTION, "Function"),
        ],
    },
    View {
        table: "counter_threads", title: "Events by thread", summary_rows: 0, in_report: false,
        columns: &[
            ("pid", "PID"), ("tid", "TID"),
            ("event", "Event"), ("count", "Count"), ("typical_s", "Typical"), ("min_s", "Min"), ("max_s", "Max"),
        ],
    },
    View {
        table: "counter_ranks", title: "Events by rank", summary_rows: 0, in_report: false,
        columns: &[
            ("rank", "Rank"),
            ("event", "Event"), ("count", "Count"), ("typical_s", "Typical"), ("min_s", "Min"), ("max_s", "Max"),
        ],
    },
    View {
        table: "counter_cpus", title: "Events by CPU", summary_rows: 0, in_report: false,
        columns: &[
            ("cpu", "CPU"),
            ("event", "Event"), ("count", "Count"), ("typical_s", "Typical"), ("min_s", "Min"), ("max_s", "Max"),
        ],
    },
    View {
        table: "call_tree", title: "Functions under their callers", summary_rows: 0, in_report: false,
        columns: &[("node", "Node"), ("parent", "Parent"), ("self_percent", "Self%"), ("total_percent", "Total%"), (FUNCTION, "Function")],
    },
    View {
        table: "mpi_site_frames", title: "The callers of each MPI site", summary_rows: 0, in_report: false,
        columns: &[("site", "Site"), ("level", "Level"), (FUNCTION, "Function"), (SOURCE, "Source")],
    },
    View {
        table: "cache_levels", title: "Latency by level", summary_rows: 0, in_report: true,
        columns: &[
            ("level", "Level"), ("bytes", "Size"), ("ns", "ns"),
        ],
    },
    View {
        table: "cache_nodes", title: "Latency from node to node", summary_rows: 0, in_report: true,
        columns: &[
            ("cpu_node", "CPU node"), ("memory_node", "Memory node"), ("ns", "ns"),
        ],
    },
];
