//! A syscall as strace shows it.

use std::fmt::Write;

use ktrail_trace::{Abi, ArgKind, Call, Ending, Entry, Errno, Traits};

use super::flags;

fn number(line: &mut String, value: impl itoa::Integer) {
    *line += itoa::Buffer::new().format(value);
}

pub fn text(call: &Call, result: Option<i64>) -> String {
    let mut line = String::new();
    write(&mut line, call, result);
    line
}

/// Appends `name(arguments) = result`.
pub fn write(line: &mut String, call: &Call, result: Option<i64>) {
    match call.syscall.known_name() {
        Some(name) => *line += name,
        None => _ = write!(line, "syscall_{}", call.syscall.nr),
    }
    if call.syscall.abi != Abi::X86_64 {
        line.extend(["[", call.syscall.abi.name(), "]"]);
    }
    *line += if call.entry == Entry::Refused { "(..." } else { "(" };
    let kinds = call.syscall.signature().args.iter().take(used_arguments(call));
    for (index, (&kind, &value)) in kinds.zip(call.args.iter()).enumerate() {
        if kind == ArgKind::CreateMode && !creates(call.args[index - 1]) {
            continue;
        }
        if index > 0 {
            *line += ", ";
        }
        match call.path(index) {
            Some(path) => line.extend([
                "\"",
                &path.path.text_without('"'),
                if path.cut { "\"..." } else { "\"" },
            ]),
            None => argument(line, call.syscall.abi, kind, value),
        }
    }
    *line += ") = ";
    write_result(line, call, result);
}

/// Some calls use fewer arguments for some operations, and the rest are left over from earlier.
fn used_arguments(call: &Call) -> usize {
    let operation = call.args.get(1).map(|&arg| arg as i32);
    match (call.syscall.signature().args.get(1), operation) {
        (Some(ArgKind::FutexOp), Some(operation)) => match operation & libc::FUTEX_CMD_MASK {
            libc::FUTEX_WAKE => 3,
            libc::FUTEX_WAIT => 4,
            _ => 6,
        },
        (Some(ArgKind::Fcntl), Some(libc::F_GETFD | libc::F_GETFL)) => 2,
        _ => 6,
    }
}

/// Open's mode means something only with these flags.
fn creates(flags: u64) -> bool {
    flags as i32 & (libc::O_CREAT | libc::O_TMPFILE & !libc::O_DIRECTORY) != 0
}

fn argument(line: &mut String, abi: Abi, kind: ArgKind, value: u64) {
    match kind {
        ArgKind::DirFd if value as i32 == libc::AT_FDCWD => *line += "AT_FDCWD",
        ArgKind::Int | ArgKind::Fd | ArgKind::DirFd => number(line, value as i32),
        ArgKind::Long if abi == Abi::I386 => number(line, value as i32),
        ArgKind::Long => number(line, value as i64),
        ArgKind::Unsigned => number(line, value),
        ArgKind::Mode | ArgKind::CreateMode => _ = write!(line, "0{:02o}", value as u16),
        ArgKind::Pointer | ArgKind::Path if value == 0 => *line += "NULL",
        _ if flags::write(line, kind, value) => {}
        _ if value == 0 => line.push('0'),
        _ => _ = write!(line, "{value:#x}"),
    }
}

fn write_result(line: &mut String, call: &Call, result: Option<i64>) {
    let Some(result) = result else {
        return line.push_str(if call.broken { "? (lost)" } else { "?" });
    };
    let signature = call.syscall.signature();
    match Errno::of(result) {
        Some(errno) if errno.is_restart() => line.extend(["? ", &errno.name(), " (interrupted)"]),
        Some(errno) => {
            line.extend(["-1 ", &errno.name()]);
            line.extend(errno.description().into_iter().flat_map(|text| [" (", text, ")"]));
        }
        None if signature.has(Traits::MAPS) => _ = write!(line, "{result:#x}"),
        None if signature.args == [ArgKind::Mode] => _ = write!(line, "0{result:02o}"),
        None => number(line, result),
    }
}

/// How a process ended, from its wait status.
pub fn exit_status(status: u32) -> String {
    match Ending::of(status) {
        Ending::Exited(code) => format!("exit {code}"),
        Ending::Killed(signal) => format!("killed by {}", flags::signal(signal)),
    }
}
