//! NUMA nodes: which there are, which CPUs they have, and where a page is.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::Result;
use sonde_common::task::Pid;

use super::system::read_list;

pub const SYSTEM: &str = "/sys/devices/system";

#[derive(Debug, PartialEq)]
pub struct Topology {
    pub memory_nodes: Vec<u32>,
    /// Maps each CPU to its node, and to the node that its allocations go to. The two differ if its
    /// own has no memory.
    pub cpus: BTreeMap<u32, (u32, u32)>,
}

impl Topology {
    /// Reads the topology below `system`, which is [`SYSTEM`] except in tests. A kernel without
    /// NUMA has one node.
    pub fn read(system: &Path) -> Result<Self> {
        let (nodes, present) = (system.join("node"), read_list(&system.join("cpu/present"))?);
        if !nodes.exists() {
            return Ok(Self {
                memory_nodes: vec![0],
                cpus: present.into_iter().map(|cpu| (cpu, (0, 0))).collect(),
            });
        }
        let (online, memory_nodes) =
            (read_list(&nodes.join("online"))?, read_list(&nodes.join("has_memory"))?);
        let mut cpus = BTreeMap::new();
        for &node in &online {
            let folder = nodes.join(format!("node{node}"));
            let distances = fs::read_to_string(folder.join("distance"))?;
            let distances = distances.split_whitespace().map(str::parse::<u32>).zip(&online);
            let with_memory = distances.filter(|(_, other)| memory_nodes.contains(other));
            let nearest = with_memory
                .min_by_key(|(distance, other)| (**other != node, distance.clone().ok()));
            let nearest = nearest.map_or(node, |(_, &other)| other);
            // Unlike `cpulist`, the links name offline CPUs too.
            let own = present.iter().filter(|cpu| folder.join(format!("cpu{cpu}")).exists());
            cpus.extend(own.map(|&cpu| (cpu, (node, nearest))));
        }
        Ok(Self { memory_nodes, cpus })
    }
}

/// Returns the node of the page at each address, and moves nothing. An entry is `None` where there
/// is no page, or the process has gone.
pub fn nodes_of(Pid(pid): Pid, addresses: &[u64]) -> Vec<Option<u32>> {
    let mut status = vec![-1i32; addresses.len()];
    let no_targets = std::ptr::null::<i32>();
    // SAFETY: both arrays have that many entries, and the addresses are the other process's.
    unsafe {
        libc::syscall(
            libc::SYS_move_pages,
            pid,
            addresses.len(),
            addresses.as_ptr(),
            no_targets,
            status.as_mut_ptr(),
            0,
        )
    };
    status.into_iter().map(|node| u32::try_from(node).ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(files: &[(&str, &str)]) -> Topology {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            fs::create_dir_all(root.path().join(name).parent().unwrap()).unwrap();
            fs::write(root.path().join(name), text).unwrap();
        }
        Topology::read(root.path()).unwrap()
    }

    #[test]
    fn a_kernel_without_numa_has_one_node() {
        let topology = read(&[("cpu/present", "0-1\n")]);
        assert_eq!(
            topology,
            Topology { memory_nodes: vec![0], cpus: [(0, (0, 0)), (1, (0, 0))].into() }
        );
    }

    #[test]
    fn nodes_may_be_sparse_and_lack_memory_or_cpus() {
        let topology = read(&[
            ("cpu/present", "0-2\n"),
            ("node/online", "0,8,250\n"),
            ("node/has_memory", "0,250\n"),
            ("node/node0/distance", "10 40 80\n"),
            ("node/node0/cpu0", ""),
            ("node/node0/cpu2", ""),
            ("node/node8/distance", "40 10 20\n"),
            ("node/node8/cpu1", ""),
            ("node/node250/distance", "80 20 10\n"),
        ]);
        let cpus = [(0, (0, 0)), (1, (8, 250)), (2, (0, 0))].into();
        assert_eq!(topology, Topology { memory_nodes: vec![0, 250], cpus });
    }
}
