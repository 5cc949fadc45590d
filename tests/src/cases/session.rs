//! `sonde record` and its collector, when one of them meets a peer that misbehaves; and what the
//! collector's children may do.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::chown;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::Pid;
use serde_json::{Value, json};

use super::HOST;
use crate::harness::user::{self, User};
use crate::harness::{
    PROFILE, Run, Running, Scratch, Suite, Workload, collectors, eventually, family, machine,
    record_words,
};

/// Each is a field of the request's settings, and a value that its flag would not take.
const OUT_OF_RANGE: [&str; 6] = [
    "frequency 0",
    "frequency 20001",
    "depth 9",
    "stack_size 0",
    "max_tasks 0",
    "buffer_size 4096",
];

pub fn register(suite: &mut Suite) {
    let moments = ["before the request", "after the request"];
    suite.add_for_each(HOST, moments, a_collector_that_dies_at_once_is_an_error);
    suite.add_for_each(HOST, OUT_OF_RANGE, the_collector_refuses);
    suite.add_for_each(HOST, ["sudo", "root"], the_parsers_have_no_privileges);
}

fn address(name: &str) -> Result<SocketAddr> {
    Ok(SocketAddr::from_abstract_name(format!("sonde/{name}"))?)
}

/// Starts `sonde record` on `job`, with this process in its collector's place. The `sudo` that it
/// finds only passes on the name of the socket.
fn stand_in_for_the_collector(scratch: &Scratch, job: &[&str]) -> Result<(Running, UnixStream)> {
    let user = User::new(scratch)?;
    let tell = r#"for name; do :; done; printf %s "$name" > draft; mv draft name"#;
    scratch.script("sudo", &format!("{tell}\nuntil [ -e listening ]; do sleep 0.01; done"))?;
    let mut record = user.without_sudo()?;
    record.arg(format!("PATH={}:/usr/bin:/bin", scratch.folder().display())).arg(&user.sonde);
    let mut record = record.args(record_words("cpu", &[])).args(job).start()?;
    record.wait_for_file(&scratch.path("name"))?;
    let listener = UnixListener::bind_addr(&address(&fs::read_to_string(scratch.path("name"))?)?)?;
    listener.set_nonblocking(true)?;
    fs::write(scratch.path("listening"), "")?;
    let mut accepted = None;
    eventually("sonde record connects", || {
        accepted = listener.accept().ok();
        Ok(accepted.is_some())
    })?;
    let (socket, _) = accepted.context("there is no connection")?;
    socket.set_read_timeout(Some(machine::patience()))?;
    Ok((record, socket))
}

/// A message is a line of JSON: its content, and the number of raw bytes that follow the line.
fn receive(socket: &mut impl BufRead) -> Result<Value> {
    let mut line = String::new();
    ensure!(socket.read_line(&mut line)? > 0, "the other end has closed the socket");
    Ok(serde_json::from_str(&line)?)
}

fn a_collector_that_dies_at_once_is_an_error(scratch: &Scratch, moment: &str) -> Result<()> {
    // The request outgrows the socket's buffer, so unless it is read, sending it breaks the pipe.
    let padding = "x".repeat(100_000);
    let job = [&["sh", "-c", ": > started"][..], &[padding.as_str(); 8]].concat();
    let (record, socket) = stand_in_for_the_collector(scratch, &job)?;
    if moment.starts_with("after") {
        receive(&mut BufReader::new(&socket))?;
    }
    drop(socket);
    record.finish()?.refused("the collector")?;
    ensure!(!scratch.has("started"), "the job ran unrecorded");
    ensure!(!scratch.has(PROFILE), "a profile of nothing was left behind");
    Ok(())
}

