//! Lines, inlined functions and stacks are right however a program was compiled, linked and packaged.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::cases::HOST;
use crate::harness::{Report, Run, Scratch, Suite, line_of, source};

const TOOLCHAINS: [&str; 6] = [
    "gcc -fuse-ld=bfd -gdwarf-5",
    "gcc -fuse-ld=lld -gdwarf-4",
    "gcc -fuse-ld=mold -gdwarf-5",
    "clang -fuse-ld=bfd -gdwarf-4",
    "clang -fuse-ld=lld -gdwarf-5",
    "clang -fuse-ld=mold -gdwarf-5",
];

pub fn register(suite: &mut Suite) {
    suite.add_for_each(HOST, TOOLCHAINS, split_dwarf_is_found);
    suite.add_for_each(
        HOST,
        ["gcc -gdwarf-4", "clang -gdwarf-5"],
        a_package_of_split_dwarf_is_found,
    );
    suite.add(HOST, split_dwarf_of_another_build_is_named_and_not_used);
    suite.add(HOST, two_vectors_stay_two_with_split_dwarf);
    suite.add_for_each(HOST, TOOLCHAINS, discarded_code_gives_no_lines);
    suite.add_for_each(HOST, TOOLCHAINS, stacks_need_no_section_headers);
    suite.add_for_each(HOST, ["gnu", "standard"], the_file_that_dwz_shares_is_found);
    suite.add(HOST, embedded_symbols_name_local_functions);
    suite.add_for_each(
        HOST,
        ["real/../blend.h", "alias.h", "deep/link/../blend.h"],
        a_header_is_one_file,
    );
}

fn split_dwarf_is_found(scratch: &Scratch, toolchain: &str) -> Result<()> {
    build(scratch, &format!("{toolchain} -gsplit-dwarf"))?;
    expect_inlined(&record(scratch, "")?)?;
    run(scratch, "mkdir kept && mv blend.dwo kept")?;
    expect_inlined(&record(scratch, "--debug-dir kept")?)
}

fn a_package_of_split_dwarf_is_found(scratch: &Scratch, toolchain: &str) -> Result<()> {
    build(scratch, &format!("{toolchain} -gsplit-dwarf"))?;
    // GNU's packer knows DWARF 4 alone.
    let packer = if toolchain.starts_with("gcc") { "dwp" } else { "llvm-dwp" };
    run(scratch, &format!("{packer} -o program.dwp blend.dwo && rm blend.dwo"))?;
    expect_inlined(&record(scratch, "")?)
}

fn split_dwarf_of_another_build_is_named_and_not_used(scratch: &Scratch) -> Result<()> {
    build(scratch, "gcc -gsplit-dwarf")?;
    run(scratch, "gcc -O2 -g -gsplit-dwarf -DDEAD -c $WORKLOADS/blend.c")?;
    let report = record(scratch, "")?;
    report.note("blend.dwo, which is missing or from another build")?;
    report.function("burn")?.within("self_percent", 70.0..)?;
    ensure!(
        report.select("lines", json!({"function": "blend"}))?.is_empty(),
        report.show("lines")?
    );
    Ok(())
}

fn two_vectors_stay_two_with_split_dwarf(scratch: &Scratch) -> Result<()> {
    run(
        scratch,
        "g++ -O2 -g -gsplit-dwarf -c $WORKLOADS/two_vectors.cc && g++ two_vectors.o -o program",
    )?;
    let record = || {
        scratch.record("memory", &[])?.arg("./program").succeed()?;
        scratch.report()
    };
    let report = record()?;
    for name in ["first(", "second("] {
        let line = line_of("two_vectors.cc", name)?;
        report.one("memory_objects", json!({"name": "main", "line": line, "bytes": 16_000_000}))?;
    }
    fs::remove_file(scratch.path("two_vectors.dwo"))?;
    let report = record()?;
    let objects = report.select("memory_objects", json!({"name": "main", "bytes": 16_000_000}))?;
    ensure!(objects.len() == 2, report.show("memory_objects")?);
    Ok(())
}

/// The discarded function is longer than the distance from the address 0 to the real code.
fn discarded_code_gives_no_lines(scratch: &Scratch, toolchain: &str) -> Result<()> {
    let compiler = format!("{toolchain} -O2 -ffunction-sections");
    let link = "-Wl,--gc-sections -o program";
    run(scratch, &format!("{compiler} -DDEAD $WORKLOADS/blend.c {link}"))?;
    expect_inlined(&record(scratch, "")?)?;
    run(scratch, &format!("{compiler} -g0 -c $WORKLOADS/blend.c"))?;
    run(scratch, &format!("{compiler} -DDEAD -DNO_MAIN $WORKLOADS/blend.c blend.o {link}"))?;
    let report = record(scratch, "")?;
    report.function("burn")?.within("self_percent", 70.0..)?;
    let lines = report.select("lines", json!({"file": source("blend.c")}))?;
    ensure!(lines.iter().all(|row| row.whole("line").is_err()), report.show("lines")?);
    Ok(())
}

