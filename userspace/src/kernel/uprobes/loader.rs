//! Loads uprobe programs against the maps that aya made. aya 0.14 cannot load them for
//! uprobe_multi links.

use std::collections::HashSet;
use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};
use aya::maps::MapData;
use aya_obj::generated::{BPF_F_SLEEPABLE, bpf_attach_type, bpf_cmd, bpf_prog_type};
use aya_obj::{Object, ProgramSection};
use hashbrown::HashMap;

use crate::kernel::bpf::{self, address, address_mut, number};
use crate::kernel::programs::missing;

pub struct Program {
    pub fd: OwnedFd,
    pub at_return: bool,
}

/// The attributes of `BPF_PROG_LOAD`, as far as they are used.
#[repr(C)]
#[derive(Default)]
struct LoadAttributes {
    kind: u32,
    instruction_count: u32,
    instructions: u64,
    license: u64,
    log_level: u32,
    log_size: u32,
    log: u64,
    kernel_version: u32,
    flags: u32,
    name: [u8; 16],
    interface: u32,
    attach_type: u32,
    btf: u32,
    function_size: u32,
    functions: u64,
    function_count: u32,
    line_size: u32,
    lines: u64,
    line_count: u32,
    attach_btf_id: u32,
}

pub struct Loader {
    object: Object,
    btf: OwnedFd,
    loaded: Mutex<HashMap<(&'static str, bool), Arc<Program>>>,
    /// The programs' instructions refer to these descriptors, so they must stay open.
    _maps: HashMap<String, Arc<MapData>>,
}

impl Loader {
    pub fn new(bytes: &[u8], maps: HashMap<String, Arc<MapData>>) -> Result<Self> {
        let mut object = Object::parse(bytes)?;
        let features = aya::features().btf().context("this kernel's eBPF has no BTF support")?;
        let btf = object.fixup_and_sanitize_btf(features)?.with_context(|| missing("BTF"))?;
        let btf = load_btf(&btf.to_bytes()).context("the kernel refuses sonde's BTF")?;

        let text: HashSet<_> = object.functions.keys().map(|&(section, _)| section).collect();
        let definitions = std::mem::take(&mut object.maps);
        let created = definitions.iter().filter_map(|(name, map)| {
            Some((name.as_str(), maps.get(name)?.fd().as_fd().as_raw_fd(), map))
        });
        object.relocate_maps(created, &text)?;
        object.relocate_calls(&text)?;
        Ok(Self { object, btf, loaded: Mutex::default(), _maps: maps })
    }

    /// Loads a program, or returns the one that was loaded before. `for_multi` says which kind of
    /// link it is for, which the kernel fixes at load time.
    pub fn load(&self, name: &'static str, for_multi: bool) -> Result<Arc<Program>> {
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(program) = loaded.get(&(name, for_multi)) {
            return Ok(program.clone());
        }
        let program = self.submit(name, for_multi, &mut []).or_else(|_| {
            let mut log = vec![0; 16 << 20];
            self.submit(name, for_multi, &mut log).with_context(|| {
                let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
                let lines: Vec<_> = log.lines().collect();
                let last = lines[lines.len().saturating_sub(12)..].join("\n");
                format!("the kernel refuses the program {name}; sonde needs Linux 6.1:\n{last}")
            })
        })?;
        Ok(loaded.entry((name, for_multi)).or_insert(Arc::new(program)).clone())
    }

    fn submit(&self, name: &str, for_multi: bool, log: &mut [u8]) -> Result<Program> {
        let program = self.object.programs.get(name).with_context(|| missing(name))?;
        let function = self.object.functions.get(&program.function_key());
        let function = function.with_context(|| missing(name))?;
        let (at_return, sleepable) = match program.section {
            ProgramSection::UProbe { sleepable } => (false, sleepable),
            ProgramSection::URetProbe { sleepable } => (true, sleepable),
            _ => anyhow::bail!(missing(name)),
        };
        let functions = function.func_info.func_info_bytes();
        let lines = function.line_info.line_info_bytes();

        let mut load = LoadAttributes {
            kind: bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32,
            instruction_count: function.instructions.len() as u32,
            instructions: address(&function.instructions[..]),
            license: address(program.license.as_c_str()),
            flags: if sleepable { BPF_F_SLEEPABLE } else { 0 },
            btf: number(&self.btf),
            function_size: function.func_info_rec_size as u32,
            functions: address(&functions[..]),
            function_count: function.func_info.len() as u32,
            line_size: function.line_info_rec_size as u32,
            lines: address(&lines[..]),
            line_count: function.line_info.len() as u32,
            ..LoadAttributes::default()
        };
        load.name[..15].iter_mut().zip(name.bytes()).for_each(|(to, from)| *to = from);
        if for_multi {
            load.attach_type = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32;
        }
        if !log.is_empty() {
            (load.log_level, load.log_size, load.log) = (1, log.len() as u32, address_mut(log));
        }
        // SAFETY: each address is that of a live buffer, of the length given beside it.
        let fd = unsafe { bpf::create(bpf_cmd::BPF_PROG_LOAD, &mut load)? };
        Ok(Program { fd, at_return })
    }
}

fn load_btf(btf: &[u8]) -> io::Result<OwnedFd> {
    let no_log = 0;
    // SAFETY: these are the data, the log, and their two 32-bit sizes.
    unsafe { bpf::create(bpf_cmd::BPF_BTF_LOAD, &mut [address(btf), no_log, btf.len() as u64]) }
}