/// The request is one that `sonde record` has made, with one value changed.
fn the_collector_refuses(scratch: &Scratch, setting: &str) -> Result<()> {
    let (field, value) = setting.split_once(' ').context("the setting has no value")?;
    let (_record, socket) = stand_in_for_the_collector(scratch, &["true"])?;
    let mut request = receive(&mut BufReader::new(socket))?;
    let place = request.pointer_mut(&format!("/0/Record/settings/{field}"));
    *place.with_context(|| format!("the request has no {field}"))? = value.parse::<u32>()?.into();

    let name = scratch.folder().file_name().context("the folder has no name")?.to_string_lossy();
    scratch.sonde()?.args(["collector", "--own", &name]).succeed()?;
    let mut socket = UnixStream::connect_addr(&address(&name)?)?;
    socket.set_read_timeout(Some(machine::patience()))?;
    socket.write_all(format!("{request}\n").as_bytes())?;
    // A panic would come as a notice, and so would not be a `Failed`.
    let answer = receive(&mut BufReader::new(socket))?;
    let refusal = answer[0]["Failed"].as_str().with_context(|| format!("no refusal: {answer}"))?;
    let names_the_field = refusal.replace('-', "_").contains(field);
    let names_the_value =
        refusal.split(|letter: char| !letter.is_ascii_digit()).any(|own| own == value);
    ensure!(names_the_field && names_the_value, "the refusal does not name {setting}: {refusal}");
    eventually("the collector ends", || Ok(collectors().is_empty()))
}

/// The shell hides the program until it runs. By then the collector has real-time priority, and
/// asks for the demangled names that `--calls` needs.
fn the_parsers_have_no_privileges(scratch: &Scratch, started_by: &str) -> Result<()> {
    scratch.copy(&Workload::new("g++", "names.cpp").build()?, "program")?;
    let mut record = scratch.record("cpu", &["--calls", "grid::halo"])?;
    // Root's parsers become `nobody`, so the user behind sudo has to be someone else.
    let id = if started_by == "sudo" { user::ID - 1 } else { user::ID };
    if started_by == "sudo" {
        chown(scratch.folder(), Some(id), Some(id))?;
        record.envs(["SUDO_UID", "SUDO_GID"].map(|name| (name, id.to_string())));
    }
    let job = "./program; until [ -e go ]; do sleep 0.05; done";
    let record = record.args(["sh", "-c", job]).start()?;
    // A parser that has answered has given up all that it ever will.
    scratch.wait_for_profile(|report| {
        let halo = report.function("grid::halo(int)")?.expect(json!({"calls": 7}))?;
        halo.text("file").map(drop)
    })?;

    let [collector] = collectors()[..] else { bail!("there is not one collector") };
    let mut seen = BTreeSet::new();
    for pid in family(collector) {
        let words = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        if let Some(parser @ ("demangle" | "dwarf")) = words.split('\0').nth(1) {
            expect_no_privileges(pid, id).with_context(|| format!("`sonde {parser}`"))?;
            seen.insert(parser.to_owned());
        }
    }
    ensure!(seen.iter().eq(["demangle", "dwarf"]), "the collector's parsers are {seen:?}");
    fs::write(scratch.path("go"), "")?;
    record.finish()?.exited_with(0).map(drop)
}

fn expect_no_privileges(pid: Pid, id: u32) -> Result<()> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let values = |name: &str| -> Result<Vec<u64>> {
        let line = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        let radix = if name.starts_with("Cap") { 16 } else { 10 };
        let words = line.with_context(|| format!("there is no {name}"))?.split_whitespace();
        words.map(|word| Ok(u64::from_str_radix(word, radix)?)).collect()
    };
    let id = u64::from(id);
    let capabilities = ["CapInh", "CapPrm", "CapEff", "CapAmb"].map(|name| (name, 0));
    for (name, wanted) in [("Uid", id), ("Gid", id), ("Groups", id), ("NoNewPrivs", 1)]
        .into_iter()
        .chain(capabilities)
    {
        let found = values(name)?;
        ensure!(found.iter().all(|&own| own == wanted), "its {name} is {found:?}, not {wanted}");
    }

    // proc(5) numbers the fields from 1, and the third is the first after the name.
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let fields: Vec<_> = stat.rsplit_once(") ").context("it has no name")?.1.split(' ').collect();
    let scheduling = [19, 40, 41].map(|number| fields.get(number - 3).copied());
    ensure!(
        scheduling == [Some("0"); 3],
        "its nice value, real-time priority and policy are {scheduling:?}"
    );
    Ok(())
}
