use ktrail_trace::{testing::*, *};
use proptest::prelude::*;

use super::*;

fn write(script: &Script, extended: bool) -> std::io::Result<(Vec<u8>, String)> {
    let mut log = Vec::new();
    let mut writer = Writer::new(&mut log, &script.meta, extended)?;
    replay(&mut script.clone(), &mut writer)?;
    let pids = writer.pids(None);
    writer.finish()?;
    Ok((log, pids))
}

fn open(log: Vec<u8>, pids: &str) -> Reader<Vec<u8>> {
    Reader::open(log, Names::read(pids.as_bytes()).unwrap().into()).unwrap()
}

fn record(cpu: u8, ns: u64, blob: &[u8]) -> Vec<u8> {
    [&[cpu][..], &ns.to_le_bytes(), &[blob.len() as u8, 0], blob].concat()
}

#[test]
fn a_sleep_and_a_wake_up_are_the_five_records_of_the_original() {
    let mut script = Script::new();
    script.thread(0x102, 0x102, "a;b").on(1).at(7).switch(0x102, ASLEEP, 0);
    script.at(9).wake(0, 0x102).switch(0, RunState::Runnable, 0x102);
    let expected = [
        record(1, 7, &[2, 2, 1]),
        record(1, 7, &[3, 2, 1, 0, 0]),
        record(1, 9, &[4, 0, 0, 2, 1]),
        record(1, 9, &[1, 2, 1]),
        record(1, 9, &[3, 0, 0, 2, 1]),
    ];
    assert_eq!(
        write(&script, false).unwrap(),
        (expected.concat(), "0       [IDLE]\n258     a\\x3bb;\n".into())
    );
}

#[test]
fn a_real_id_that_is_in_use_as_an_alias_gets_an_alias_too() {
    let mut script = Script::new();
    script.thread(70000, 70000, "big").thread(65535, 65535, "real").wake(70000, 65535);
    assert_eq!(
        write(&script, false).unwrap().1,
        "65534   real; #tid=65535\n65535   big; #tid=70000\n"
    );
}

#[test]
fn aliases_are_reused_only_when_all_are_taken() {
    let mut script = Script::new();
    (0..65536).for_each(|n| _ = script.switch(100_000 + n, RunState::Dead, 0));
    let pids = write(&script, false).unwrap().1;
    assert!(
        pids.ends_with("65534   ; #tid=100001\n65535   ; #tid=100000\n65535   ; #tid=165535\n")
    );
}

#[test]
fn what_the_format_cannot_hold_is_an_error_that_names_it() {
    let mut crowd = Script::new();
    (0..65536).for_each(|n| _ = crowd.switch(100_000 + n, ASLEEP, 0));
    assert!(write(&crowd, false).unwrap_err().to_string().contains("65535 threads"));
    let error = write(Script::new().on(256).switch(1, ASLEEP, 0), false).unwrap_err();
    assert!(error.to_string().contains("CPU 256"));
}

#[test]
fn batches_from_each_cpu_are_read_in_time_order() {
    let log = [
        record(0, 10, &[2, 5, 0]),
        record(0, 10, &[3, 5, 0, 0, 0]),
        record(0, 40, &[3, 0, 0, 5, 0]),
        record(1, 5, &[77]),
        record(1, 20, &[4, 6, 0, 5, 0, 0xee]),
        record(1, 30, &[1, 5, 0]),
        vec![1, 2, 3],
    ];
    let mut reader = open(log.concat(), "");
    let mut expected = Script::new();
    expected.at(10).switch(5, ASLEEP, 0).on(1).at(20).wake(6, 5).on(0).at(40).switch(
        0,
        RunState::Runnable,
        5,
    );
    expected.events[2].ts = Time(30);
    assert_eq!(drain(&mut reader), expected.events);
    assert_eq!(reader.faults(), ["the log is cut short at offset 89"]);
}

#[test]
fn a_thread_that_is_woken_and_never_queued_is_a_bystander() {
    let log = [
        record(0, 1, &[4, 5, 0, 18, 0]),
        record(0, 2, &[2, 5, 0]),
        record(0, 2, &[3, 5, 0, 18, 0]),
    ];
    let mut reader = open(log.concat(), "");
    assert_eq!(reader.meta().target, Scope::Unknown);
    let first = drain(&mut reader).remove(0);
    assert!(first.tid == Tid(18) && matches!(first.kind, Kind::Thread(info) if !info.traced));
}

#[test]
fn a_thread_that_is_woken_while_it_runs_is_no_bystander() {
    let log = [
        record(0, 1, &[3, 0, 0, 7, 0]),
        record(0, 2, &[4, 0, 0, 7, 0]),
        record(0, 3, &[1, 5, 0]),
        record(0, 4, &[3, 7, 0, 5, 0]),
    ];
    let mut reader = open(log.concat(), "");
    assert_eq!(reader.meta().target, Scope::System);
    assert!(drain(&mut reader).iter().all(|event| !matches!(event.kind, Kind::Thread(_))));
}

