use super::ProcessChange::{Adopted, Ended, Exec, Forked, Hidden, Labelled, ThreadStarted};
use super::*;
use crate::target::modules::{Access, Modules};

fn replay(events: impl IntoIterator<Item = (u64, u32, ProcessChange)>) -> ProcessTable {
    let mut table = ProcessTable::default();
    for (time_ns, pid, change) in events {
        table.apply(&ProcessEvent { time_ns, pid: Pid(pid), change });
    }
    table
}

fn modules<const N: usize>(names: [&str; N]) -> [Arc<Module>; N] {
    let mut modules = Modules::new(Access::default());
    names.map(|name| modules.without_file(name.as_ref()))
}

fn mapped(module: Arc<Module>) -> ProcessChange {
    ProcessChange::Mapped { range: 100..200, file_offset: 0, module, replaces_code: false }
}

/// Names the process that had the id at the time, and the module that it had at the address 150.
fn at(table: &ProcessTable, pid: u32, time_ns: u64) -> Option<(&str, Option<&str>)> {
    let process = table.at(Pid(pid), time_ns)?;
    Some((&process.name, process.code_at(150, time_ns).and_then(|code| code.module.path.to_str())))
}

#[test]
fn a_child_has_its_parents_code_until_it_calls_exec() {
    let [shell, solver] = modules(["/bin/sh", "/bin/solver"]);
    let table = replay([
        (0, 1, Adopted { name: "sh".into() }),
        (0, 1, mapped(shell)),
        (10, 2, Forked { parent: Pid(1) }),
        (15, 2, ThreadStarted(Pid(3))),
        (20, 2, Exec { name: "solver".into() }),
        (30, 2, mapped(solver)),
    ]);
    let modules = [5, 15, 25, 35].map(|time_ns| at(&table, 2, time_ns).map(|found| found.1));
    assert_eq!(modules, [None, Some(Some("/bin/sh")), Some(None), Some(Some("/bin/solver"))]);
    assert_eq!(at(&table, 1, 35), Some(("sh", Some("/bin/sh"))));
    assert!(!table.alive(Pid(2)).unwrap().has_thread(Pid(3)));
}

#[test]
fn an_adopted_process_has_had_its_id_since_the_last_one_with_that_id_ended() {
    let [code] = modules(["/bin/new"]);
    let mut table = replay([
        (0, 1, Adopted { name: "old".into() }),
        (10, 1, Ended),
        (0, 1, Adopted { name: "new".into() }),
        (0, 1, mapped(code)),
    ]);
    assert_eq!(
        [at(&table, 1, 5), at(&table, 1, 15)],
        [Some(("old", None)), Some(("new", Some("/bin/new")))]
    );
    table.forget_before(10);
    assert_eq!((at(&table, 1, 5), table.all().count(), table.births()), (None, 1, 2));
}

#[test]
fn a_hidden_process_lives_on_without_its_code() {
    let [code] = modules(["/bin/sh"]);
    let table = replay([
        (0, 1, Adopted { name: "sh".into() }),
        (0, 1, mapped(code)),
        (10, 1, Ended),
        (0, 1, Hidden { name: "sudo".into() }),
    ]);
    assert_eq!(
        [at(&table, 1, 5), at(&table, 1, 15)],
        [Some(("sudo", Some("/bin/sh"))), Some(("sudo", None))]
    );
    assert_eq!(Vec::from_iter(table.living()), [Pid(1)]);
}

#[test]
fn a_label_holds_from_when_the_memory_was_mapped() {
    let [anonymous, module] = modules(["//anon", "[sonde]"]);
    let table = replay([
        (0, 1, Adopted { name: "rank".into() }),
        (10, 1, mapped(anonymous)),
        (0, 1, Labelled { range: 100..200, module }),
    ]);
    assert_eq!(
        [at(&table, 1, 5), at(&table, 1, 15)],
        [Some(("rank", None)), Some(("rank", Some("[sonde]")))]
    );
}
