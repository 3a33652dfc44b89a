//! What a terminal shows of a recording.

use crate::{harness::*, terminal::Terminal};

#[test]
fn ctrl_c_leaves_the_command_to_clean_up() {
    let lab = tracing!();
    let script = "trap 'sleep 0.3; echo cleaned; exit 7' INT; echo ready; read line";
    let mut terminal =
        Terminal::start(lab.command(&format!("ktrail record -- sh -c \"{script}\"")), 24, 80);
    terminal.wait_for("ready");
    terminal.press("\x03");
    assert_eq!(terminal.finish(), Some(7));
    assert!(terminal.screen().contents().contains("cleaned"));
}

#[test]
fn the_live_line_keeps_clear_of_the_commands_output_and_gives_way_to_a_summary() {
    let lab = tracing!();
    let script = "seq 40; read line; seq 100 130; printf 'prompt> '; read line";
    let mut terminal =
        Terminal::start(lab.command(&format!("ktrail record -- sh -c \"{script}\"")), 24, 80);
    terminal.wait_for(" 0 lost");
    terminal.press("\n");
    let screen = terminal.wait_for("129\n130\nprompt> \nktrail: ");
    let line = screen.lines().nth(23).unwrap();
    assert!(
        [" s, ", " events, ", "/s, ", "B, "].iter().all(|part| line.contains(part)),
        "{screen}"
    );
    terminal.press("\x03");
    assert_eq!(terminal.finish(), Some(128 + libc::SIGINT));
    let screen = terminal.screen().contents();
    assert!(
        ["busiest threads", "ktrail itself used", "Next: ktrail "]
            .iter()
            .all(|part| screen.contains(part))
    );
    assert!(!screen.contains("/s, "), "{screen}");
}
