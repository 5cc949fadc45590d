//! Finds the fields of kernel structures in the running kernel's BTF.

use anyhow::{Context, Result};
use btf_rs::{Btf, Type};
use sonde_common::config::Offsets;

const KERNEL_BTF: &str = "/sys/kernel/btf/vmlinux";

pub fn read() -> Result<Offsets> {
    let bytes = std::fs::read(KERNEL_BTF).with_context(|| {
        format!("cannot read {KERNEL_BTF}; sonde needs a kernel built with CONFIG_DEBUG_INFO_BTF")
    })?;
    let btf = Btf::from_bytes(&bytes).with_context(|| format!("cannot parse {KERNEL_BTF}"))?;
    let offsets = find(&btf);
    // Freeing it takes as long as parsing it did, and nobody need wait for that.
    let _ = std::thread::Builder::new().spawn(move || drop(btf));
    offsets
}

fn find(btf: &Btf) -> Result<Offsets> {
    let field = |structure: &str, name: &str| {
        let candidates = btf.resolve_types_by_name(structure).unwrap_or_default();
        let offset = candidates.iter().find_map(|candidate| offset_in(btf, candidate, name));
        offset.with_context(|| {
            format!("this kernel has no field {structure}.{name}; is it built with CONFIG_UPROBE_EVENTS?")
        })
    };
    Ok(Offsets {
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
        task_prio: field("task_struct", "prio")?,
        reserved: 0,
    })
}

/// Looks inside anonymous structures and unions too.
fn offset_in(btf: &Btf, structure: &Type, name: &str) -> Option<u32> {
    let (Type::Struct(structure) | Type::Union(structure)) = structure else { return None };
    structure.members.iter().find_map(|member| {
        let inner = match btf.resolve_name(member).unwrap_or_default().as_str() {
            "" => offset_in(btf, &btf.resolve_chained_type(member).ok()?, name)?,
            found if found == name => 0,
            _ => return None,
        };
        Some(member.bit_offset() / 8 + inner)
    })
}
