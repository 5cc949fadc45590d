//! sonde's eBPF object in the kernel: its maps, and the programs that aya loads.

use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use aya::maps::{MapData, RingBuf};
use aya::programs::{Iter, PerfEvent, RawTracePoint};
use aya::{Btf, Ebpf, EbpfLoader};
use aya_log::EbpfLogger;
use bytemuck::{NoUninit, Pod};
use hashbrown::HashMap;
use sonde_common::config::Config;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::map::Map;
use super::offsets;
use super::uprobes::Uprobes;

/// `cargo xtask ebpf` builds the object from the crate `sonde-ebpf`.
fn object() -> &'static [u8] {
    aya::include_bytes_aligned!("sonde.bpf.o")
}

pub type Ring = AsyncFd<RingBuf<MapData>>;
pub type Logger = EbpfLogger<&'static dyn log::Log>;

pub struct Programs {
    ebpf: Mutex<Ebpf>,
    maps: HashMap<String, Arc<MapData>>,
}

impl Programs {
    /// Creates the maps, with the given `capacities`. Each program is verified at its first use.
    /// The fields of `config` that describe the kernel are filled in here.
    pub fn load(mut config: Config, capacities: &[(&str, u32)]) -> Result<Self> {
        // `offsets` and aya's loader each parse the kernel's BTF. That is most of sonde's start-up,
        // so they run side by side.
        let offsets = std::thread::Builder::new().spawn(offsets::read)?;
        let mut loader = EbpfLoader::new();
        config.offsets = offsets.join().ok().context("cannot read the kernel's BTF")??;
        let namespace = std::fs::metadata("/proc/self/ns/pid").context("cannot read /proc")?;
        config.pid_namespace = namespace.ino() as u32;
        loader.btf(None).override_global("CONFIG", bytemuck::bytes_of(&config), true);
        for &(map, entries) in capacities {
            loader.map_max_entries(map, entries);
        }
        let mut ebpf = loader.load(object()).context(
            "the kernel refuses eBPF; in a container, sonde needs CAP_SYS_ADMIN and the bpf call",
        )?;
        // aya has put the maps in the programs by now. They are taken, since a copy costs a descriptor.
        let (names, mut maps): (Vec<_>, _) =
            (ebpf.maps().map(|(name, _)| name.to_owned()).collect(), HashMap::new());
        for name in names {
            use aya::maps::Map::*;
            let data = match ebpf.map(&name) {
                // A ring stays with aya until its reader takes it.
                Some(RingBuf(data)) => MapData::from_fd(data.fd().as_fd().try_clone_to_owned()?)?,
                _ => match ebpf.take_map(&name) {
                    Some(
                        Array(data) | HashMap(data) | PerCpuArray(data) | PerfEventArray(data),
                    ) => data,
                    _ => continue,
                },
            };
            maps.insert(name, Arc::new(data));
        }
        Ok(Self { ebpf: Mutex::new(ebpf), maps })
    }

    fn ebpf(&self) -> MutexGuard<'_, Ebpf> {
        self.ebpf.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn map<K: Pod, V: NoUninit>(&self, name: &str) -> Result<Map<K, V>> {
        Map::new(name, self.maps.get(name).with_context(|| missing(name))?.clone())
    }

    pub fn ring(&self, name: &str) -> Result<Ring> {
        let ring = RingBuf::try_from(self.ebpf().take_map(name).with_context(|| missing(name))?)?;
        // SAFETY: the ring owns its descriptor, which so stays open while it is registered.
        let ring = unsafe { AsyncFd::register_with_interest(ring, Interest::READABLE) };
        Ok(ring.map_err(std::io::Error::from)?)
    }

    /// Passes what the programs log on to the `log` crate, whenever it is flushed.
    pub fn logger(&self) -> Result<Logger> {
        Ok(EbpfLogger::init(&mut self.ebpf())?)
    }

    pub fn uprobes(&self) -> Result<Uprobes> {
        Uprobes::new(object(), self.maps.clone(), self.map("COOKIES")?)
    }

    /// Gives a program for perf events to run.
    pub fn perf_program(&self, name: &str) -> Result<OwnedFd> {
        let mut ebpf = self.ebpf();
        let program: &mut PerfEvent =
            ebpf.program_mut(name).with_context(|| missing(name))?.try_into()?;
        if program.fd().is_err() {
            program.load().with_context(|| format!("the kernel refuses the program {name}"))?;
        }
        Ok(program.fd()?.as_fd().try_clone_to_owned()?)
    }

    /// Has the kernel verify a task iterator, unless it has. That takes far longer than a run.
    pub fn load_iterator(&self, name: &str) -> Result<()> {
        let mut ebpf = self.ebpf();
        let program: &mut Iter =
            ebpf.program_mut(name).with_context(|| missing(name))?.try_into()?;
        if program.fd().is_err() {
            program
                .load("task", &Btf::from_sys_fs()?)
                .with_context(|| format!("the kernel refuses the program {name}"))?;
        }
        Ok(())
    }

    /// Runs a task iterator once, and gives the records that it wrote.
    pub fn each_task<T: Pod>(&self, name: &str) -> Result<Vec<T>> {
        self.load_iterator(name)?;
        let mut ebpf = self.ebpf();
        let program: &mut Iter =
            ebpf.program_mut(name).with_context(|| missing(name))?.try_into()?;
        let (link, mut bytes) = (program.attach()?, Vec::new());
        program.take_link(link)?.into_file()?.read_to_end(&mut bytes)?;
        Ok(bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect())
    }

    /// The program stays on the tracepoint for as long as `self` lives.
    pub fn attach_tracepoint(&self, name: &str, tracepoint: &str) -> Result<()> {
        let mut ebpf = self.ebpf();
        let program: &mut RawTracePoint =
            ebpf.program_mut(name).with_context(|| missing(name))?.try_into()?;
        program.load().with_context(|| format!("the kernel refuses the program {name}"))?;
        program.attach(tracepoint).with_context(|| format!("cannot attach to {tracepoint}"))?;
        Ok(())
    }
}

pub(super) fn missing(name: &str) -> String {
    format!("the eBPF object has no {name}; run `cargo xtask ebpf`")
}
