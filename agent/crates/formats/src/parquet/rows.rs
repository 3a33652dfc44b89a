//! The columns of each file. docs/fleet.md says what they mean.

use std::borrow::Cow;

use ktrail_trace::{Name, Thread};

use super::table::{Cells, Column, Timestamp, Word, rows};

type Text = Cow<'static, str>;

rows! {
    /// Where and when. Every row starts with this.
    struct Origin {
        host: Option<Name>,
        boot_id: Option<Name>,
        trace: Name,
        time: Option<Timestamp>,
        ts_ns: u64,
    }

    struct Who {
        thread: u64,
        pid: u64,
        tid: u64,
        ns_tid: Option<u64>,
        comm: Name,
        cgroup: Option<Name>,
        container: Option<Name>,
        pod: Option<Name>,
    }

    struct SyscallRow {
        origin: Origin,
        who: Who,
        cpu: Option<u64>,
        syscall: Text,
        abi: &'static str,
        args: Vec<Word>,
        ret: Option<i64>,
        errno: Option<Text>,
        bytes: Option<u64>,
        duration_ns: Option<u64>,
        paths: Vec<Name>,
        paths_cut: bool,
        entry: &'static str,
        file: Option<Name>,
    }

    struct SchedRow {
        origin: Origin,
        who: Who,
        cpu: u64,
        state: &'static str,
        duration_ns: u64,
        reason: Option<&'static str>,
        syscall: Option<Text>,
        by_thread: Option<u64>,
        by_tid: Option<u64>,
        functions: Vec<Name>,
        file: Option<Name>,
        wait_reason: Option<Name>,
        holder_pid: Option<u64>,
    }

    struct WaitRow {
        origin: Origin,
        who: Who,
        duration_ns: u64,
        sleep: Option<&'static str>,
        syscall: Option<Text>,
        file: Option<Name>,
        address: Option<Name>,
        peer_pid: Option<u64>,
        peer_comm: Option<Name>,
        reason: Option<Name>,
        subject: Option<Name>,
        holder_pid: Option<u64>,
        holder_comm: Option<Name>,
        waker_tid: Option<u64>,
        functions: Vec<Name>,
    }

    struct RequestRow {
        origin: Origin,
        who: Who,
        role: &'static str,
        address: Name,
        connection: Name,
        duration_ns: u64,
        answered: bool,
        nagle_ns: u64,
        retransmits: u64,
    }

    struct FindingRow {
        origin: Origin,
        pid: Option<u64>,
        tid: Option<u64>,
        comm: Option<Name>,
        cgroup: Option<Name>,
        container: Option<Name>,
        pod: Option<Name>,
        place: u64,
        kind: &'static str,
        duration_ns: u64,
        share: f64,
        count: u64,
        work: Option<Name>,
        work_ns: u64,
        address: Option<Name>,
        text: Name,
        advice: Name,
        objects: Vec<Name>,
        functions: Vec<Name>,
    }

    struct RunqRow {
        origin: Origin,
        who: Who,
        cpu: u64,
        duration_ns: u64,
    }

    struct SampleRow {
        origin: Origin,
        who: Who,
        cpu: u64,
        period_ns: Option<u64>,
        function: Option<Name>,
        functions: Vec<Name>,
        cut: bool,
        syscall: Option<Text>,
    }

    struct LockRow {
        origin: Origin,
        who: Who,
        name: Name,
        kind: &'static str,
        address: Word,
        wait_ns: u64,
        whole: bool,
        ret: Option<i64>,
        holder_thread: Option<u64>,
        holder_tid: Option<u64>,
        waker_tid: Option<u64>,
        functions: Vec<Name>,
    }

    struct ThreadRow {
        origin: Origin,
        who: Who,
        ppid: u64,
        traced: bool,
        kernel: bool,
        exe: Option<Name>,
        argv: Vec<Name>,
        argv_cut: bool,
        wait_status: Option<u64>,
    }

    struct LossRow {
        origin: Origin,
        until_ns: u64,
        cpu: Option<u64>,
        cause: &'static str,
        kind: &'static str,
        lost: u64,
    }

    struct TraceRow {
        origin: Origin,
        duration_ns: u64,
        kernel: Name,
        cpus: u64,
        recorded: Vec<&'static str>,
        syscall_filter: Option<Name>,
        lost: Option<u64>,
        unreported_switches: u64,
        unreported_wakeups: u64,
        complete: bool,
        syscall_ns: u64,
        rule: Option<Name>,
        verdict: Option<Name>,
        answer: Option<Name>,
    }
}

impl From<&Thread> for Who {
    fn from(thread: &Thread) -> Self {
        Self {
            thread: thread.serial.0,
            pid: thread.info.pid.0.into(),
            tid: thread.tid.0.into(),
            ns_tid: thread.info.ns_tid.map(|tid| tid.0.into()),
            comm: thread.info.comm.clone(),
            cgroup: thread.cgroup.clone(),
            container: thread.container.as_ref().map(|it| it.name.clone()),
            pod: thread.container.as_ref().and_then(|it| it.pod.clone()),
        }
    }
}
