//! Which columns of a table the terminal shows, and under which headings.

/// Stands for the function, or for stripped code the binary.
pub const FUNCTION: &str = "@function";
/// Stands for the file and line, or else the offset.
pub const SOURCE: &str = "@source";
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
        columns: &[("rank", "Rank"), ("op", "Call"), ("waited_ns", "Waited"), (FUNCTION, "Function"), (SOURCE, "Source")],
    },
    View {
        table: "mpi_ranks", title: "MPI time by rank", summary_rows: 4, in_report: true,
        columns: &[
            ("rank", "Rank"), ("host", "Host"), ("pid", "PID"), ("app_ns", "App time"),
            ("mpi_ns", "MPI time"), ("app_percent", "App%"),
        ],
    },
    View {
        table: "mpi_sites", title: "MPI time by callsite", summary_rows: 8, in_report: true,
        columns: &[
            ("op", "Call"), ("time_ns", "Time"), ("app_percent", "App%"), ("cov", "COV"),
            ("calls", "Calls"), (MOVED, "Bytes"), (FUNCTION, "Function"), (SOURCE, "Source"),
        ],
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
        table: "functions", title: "Functions", summary_rows: 6, in_report: true,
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
];
