//! `diff` of real runs.

use std::fs;

use crate::harness::*;

#[test]
fn the_planted_change_comes_first_and_fails_the_gate() {
    let lab = tracing!();
    for (trace, seconds) in [("before", "0.1"), ("after", "2")] {
        lab.run(&format!("ktrail why -o {trace}.ktr -- sh -c 'ls; sleep {seconds}; ls'"));
    }
    let diff = lab.json("ktrail diff before.ktr after.ktr --json -o d.SVG -o d.folded");
    let changes = diff["changes"].as_array().unwrap();
    assert!(diff["verdict"] == "slower" && changes[0]["kind"] == "sleep", "{diff}");
    let stacks = lab.read("d.folded");
    for (trace, side, column) in [("before", "before_ns", 1), ("after", "after_ns", 0)] {
        let whole = number(&diff[side]);
        assert_eq!(changes.iter().map(|it| number(&it[side])).sum::<u64>(), whole);
        let weight = |line: &str| line.rsplit(' ').nth(column).unwrap().parse::<u64>().unwrap();
        assert_eq!(stacks.lines().map(weight).sum::<u64>(), whole);
        let life = number(&lab.json(&format!("ktrail why --json {trace}.ktr"))["wall_ns"]);
        assert!(whole.abs_diff(life) < life / 1000, "{whole} {life}");
    }
    assert!(lab.read("d.SVG").contains("<title>sleeping"));

    let gate = |words: &str| lab.attempt(&format!("ktrail diff {words}"));
    assert_eq!(gate("before.ktr after.ktr --fail-above 10%").code, Some(3));
    gate("before.ktr after.ktr --fail-above 5000").ok();
    gate("after.ktr before.ktr --fail-above 0%").ok();
    assert!(gate("after.ktr after.ktr --fail-above 0").ok().out.contains("within the noise"));
    let mut unread = lab.command("ktrail diff before.ktr after.ktr --fail-above 10%");
    assert_eq!(unread.stdout(std::io::pipe().unwrap().1).output().unwrap().status.code(), Some(3));
    gate("before.ktr after.ktr --fail-above 0.1").failed(2, &["with %"]);
    gate("before.ktr after.ktr -o d.png").failed(2, &[".html"]);

    let whole = fs::read(lab.path("before.ktr")).unwrap();
    fs::write(lab.path("cut.ktr"), &whole[..whole.len() - 10]).unwrap();
    assert!(gate("after.ktr cut.ktr").ok().out.contains("AFTER is cut short"));
    for pair in ["after.ktr cut.ktr", "cut.ktr after.ktr"] {
        let ran = gate(&format!("{pair} --fail-above 10%"));
        assert!(ran.code == Some(1) && ran.err.contains("cannot pass"), "{}", ran.err);
    }
    lab.attempt("ktrail why -o failed.ktr -- sh -c 'ls; exit 1'");
    let ran = gate("after.ktr failed.ktr --fail-above 10%");
    assert!(ran.code == Some(1) && ran.err.contains("exited with 1 in AFTER"), "{}", ran.err);
    lab.attempt("ktrail why -d 50ms -o stopped.ktr -- sleep 60");
    assert_eq!(gate("after.ktr stopped.ktr --fail-above 10%").code, Some(1));
}
