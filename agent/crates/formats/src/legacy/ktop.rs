//! The log of ktop, a "top" for syscalls: `interval,tid,calls,total_ns,syscall,exe`.

use std::{
    cmp::Reverse,
    fmt::Write as _,
    io::{self, Write},
};

use ktrail_analysis::intervals::{Frame, Sink};

pub struct Log<W> {
    pub output: W,
    pub interval_ns: u64,
}

impl<W: Write> Log<W> {
    pub fn write(&mut self, frame: &Frame) -> io::Result<()> {
        let mut rows: Vec<_> = frame.rows.iter().filter(|row| row.interval.calls > 0).collect();
        rows.sort_by_key(|row| (Reverse(row.interval.calls), row.who.label.tid, row.syscall));
        let mut lines = String::new();
        for row in rows {
            let exe = match &row.who.exe {
                _ if row.who.is_others() => "<other>".into(),
                Some(exe) => exe.text(),
                None => "<unknown>".into(),
            };
            let (tid, calls, name) = (row.who.label.tid, row.interval.calls, row.syscall.name());
            let ns = row.interval.timed.total.saturating_add(row.carried_ns);
            _ = writeln!(lines, "{},{tid},{calls},{ns},{name},{exe}", frame.number);
        }
        self.output.write_all(lines.as_bytes())
    }
}

impl<W: Write> Sink for Log<W> {
    fn frame(&mut self, frame: Frame) -> io::Result<()> {
        self.write(&frame)
    }

    fn interval_ns(&self) -> u64 {
        self.interval_ns
    }
}

#[cfg(test)]
mod tests {
    use ktrail_analysis::intervals::Intervals;
    use ktrail_trace::{testing::*, *};

    use super::*;

    fn log(script: &Script, interval_ns: u64) -> String {
        let mut intervals = Intervals::new(Time(0), Log { output: Vec::new(), interval_ns });
        let tracker = script.replay(&mut intervals);
        String::from_utf8(intervals.finish(tracker.now, &tracker).unwrap().output).unwrap()
    }

    #[test]
    fn a_call_counts_where_it_begins_and_its_time_on_the_pairs_next_line() {
        let mut script = Script::new();
        script.thread(70000, 70000, "x").program(70000, "/a,b\nc").at(90).enter(70000, "read", &[]);
        script
            .at(120)
            .leave(70000, "read", 0)
            .at(310)
            .enter(70000, "read", &[])
            .at(315)
            .leave(70000, "read", 0);
        script.enter(9, "clone3", &[]).leave(9, "clone3", 0).enter(9, "clone3", &[]);
        let expected =
            "1,70000,1,0,read,/a,b\\nc\n4,9,2,0,clone3,<unknown>\n4,70000,1,35,read,/a,b\\nc\n";
        assert_eq!(log(&script, 100), expected);
    }

    #[test]
    fn the_originals_input_gives_the_originals_log() {
        let Some(vectors) = reference("vectors/ktop-ozone-gmon") else { return };
        let read = |name| std::fs::read_to_string(vectors.join(name)).unwrap();
        let (mut script, mut now, length) = (Script::new(), 0, 100 * SECOND);
        for line in read("ktop-input.tsv").lines().skip(1) {
            let fields: Vec<_> = line.split('\t').collect();
            let [interval, tid, calls, total] =
                [0, 1, 4, 5].map(|index| fields[index].parse::<u64>().unwrap());
            now = now.max((interval - 1) * length);
            script.at(now).thread(tid as u32, tid as u32, "");
            script.program(tid as u32, fields[7].trim_start_matches("<unknown>"));
            for call in 0..calls {
                script.enter(tid as u32, fields[3], &[]);
                now += total / calls + u64::from(call < total % calls);
                script.at(now).leave(tid as u32, fields[3], 0);
            }
        }
        assert_eq!(log(&script, length), read("ktop.log"));
    }
}
