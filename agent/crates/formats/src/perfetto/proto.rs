//! The messages and fields of Perfetto's trace that ktrail writes, by their names in its .proto files.

use crate::protobuf::messages;

// `BuiltinClock`
pub const CLOCK_REALTIME: u8 = 1;
pub const CLOCK_MONOTONIC: u8 = 3;
pub const CLOCK_BOOTTIME: u8 = 6;

// `TracePacket.SequenceFlags`
pub const SEQ_INCREMENTAL_STATE_CLEARED: u8 = 1;
pub const SEQ_NEEDS_INCREMENTAL_STATE: u8 = 2;

// `TrackEvent.Type`
pub const TYPE_SLICE_BEGIN: u8 = 1;
pub const TYPE_SLICE_END: u8 = 2;

messages! {
    message Trace {
        TracePacket packet = 1;
    }

    message TracePacket {
        FtraceEventBundle ftrace_events = 1;
        ProcessTree process_tree = 2;
        ClockSnapshot clock_snapshot = 6;
        uint timestamp = 8;
        uint trusted_packet_sequence_id = 10;
        TrackEvent track_event = 11;
        InternedData interned_data = 12;
        uint sequence_flags = 13;
        SystemInfo system_info = 45;
        TrackDescriptor track_descriptor = 60;
        PerfSample perf_sample = 66;
        uint first_packet_on_sequence = 87;
    }

    message ClockSnapshot {
        Clock clocks = 1;
    }

    message Clock {
        uint clock_id = 1;
        uint timestamp = 2;
    }

    message SystemInfo {
        Utsname utsname = 1;
    }

    message Utsname {
        string sysname = 1;
        string release = 3;
        string machine = 4;
    }

    message FtraceEventBundle {
        uint cpu = 1;
        FtraceEvent event = 2;
    }

    message FtraceEvent {
        uint timestamp = 1;
        uint pid = 2;
        SchedSwitchFtraceEvent sched_switch = 4;
        uint common_flags = 5;
        SchedBlockedReasonFtraceEvent sched_blocked_reason = 18;
        SchedWakingFtraceEvent sched_waking = 20;
        TaskNewtaskFtraceEvent task_newtask = 235;
    }

    message SchedSwitchFtraceEvent {
        string prev_comm = 1;
        uint prev_pid = 2;
        int prev_prio = 3;
        uint prev_state = 4;
        string next_comm = 5;
        uint next_pid = 6;
        int next_prio = 7;
    }

    message SchedBlockedReasonFtraceEvent {
        uint pid = 1;
        uint io_wait = 3;
    }

    message SchedWakingFtraceEvent {
        string comm = 1;
        uint pid = 2;
        int prio = 3;
        uint target_cpu = 5;
    }

    message TaskNewtaskFtraceEvent {
        uint pid = 1;
        string comm = 2;
        uint clone_flags = 3;
    }

    message ProcessTree {
        Process processes = 1;
        Thread threads = 2;
    }

    message Process {
        uint pid = 1;
        uint ppid = 2;
        string cmdline = 3;
    }

    message Thread {
        uint tid = 1;
        string name = 2;
        uint tgid = 3;
    }

    message TrackDescriptor {
        uint uuid = 1;
        string name = 2;
        ThreadDescriptor thread = 4;
        uint parent_uuid = 5;
    }

    message ThreadDescriptor {
        uint pid = 1;
        uint tid = 2;
    }

    message TrackEvent {
        DebugAnnotation debug_annotations = 4;
        uint r#type = 9;
        uint name_iid = 10;
        uint track_uuid = 11;
        string name = 23;
    }

    message DebugAnnotation {
        int int_value = 4;
        string string_value = 6;
        string name = 10;
    }

    message InternedData {
        EventName event_names = 2;
        InternedString function_names = 5;
        Frame frames = 6;
        Callstack callstacks = 7;
        InternedString mapping_paths = 17;
        Mapping mappings = 19;
    }

    message EventName {
        uint iid = 1;
        string name = 2;
    }

    message InternedString {
        uint iid = 1;
        string str = 2;
    }

    message Frame {
        uint iid = 1;
        uint function_name_id = 2;
        uint mapping_id = 3;
    }

    message Callstack {
        uint iid = 1;
        uint frame_ids = 2;
    }

    message Mapping {
        uint iid = 1;
        uint path_string_ids = 7;
    }

    message PerfSample {
        uint cpu = 1;
        uint pid = 2;
        uint tid = 3;
        uint callstack_iid = 4;
    }
}
