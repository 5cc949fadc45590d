//! Debug files come from a server on loopback, once the job has ended.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, ensure};
use serde_json::json;

use crate::cases::HOST;
use crate::harness::{
    Outcome, PROFILE, Run, Scratch, Suite, User, Workload, line_of, machine, record_words, retry,
    user,
};

const BUILD_ID: &str = "5a0123456789abcdef0123456789abcdef012345";
const CACHE: &str = ".cache/debuginfod_client";

pub fn register(suite: &mut Suite) {
    suite.add(HOST, a_file_is_fetched_once_and_as_the_user);
    suite.add(HOST, a_rank_under_a_launcher_fetches_too);
    suite.add(HOST, the_file_that_dwz_has_shared_is_fetched_too);
    suite.add(HOST, a_file_of_another_build_gives_no_names);
    suite.add(HOST.sleeping(), a_silent_server_is_asked_once_and_the_next_one_serves);
    suite.add(HOST, ctrl_c_ends_the_fetching_and_keeps_the_profile);
}

/// It serves each file in the case's folder that is named after a build id.
struct Server {
    url: String,
    /// Each request has its build id here, and whether the job had ended by then.
    requests: Arc<Mutex<Vec<(String, bool)>>>,
}

impl Server {
    fn start(scratch: &Scratch, answers: bool) -> Result<Self> {
        let (listener, folder) = (TcpListener::bind("127.0.0.1:0")?, scratch.folder().to_owned());
        let server =
            Self { url: format!("http://{}/", listener.local_addr()?), requests: Arc::default() };
        let (requests, mut silent) = (server.requests.clone(), Vec::new());
        std::thread::spawn(move || {
            for mut socket in listener.incoming().flatten() {
                let lines = BufReader::new(&socket).lines().map_while(Result::ok);
                let head: String = lines.take_while(|line| !line.is_empty()).collect();
                let id = head
                    .strip_prefix("GET /buildid/")
                    .and_then(|rest| rest.split_once("/debuginfo "));
                let id = id.map_or("", |(id, _)| id);
                requests
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .push((id.into(), folder.join("ended").exists()));
                let (status, body) =
                    fs::read(folder.join(id)).map_or((404, Vec::new()), |body| (200, body));
                let head = format!("HTTP/1.1 {status} -\r\nContent-Length: {}\r\n\r\n", body.len());
                match answers {
                    true => drop(socket.write_all(&[head.as_bytes(), &body].concat())),
                    false => silent.push(socket),
                }
            }
        });
        Ok(server)
    }

    fn requests(&self) -> Vec<(String, bool)> {
        self.requests.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

/// Makes a stripped `program`, whose debug file is the server's.
fn split(scratch: &Scratch) -> Result<()> {
    let workload = Workload::new("gcc", "stacks.c").flags([format!("-Wl,--build-id=0x{BUILD_ID}")]);
    scratch.copy(&workload.build()?, "program")?;
    let objcopy = || Ok::<_, anyhow::Error>(scratch.command(machine::program("objcopy")?));
    objcopy()?.args(["--only-keep-debug", "program", BUILD_ID]).succeed()?;
    objcopy()?.args(["--strip-all", "program"]).succeed().map(drop)
}

/// Adds all the words to a command that ends in `sonde`. The job outlasts the first snapshot.
fn with_job<'a>(sonde: &'a mut Command, urls: &str) -> &'a mut Command {
    sonde.env("DEBUGINFOD_URLS", urls).args(record_words("cpu", &[]));
    sonde.args(["sh", "-c", "./program direct 300 && sleep 1 && : > ended"])
}

fn record(scratch: &Scratch, urls: &str) -> Result<Outcome> {
    with_job(&mut scratch.sonde()?, urls).succeed()
}

fn expect_lines(scratch: &Scratch) -> Result<()> {
    let place = json!({"function": "burn", "line": line_of("stacks.c", "void burn")?});
    let report = scratch.report()?;
    report.one("lines", place)?.within("self_percent", 50.0..)?;
    report.expect_rows("notes", 0)
}