fn stacks_need_no_section_headers(scratch: &Scratch, toolchain: &str) -> Result<()> {
    const OFFSET_AND_COUNTS: [std::ops::Range<usize>; 2] = [0x28..0x30, 0x3c..0x40];
    build(scratch, &format!("{toolchain} -fomit-frame-pointer"))?;
    let mut bytes = fs::read(scratch.path("program"))?;
    OFFSET_AND_COUNTS.into_iter().for_each(|field| bytes[field].fill(0));
    fs::write(scratch.path("program"), bytes)?;
    let report = record(scratch, "")?;
    report.function("__libc_start_main")?.within("total_percent", 70.0..).map(drop)
}

fn the_file_that_dwz_shares_is_found(scratch: &Scratch, form: &str) -> Result<()> {
    let option = if form == "standard" { "--dwarf-5" } else { "" };
    let by_id = "unpacked/.build-id/5a/0123456789abcdef.debug";
    build(scratch, "gcc -Wl,--build-id=0x5a0123456789abcdef")?;
    run(scratch, "objcopy --only-keep-debug program whole && strip program")?;
    run(scratch, "mkdir -p unpacked/.build-id/5a unpacked/.dwz unpacked/usr/bin")?;
    run(scratch, &format!("ln -s ../../usr/bin/program.debug {by_id}"))?;
    for name in ["../../.dwz/shared", "/usr/lib/debug/.dwz/shared"] {
        let copies = "unpacked/usr/bin/program.debug twin";
        run(scratch, &format!("tee {copies} < whole > /dev/null"))?;
        run(scratch, &format!("dwz {option} -m unpacked/.dwz/shared -M {name} {copies}"))?;
        expect_inlined(&record(scratch, "--debug-dir unpacked")?)?;
    }
    fs::remove_file(scratch.path("unpacked/.dwz/shared"))?;
    record(scratch, "--debug-dir unpacked")?.note("needs /usr/lib/debug/.dwz/shared").map(drop)
}

fn embedded_symbols_name_local_functions(scratch: &Scratch) -> Result<()> {
    build(scratch, "gcc")?;
    run(
        scratch,
        "objcopy --only-keep-debug program whole && objcopy -S -K burn -K main whole mini",
    )?;
    run(
        scratch,
        "xz mini && strip program && objcopy --add-section .gnu_debugdata=mini.xz program",
    )?;
    let report = record(scratch, "--calls burn")?;
    report.expect_edges(&[("main", "burn", 1)])?;
    report.function("burn")?.within("self_percent", 70.0..).map(drop)
}

fn a_header_is_one_file(scratch: &Scratch, other_way: &str) -> Result<()> {
    run(scratch, "cp $WORKLOADS/blend.[ch] . && mkdir real deep")?;
    run(scratch, "ln -s blend.h alias.h && ln -s ../real deep/link")?;
    run(scratch, &format!("gcc -O2 -g '-DOTHER_WAY=\"{other_way}\"' -c blend.c -o other.o"))?;
    run(scratch, "gcc -O2 -g blend.c other.o -o program")?;
    let report = record(scratch, "")?;
    let (file, line) = (scratch.path("blend.h").canonicalize()?, line_of("blend.h", "hot")?);
    let rows = report.select("lines", json!({"file": file, "line": line}))?;
    let percent = rows.iter().map(|row| row.real("self_percent")).sum::<Result<f64>>()?;
    ensure!(percent > 70.0, report.show("lines")?);
    Ok(())
}

/// Makes `program` from `blend.c`. The object is made first, so that a `.dwo` file has a known name.
fn build(scratch: &Scratch, toolchain: &str) -> Result<()> {
    run(
        scratch,
        &format!("{toolchain} -O2 -g -c $WORKLOADS/blend.c && {toolchain} blend.o -o program"),
    )
}

fn run(scratch: &Scratch, script: &str) -> Result<()> {
    let script = script.replace("$WORKLOADS", "\"$WORKLOADS\"");
    let mut folder = source("blend.c");
    folder.pop();
    scratch.command("sh").env("WORKLOADS", folder).args(["-c", &script]).succeed().map(drop)
}

fn record(scratch: &Scratch, options: &str) -> Result<Report> {
    let options: Vec<_> = options.split_whitespace().collect();
    scratch.record("cpu", &options)?.arg("./program").succeed()?;
    scratch.report()
}

fn expect_inlined(report: &Report) -> Result<()> {
    let line = line_of("blend.h", "hot")?;
    let place = json!({"function": "blend", "file": source("blend.h"), "line": line});
    report.one("lines", place)?.within("self_percent", 70.0..).map(drop)
}
