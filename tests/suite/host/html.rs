//! The HTML reports, used in Chromium. tests/browser/report.py has the clicks and the keys.

use crate::harness::*;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/browser/report.py");

#[test]
fn a_reader_gets_from_the_answer_to_its_evidence_by_mouse_or_keyboard() {
    let lab = tracing!();
    let why = lab.json("ktrail why --json -o shop.ktr -- workload shop");
    lab.run("ktrail export shop.ktr -o shop.HTML");
    lab.run("ktrail why -o quick.ktr -- sh -c 'sleep 0.05; :'");
    lab.run("ktrail why -o slow.ktr -- sh -c 'sleep 1; :'");
    lab.run("ktrail diff quick.ktr slow.ktr -o diff.html");
    lab.python_with("playwright", &[SCRIPT, "use", "shop.HTML", "diff.html", &why.to_string()]);
}

#[test]
fn names_stay_text_and_any_trace_fits() {
    let lab = tracing!();
    // Each path and each thread's name is markup, and there are more than a page has room for.
    let script = r#"
import os
os.mkdir('<'); open('/proc/self/comm', 'w').write('<img src=x:>')
folder = '/'.join(['<'] + ['"' * 250] * 3); os.makedirs(folder)
for n in range(3000):
    with open(f'{folder}/{n}<script>alert(1)<', 'w') as file: file.write('x')
"#;
    std::fs::write(lab.path("script.py"), script).unwrap();
    lab.run(
        "ktrail record -e all -- /usr/bin/python3 script.py '</title><script>alert(1)</script>'",
    );
    lab.run("ktrail export trace.ktr -o odd.html");
    assert!(lab.size("odd.html") <= 2_000_000);
    lab.python_with("playwright", &[SCRIPT, "names", "odd.html"]);
}
