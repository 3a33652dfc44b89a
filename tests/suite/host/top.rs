//! `top`, driven through a terminal.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};

use crate::{harness::*, syscalls::rows, terminal::Terminal};

fn assert_restored(terminal: &Terminal) {
    let screen = terminal.screen();
    assert!(!screen.alternate_screen() && !screen.hide_cursor() && terminal.is_cooked());
}

#[test]
fn keys_change_the_screens_and_start_a_recording() {
    let lab = tracing!();
    let mut server = lab.start_server();
    let command = lab.command(&format!("ktrail top --interval 200ms -p {}", server.pid()));
    let mut terminal = Terminal::start(command, 24, 80);
    terminal.wait_for("clock_nanosleep");
    server.request(1234);
    assert!(!terminal.wait_for("getppid").contains("executable"));
    terminal.resize(50, 200);
    terminal.wait_for("executable");
    terminal.press("s/ppid\r");
    terminal.wait_for("by thread (1)");
    terminal.press("\r");
    assert!(terminal.wait_for("Latency, in all").contains(" 1234 "));
    terminal.press("/\x7f\x7f\x7f\x7f\r");
    for (key, text) in
        [("f", "io_uring"), ("g", "peak"), ("t", "wait p99"), ("i", "No_enter"), ("?", "this help")]
    {
        terminal.press(key);
        terminal.wait_for(text);
    }

    terminal.press("r");
    terminal.wait_for("recording to ktrail-");
    server.request(77);
    terminal.press("s");
    terminal.wait_for(" 1311 ");
    terminal.press("r");
    terminal.wait_for("wrote ktrail-");
    terminal.press("q");
    assert_eq!(terminal.finish(), Some(0));
    assert_restored(&terminal);
    fs::rename(
        fs::read_dir(lab.path("")).unwrap().next().unwrap().unwrap().path(),
        lab.path("trace.ktr"),
    )
    .unwrap();
    let row = rows(&lab).into_iter().find(|row| row["syscall"] == "getppid").unwrap();
    assert!(row["calls"] == 77 && row["comm"] == "workload" && lab.info()["complete"] == true);
}

#[test]
fn keys_do_not_wait_for_the_interval_and_any_exit_restores_the_terminal() {
    let lab = tracing!();
    let server = lab.start_server();
    lab.record("workload pipeline");
    for source in [format!("-p {}", server.pid()), "-i trace.ktr".into()] {
        for signal in [None, Some(Signal::TERM), Some(Signal::HUP), Some(Signal::QUIT)] {
            let mut terminal =
                Terminal::start(lab.command(&format!("ktrail top --interval 1h {source}")), 24, 80);
            terminal.wait_for("q quit");
            terminal.press("?");
            terminal.wait_for("this help");
            match signal {
                Some(signal) => kill_process(Pid::from_child(&terminal.child), signal).unwrap(),
                None => terminal.press("\x03"),
            }
            assert_eq!(terminal.finish(), Some(0));
            assert_restored(&terminal);
        }
    }
}

#[test]
fn a_commands_output_waits_until_the_screens_have_gone() {
    let lab = tracing!();
    let mut terminal =
        Terminal::start(lab.command("ktrail top -- sh -c 'echo hello; exit 3'"), 40, 80);
    assert_eq!(terminal.finish(), Some(3));
    assert_restored(&terminal);
    let screen = terminal.screen().contents();
    assert!(screen.starts_with("hello\n") && screen.contains("calls in all"), "{screen}");
}

#[test]
fn the_log_loses_no_call_to_eviction() {
    let lab = tracing!();
    lab.record("workload churn 6000");
    let log = lab.run("ktrail export trace.ktr --format ktop --interval 1h -o -").out;
    let lines = log.lines().filter(|line| line.contains(",getppid,"));
    assert_eq!(
        lines.map(|line| line.split(',').nth(2).unwrap().parse::<u64>().unwrap()).sum::<u64>(),
        6000
    );
    assert!(log.contains(",getppid,<other>\n"));
}
