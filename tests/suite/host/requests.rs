//! Requests in real protocols.

use std::fs;

use crate::{harness::*, requests::*};

#[test]
fn tls_has_exact_counts_beside_its_handshake() {
    let lab = tracing!();
    fs::write(lab.path("tls.py"), include_str!("../../workload/tls.py")).unwrap();
    lab.run(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost \
         -keyout key.pem -out cert.pem",
    );
    let (ran, report) =
        (lab.run("ktrail record -e sockets -- /usr/bin/python3 tls.py"), report(&lab));
    for name in ["tls12", "tls13"] {
        for role in ["server", "client"] {
            assert_agrees(&report, role, &ran, name);
            assert_eq!(row(&report, role, &scene(&ran, name).0)["handshakes"], 1);
        }
    }
}

#[test]
fn http2_is_timed_only_with_one_stream_at_a_time() {
    let lab = tracing!();
    fs::write(lab.path("http2.js"), include_str!("../../workload/http2.js")).unwrap();
    let (ran, report) = (lab.run("ktrail record -e sockets -- node http2.js"), report(&lab));
    for role in ["server", "client"] {
        assert_eq!(row(&report, role, &scene(&ran, "multiplexed").0)["overlap"], "pipelined");
        // The exchange of settings may count as requests.
        let single = row(&report, role, &scene(&ran, "single").0);
        assert!((30..=32).contains(&number(&single["requests"])), "{single}");
    }
}

/// Steering hands packets to another CPU by an interrupt, as a network card does. Their softirq then
/// falls within the probe on a socket's state a thousand times a second.
#[test]
fn no_close_is_lost_to_a_softirq_that_interrupts_its_probe() {
    let lab = tracing!();
    let script = "mount -t sysfs sys /sys; ip link set lo up
        echo 3 > /sys/class/net/lo/queues/rx-0/rps_cpus
        ktrail record -e sockets -- workload closes 5000";
    fs::write(lab.path("steered.sh"), script).unwrap();
    lab.run("unshare --net --mount sh -e steered.sh");
    let lost = number(&lab.json("ktrail report requests --json trace.ktr")["lost"]) as usize;
    let dump = lab.run("ktrail dump trace.ktr").out;
    let ends = dump.lines().filter_map(|line| line.split_once(" closed ")?.1.split(' ').next());
    let closes = ends.filter(|ends| ends.contains("->")).count();
    // A kernel that preempts probes can stop the spare too. A close may also be reported twice.
    assert!(lost <= 100 && (20_000 - lost..21_000).contains(&closes), "{closes} and {lost} lost");
}
