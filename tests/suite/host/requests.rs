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
