//! kmon logs, read by the original decoder and by the format's own rules.

use std::{
    collections::{BTreeSet, HashMap},
    fs,
};

use crate::harness::*;

/// A record as kmonparse prints it.
#[derive(Debug, PartialEq)]
pub struct Record {
    pub cpu: u8,
    pub ns: u64,
    pub op: &'static str,
    pub ids: Vec<u16>,
}

/// The records of the four original types, and how many others there are.
pub fn parse(lab: &Lab, name: &str) -> (Vec<Record>, usize) {
    let bytes = fs::read(lab.path(name)).unwrap();
    let (mut rest, mut records, mut others) = (&bytes[..], Vec::new(), 0);
    while let Some(header) = rest.split_off(..11) {
        let blob =
            rest.split_off(..usize::from(u16::from_le_bytes([header[9], header[10]]))).unwrap();
        let known = [("QUE", 1), ("DEQ", 1), ("SWC", 2), ("WAK", 2)].get(usize::from(blob[0]) - 1);
        others += usize::from(known.is_none());
        records.extend(known.map(|&(op, ids)| Record {
            cpu: header[0],
            ns: u64::from_le_bytes(header[1..9].try_into().unwrap()),
            op,
            ids: blob[1..].as_chunks().0[..ids].iter().copied().map(u16::from_le_bytes).collect(),
        }));
    }
    assert!(rest.is_empty());
    (records, others)
}

/// Checks all that holds for any plain log with no loss, and returns its records.
pub fn check(lab: &Lab, name: &str) -> Vec<Record> {
    let (records, others) = parse(lab, name);
    assert!(others == 0 && records.iter().map(|record| record.ns).is_sorted());
    let mut last = HashMap::new();
    for record in records.iter().filter(|record| record.ids.len() == 1) {
        assert_ne!(last.insert(record.ids[0], record.op), Some(record.op), "{record:?}");
    }
    let pids = lab.read("pids.dat");
    let listed: Vec<u16> = pids.lines().map(|line| line[..8].trim_end().parse().unwrap()).collect();
    assert!(listed.is_sorted());
    assert_eq!(
        BTreeSet::from_iter(listed),
        records.iter().flat_map(|record| record.ids.clone()).collect()
    );
    if let Some(decoded) = decode(lab, name) {
        let line = |record: &Record| {
            let fields = match record.op {
                "SWC" => format!("prev={},next={}", record.ids[0], record.ids[1]),
                "WAK" => format!("from={},to={}", record.ids[0], record.ids[1]),
                _ => format!("pid={}", record.ids[0]),
            };
            format!(
                "cpu={},ts={},op={},{fields}",
                record.cpu,
                (record.ns - records[0].ns) / 1000,
                record.op
            )
        };
        assert!(decoded.lines().skip(1).eq(records.iter().map(line)), "{decoded}");
    }
    records
}

fn decode(lab: &Lab, name: &str) -> Option<String> {
    if !built("original-kmonparse").exists() {
        skipped("the part that runs the original kmonparse, which needs KTRAIL_REFERENCE_DIR");
        return None;
    }
    let decoded = lab.run(&format!("original-kmonparse -i {name}"));
    assert_eq!(decoded.err, "");
    Some(decoded.out)
}

/// The id that the log has for a thread.
pub fn id_of(lab: &Lab, tid: u64) -> u16 {
    let pids = lab.read("pids.dat");
    let alias = pids.lines().find(|line| line.ends_with(&format!(" #tid={tid}")));
    alias.map_or(tid as u16, |line| line[..8].trim_end().parse().unwrap())
}

#[test]
fn a_live_log_has_every_sleep_and_no_bystander_as_a_timers_waker() {
    let lab = tracing!();
    let ran =
        lab.run("ktrail record --buffer-size 1M --format kmon -o x.kmon -- workload one-cpu 200");
    let records = check(&lab, "x.kmon");
    let sleeper = id_of(&lab, ran.reports("sleeper")[0][0]);
    let count = |op, ids: &[u16]| {
        records.iter().filter(|record| record.op == op && record.ids == ids).count()
    };
    assert_all_there(count("WAK", &[0, sleeper]).min(20) as u64, 20);
    assert!(count("DEQ", &[sleeper]) >= 20);
    assert_all_there(count("QUE", &[sleeper]) as u64, count("DEQ", &[sleeper]) as u64);
    assert!(lab.read("pids.dat").contains(&format!("\n{sleeper:<8}workload;one-cpu;200;")));
}

#[test]
fn an_extended_log_keeps_every_event_and_the_plain_records() {
    let lab = tracing!();
    lab.record("sh -c 'workload numbered 200; workload futexes 200'");
    lab.run("ktrail export trace.ktr --format kmon -o plain.kmon");
    let plain = check(&lab, "plain.kmon");
    lab.run("ktrail export trace.ktr --format kmon --kmon-extended -o all.kmon");
    assert_eq!(parse(&lab, "all.kmon").0, plain);
    let (from_log, from_trace) =
        (lab.run("ktrail dump --json all.kmon"), lab.run("ktrail dump --json trace.ktr"));
    assert!(from_log.out == from_trace.out && from_log.err.is_empty());
    if let Some(decoded) = decode(&lab, "all.kmon") {
        assert_eq!(decoded.matches(",op=").count(), plain.len());
    }
}
