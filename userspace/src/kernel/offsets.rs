//! Finds the fields of kernel structures, and the types of hooks, in the running kernel's BTF.

use anyhow::{Context, Result};
use hashbrown::HashMap;
use sonde_common::config::Offsets;

use super::btf::Btf;

const KERNEL_BTF: &str = "/sys/kernel/btf/vmlinux";

/// The ids of the types of tracepoints and iterators, by their names.
pub type HookIds = HashMap<String, u32>;

pub fn read() -> Result<(Offsets, HookIds)> {
    let bytes = std::fs::read(KERNEL_BTF).with_context(|| {
        format!("cannot read {KERNEL_BTF}; sonde needs a kernel built with CONFIG_DEBUG_INFO_BTF")
    })?;
    let btf = Btf::parse(&bytes).with_context(|| format!("cannot parse {KERNEL_BTF}"))?;
    let field = |structure: &str, name: &str| {
        btf.offset_of(structure, name).with_context(|| {
            format!("this kernel has no field {structure}.{name}; it is older than Linux 6.1, or lacks CONFIG_UPROBE_EVENTS")
        })
    };
    let offsets = Offsets {
        task_pid: field("task_struct", "pid")?,
        task_tgid: field("task_struct", "tgid")?,
        task_mm: field("task_struct", "mm")?,
        task_signal: field("task_struct", "signal")?,
        task_group_leader: field("task_struct", "group_leader")?,
        task_thread_pid: field("task_struct", "thread_pid")?,
        task_utask: field("task_struct", "utask")?,
        task_thread_pointer: field("task_struct", "thread")?
            + field("thread_struct", crate::arch::THREAD_POINTER_FIELD)?,
        signal_live: field("signal_struct", "live")?,
        pid_level: field("pid", "level")?,
        pid_numbers: field("pid", "numbers")?,
        namespace_inum: field("pid_namespace", "ns")? + field("ns_common", "inum")?,
        mm_exec_vm: field("mm_struct", "exec_vm")?,
        mm_start_stack: field("mm_struct", "start_stack")?,
        sample_data_src: field("perf_sample_data", "data_src")?,
        sample_weight: field("perf_sample_data", "weight")?,
        utask_vaddr: field("uprobe_task", "vaddr")?,
        trace_uprobe_offset: field("trace_uprobe", "offset")?,
        sample_flags: field("perf_sample_data", "sample_flags")?,
        signal_peak_rss: field("signal_struct", "maxrss")?,
        task_prio: field("task_struct", "prio")?,
        utask_return_instances: field("uprobe_task", "return_instances")?,
        return_instance_stack: field("return_instance", "stack")?,
        return_instance_address: field("return_instance", "orig_ret_vaddr")?,
        return_instance_next: field("return_instance", "next")?,
        task_state: field("task_struct", "__state")?,
        task_comm: field("task_struct", "comm")?,
        task_cpus_mask: field("task_struct", "cpus_mask")?,
        task_files: field("task_struct", "files")?,
        files_table: field("files_struct", "fdt")?,
        table_size: field("fdtable", "max_fds")?,
        table_entries: field("fdtable", "fd")?,
        file_inode: field("file", "f_inode")?,
        file_path: field("file", "f_path")?,
        inode_mode: field("inode", "i_mode")?,
        vma_file: field("vm_area_struct", "vm_file")?,
        inode_number: field("inode", "i_ino")?,
        inode_system: field("inode", "i_sb")?,
        system_device: field("super_block", "s_dev")?,
        system_magic: field("super_block", "s_magic")?,
        reserved: 0,
        dentry_name: field("dentry", "d_name")?,
        dentry_parent: field("dentry", "d_parent")?,
        vfsmount_root: field("vfsmount", "mnt_root")?,
        mount_vfsmount: field("mount", "mnt")?,
        mount_parent: field("mount", "mnt_parent")?,
        mount_point: field("mount", "mnt_mountpoint")?,
        task_run_time: field("task_struct", "se")? + field("sched_entity", "sum_exec_runtime")?,
        task_voluntary_switches: field("task_struct", "nvcsw")?,
        task_forced_switches: field("task_struct", "nivcsw")?,
    };
    let hooks = btf.declarations("btf_trace_").chain(btf.declarations("bpf_iter_"));
    Ok((offsets, hooks.map(|(name, id)| (String::from_utf8_lossy(name).into(), id)).collect()))
}
