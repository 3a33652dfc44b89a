use ktrail_common::record::{Head, RecordType};
use ktrail_trace::testing::seeded;
use proptest::prelude::*;

use super::*;
use crate::capture::{SMALLEST_RING, resources::Resources, synthetic::Probe};

fn with_rings(cpus: usize) -> (Vec<Probe>, Drain) {
    let (probes, rings) = Probe::with_rings(cpus, SMALLEST_RING).unwrap().into_iter().unzip();
    (probes, Drain::new(rings, Time(0)))
}

fn seal(probe: &mut Probe, position: u64, ns: u64) {
    let head = Head::new(0, ns, size_of::<Head>(), RecordType::Wakeup, 0);
    probe.write(position, &bytemuck::cast::<_, [u64; 2]>(head));
}

fn reserve(probe: &mut Probe) -> u64 {
    probe.reserve(size_of::<Head>()).unwrap()
}

fn write(probe: &mut Probe, times: &[u64]) {
    for &ns in times {
        let position = reserve(probe);
        seal(probe, position, ns);
    }
}

fn round(drain: &mut Drain, horizon: u64, most: usize) -> Vec<u64> {
    let (mut times, resources) = (Vec::new(), Resources::new(false));
    drain.rings().for_each(Ring::refresh);
    drain.begin_round(Time(horizon), None);
    loop {
        drain.begin_step(&resources.tickets).unwrap();
        let mut take = |_, ts: Time, record: &[u8]| {
            assert!(record.iter().any(|&byte| byte != 0), "its space was released");
            times.push(ts.0);
        };
        while !drain.run(Time::MAX, most, &mut take) {}
        if drain.end_step() {
            return times;
        }
    }
}

#[test]
fn an_unfinished_record_holds_the_other_rings_back() {
    let (mut probes, mut drain) = with_rings(2);
    write(&mut probes[0], &[1]);
    let unfinished = reserve(&mut probes[0]);
    write(&mut probes[1], &[2, 9]);
    assert_eq!(round(&mut drain, 10, 9), [1]);
    assert_eq!(round(&mut drain, 20, 9), [0u64; 0]);
    seal(&mut probes[0], unfinished, 5);
    assert_eq!(round(&mut drain, 30, 9), [2, 5, 9]);
    assert!(drain.late() == 0 && drain.is_empty());
}

#[test]
fn a_late_record_is_kept_and_counted() {
    let (mut probes, mut drain) = with_rings(1);
    write(&mut probes[0], &[7]);
    assert_eq!(round(&mut drain, 10, 9), [7]);
    write(&mut probes[0], &[3]);
    assert_eq!((round(&mut drain, 20, 9), drain.late()), (vec![10], 1));
}

proptest! {
    #![proptest_config(seeded(64))]
    #[test]
    fn the_rings_of_several_groups_merge_into_one_order(
        mut rings in prop::collection::vec(prop::collection::vec(0..10 * STEP, 0..50), 1..40),
        most in 1..20usize,
    ) {
        let (mut probes, mut drain) = with_rings(rings.len());
        rings.iter_mut().for_each(|times| times.sort());
        probes.iter_mut().zip(&rings).for_each(|(probe, times)| write(probe, times));
        let mut expected = rings.concat();
        expected.sort();
        let first = round(&mut drain, 5 * STEP, most);
        prop_assert!(first.iter().all(|&ts| ts <= 5 * STEP));
        prop_assert_eq!([first, round(&mut drain, 10 * STEP, most)].concat(), expected);
    }
}