fn a_file_is_fetched_once_and_as_the_user(scratch: &Scratch) -> Result<()> {
    split(scratch)?;
    let (server, user) = (Server::start(scratch, true)?, User::new(scratch)?);
    let outcome = with_job(user.with_sudo()?.arg(&user.sonde), &server.url).succeed()?;
    ensure!(outcome.stderr.contains("fetching the debug information of program"), "{outcome}");
    expect_lines(scratch)?;
    let requests = server.requests();
    ensure!(requests.iter().all(|&(_, has_ended)| has_ended), "too early: {requests:?}");
    let cached = scratch.path(CACHE).join(BUILD_ID).join("debuginfo");
    ensure!(fs::metadata(cached)?.uid() == user::ID, "the cached file is not the user's");

    with_job(user.with_sudo()?.arg(&user.sonde), &server.url).succeed()?;
    let again = server.requests().split_off(requests.len());
    ensure!(!again.iter().any(|own| requests.contains(own)), "asked twice: {again:?}");
    expect_lines(scratch)
}

fn a_rank_under_a_launcher_fetches_too(scratch: &Scratch) -> Result<()> {
    split(scratch)?;
    let (server, mut sonde) = (Server::start(scratch, true)?, scratch.sonde()?);
    sonde.envs([("OMPI_COMM_WORLD_RANK", "0"), ("OMPI_COMM_WORLD_SIZE", "1")]);
    with_job(sonde.env("DEBUGINFOD_CACHE_PATH", "elsewhere"), &server.url).succeed()?;
    ensure!(
        scratch.path("elsewhere").join(BUILD_ID).exists(),
        "the cache is not where it should be"
    );
    expect_lines(scratch)
}

fn the_file_that_dwz_has_shared_is_fetched_too(scratch: &Scratch) -> Result<()> {
    split(scratch)?;
    scratch.copy(&scratch.path(BUILD_ID), "sibling")?;
    scratch
        .command(machine::program("dwz")?)
        .args(["-m", "shared", BUILD_ID, "sibling"])
        .succeed()?;
    let notes =
        scratch.command(machine::program("readelf")?).args(["-n", "shared"]).succeed()?.stdout;
    let id = notes.split_whitespace().last().unwrap_or_default();
    fs::rename(scratch.path("shared"), scratch.path(id))?;
    record(scratch, &Server::start(scratch, true)?.url)?;
    ensure!(fs::metadata(scratch.path(CACHE).join(id).join("debuginfo"))?.len() > 0, "it is empty");
    expect_lines(scratch)
}

fn a_file_of_another_build_gives_no_names(scratch: &Scratch) -> Result<()> {
    split(scratch)?;
    scratch.copy(&Workload::new("gcc", "stacks.c").build()?, BUILD_ID)?;
    record(scratch, &Server::start(scratch, true)?.url)?;
    expect_no_names(scratch)
}

fn expect_no_names(scratch: &Scratch) -> Result<()> {
    let report = scratch.report()?;
    report.one("runs", json!({"partial": false}))?;
    let rows = report.select("functions", json!({"module": scratch.path("program")}))?;
    let is_nameless = |name: Result<&str>| name.is_ok_and(|name| name.starts_with("[program+0x"));
    ensure!(
        !rows.is_empty() && rows.iter().all(|row| is_nameless(row.text("function"))),
        report.show("functions")?
    );
    Ok(())
}

fn a_silent_server_is_asked_once_and_the_next_one_serves(scratch: &Scratch) -> Result<()> {
    split(scratch)?;
    let (silent, good) = (Server::start(scratch, false)?, Server::start(scratch, true)?);
    let outcome = record(scratch, &format!("{} {}", silent.url, good.url))?;
    ensure!(outcome.stderr.contains("it was silent for 5s"), "{outcome}");
    ensure!(silent.requests().len() == 1, "it was asked again: {:?}", silent.requests());
    expect_lines(scratch)
}

fn ctrl_c_ends_the_fetching_and_keeps_the_profile(scratch: &Scratch) -> Result<()> {
    split(scratch)?;
    let (server, mut sonde) = (Server::start(scratch, false)?, scratch.sonde()?);
    let sonde = with_job(sonde.env("DEBUGINFOD_TIMEOUT", "999"), &server.url).start()?;
    retry(|| {
        ensure!(!server.requests().is_empty(), "no request has come");
        Ok(())
    })?;
    ensure!(scratch.has(PROFILE), "the profile has not been written first");
    expect_no_names(scratch)?;
    sonde.interrupt()?;
    expect_no_names(scratch)
}