#[test]
fn a_pid_file_gives_names_and_the_real_ids_of_aliases() {
    let pids = "\u{feff}0\t[IDLE]\r\n4\t[ksoftirqd/0]\r\n\r\n 5  /bin/sh;-c;a\\x3bb; #tid=70000\r\n\
                6 a; #tid=80000\n6 b; #tid=90000";
    let log = [record(0, 1, &[3, 4, 0, 5, 0]), record(0, 2, &[3, 5, 0, 6, 0])];
    let (mut threads, mut lines) = (Vec::new(), Vec::new());
    for event in drain(&mut open(log.concat(), pids)) {
        match event.kind {
            Kind::Thread(info) => {
                threads.push(format!("{} {} {}", event.tid, info.comm, info.kernel))
            }
            Kind::Program(program) => lines.push(program.command_line()),
            _ => {}
        }
    }
    assert_eq!(threads, ["4 ksoftirqd/0 true", "70000 sh false", "6 b false"]);
    assert_eq!(lines, ["/bin/sh -c a;b", "b"]);
    let error = Names::read(&b"1 a;\n\n70000 b;"[..]).err().unwrap();
    assert!(error.to_string().starts_with("line 3:"));
}

#[test]
fn a_log_with_too_many_runs_is_refused() {
    let log: Vec<_> = (0..=1 << 21).rev().flat_map(|ns| record(0, ns, &[1, 1, 0])).collect();
    assert!(Reader::open(log, Default::default()).is_err());
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn queueing_and_dequeueing_alternate(mut events in any_events(150, 50)) {
        // Loss starts them afresh, and so does a new thread with an old id.
        events.retain(|event| match &event.kind {
            Kind::Switch(switch) => switch.state != RunState::Dead,
            kind => !matches!(kind, Kind::Loss(_) | Kind::Thread(_) | Kind::Exec { .. }),
        });
        let log = write(&Script::of(events), false).unwrap().0;
        let mut last = std::collections::HashMap::new();
        for (kind, [id, _], _) in records(&log).map(|record| record.original().unwrap()) {
            prop_assert!(kind > kind::DEQUEUE || last.insert(id, kind) != Some(kind));
        }
    }

    #[test]
    fn a_cut_log_gives_the_events_before_the_cut_and_says_so(events in any_events(60, 50), cut: prop::sample::Index) {
        let log = write(&Script::of(events.clone()), true).unwrap().0;
        let first = records(&log).next().unwrap().size();
        let cut = &log[..first + cut.index(log.len() - first)];
        let whole = records(cut).filter(|record| extended_event(record).unwrap().is_some()).count();
        let mut reader = open(cut.into(), "");
        prop_assert_eq!(&drain(&mut reader)[..], &drain(&mut open(log.clone(), ""))[..whole]);
        prop_assert!(reader.faults()[0].contains("cut short"));
    }

    #[test]
    fn any_batches_of_a_plain_log_come_out_whole_and_sorted(wakes: Vec<(u8, u16, u8)>, cut in 0..16usize) {
        let mut log: Vec<_> = wakes.iter().flat_map(|&(cpu, ns, id)| record(cpu, ns.into(), &[4, id, 0, 0, 0])).collect();
        log.extend(&record(0, 0, &[4; 5])[..cut]);
        let (mut reader, mut expected) = (open(log, ""), wakes);
        expected.sort_by_key(|wake| wake.1);
        let found = drain(&mut reader).into_iter().filter(|event| matches!(event.kind, Kind::Waking { .. }));
        prop_assert_eq!(Vec::from_iter(found.map(|event| (event.cpu.0 as u8, event.ts.0 as u16, event.tid.0 as u8))), expected);
        prop_assert_eq!(reader.faults().is_empty(), cut == 0);
    }

    #[test]
    fn a_pid_file_gives_back_a_command_line_and_a_cut_one_its_whole_lines(
        args in prop::collection::vec(prop::collection::vec(any::<u8>(), 1..9), 1..4), tid in 2..200_000u32, cut: prop::sample::Index,
    ) {
        let args = args.iter().map(|arg| Name::new([b"a", &arg[..]].concat())).collect();
        let (program, mut script) = (Program { args, ..Program::default() }, Script::new());
        script.thread(1, 1, "init").thread(tid, tid, "x").add(tid, Kind::Program(program.clone().into())).wake(1, tid);
        let (pids, id) = (write(&script, false).unwrap().1, tid.min(65535) as u16);
        let names = Names::read(pids.as_bytes()).unwrap();
        prop_assert_eq!((names.tid(id), names.describe(id).unwrap().1), (Tid(tid), Some(program)));
        let second = pids.find('\n').unwrap() + 3;
        let names = Names::read(&pids.as_bytes()[..second + cut.index(pids.len() - second)]).unwrap();
        prop_assert_eq!(names.describe(1).unwrap().0, Name::new("init"));
    }

    #[test]
    fn an_extended_log_gives_back_every_event(events in any_events(100, 50)) {
        let script = Script::of(events);
        let mut reader = open(write(&script, true).unwrap().0, "");
        prop_assert_eq!(drain(&mut reader), script.events);
        prop_assert!(reader.faults().is_empty());
    }
}
