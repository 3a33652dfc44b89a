//! A syscall as strace shows it.

use std::{fmt::Write, sync::Arc};

use ktrail_trace::{
    Abi, ArgDirection, ArgKind, Call, Ending, Entry, Errno, Place, Resource, Traits,
    constants::AT_FDCWD, signal_name,
};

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
    if !call.syscall.abi.is_native() {
        line.extend(["[", call.syscall.abi.name(), "]"]);
    }
    *line += if call.entry == Entry::Refused { "(..." } else { "(" };
    for (index, (arg, value)) in call.used_args().enumerate() {
        if index > 0 {
            *line += ", ";
        }
        match call.path(index) {
            Some(path) => line.extend([
                "\"",
                &path.path.text_without('"'),
                if path.cut { "\"..." } else { "\"" },
            ]),
            None => operand(line, call, index, arg.kind, value),
        }
    }
    *line += ") = ";
    write_result(line, call, result);
}

/// Appends `<name>`, as `strace -y` does after a descriptor.
fn label(line: &mut String, resource: Option<&Arc<Resource>>) {
    if let Some(resource) = resource {
        line.extend(["<", &resource.label().text(), ">"]);
    }
}

/// Appends an argument, with what it refers to if the trace has that.
fn operand(line: &mut String, call: &Call, index: usize, kind: ArgKind, value: u64) {
    if matches!(kind, ArgKind::Pointer(_)) && value != 0 && pointee(line, call, index).is_some() {
        return;
    }
    argument(line, call.syscall.abi, kind, value);
    match kind {
        ArgKind::DirFd if value as u32 == AT_FDCWD => {
            label(line, call.operand(Place::WorkingDirectory))
        }
        ArgKind::Fd | ArgKind::DirFd => {
            label(line, call.operand(Place::Descriptor { arg: index as u8 }))
        }
        _ => {}
    }
}

/// Appends the socket address or the descriptors that a pointer leads to, if the trace has them.
fn pointee(line: &mut String, call: &Call, index: usize) -> Option<()> {
    let signature = call.syscall.signature();
    if call.operands.is_empty() {
        return None;
    } else if signature.has(Traits::MAKES_PAIR) {
        let [first, second] = Vec::from_iter(call.created()).try_into().ok()?;
        for (before, (fd, resource)) in [("[", first), (", ", second)] {
            _ = write!(line, "{before}{fd}");
            label(line, Some(resource));
        }
        line.push(']');
        return Some(());
    }
    // What `accept` stores is the other end of the socket that it makes.
    let address = match signature.kind(index) {
        Some(ArgKind::Pointer(ArgDirection::Out)) if signature.has(Traits::MAKES_SOCKET) => {
            &call.created().next()?.1.remote
        }
        _ => &call.operand(Place::Address { arg: index as u8 })?.name,
    };
    (!address.is_empty()).then(|| line.extend(["{", &address.text(), "}"]))
}

fn argument(line: &mut String, abi: Abi, kind: ArgKind, value: u64) {
    match kind {
        ArgKind::DirFd if value as u32 == AT_FDCWD => *line += "AT_FDCWD",
        ArgKind::Int | ArgKind::Fd | ArgKind::DirFd => number(line, value as i32),
        ArgKind::Long if abi.is_32_bit() => number(line, value as i32),
        ArgKind::Long => number(line, value as i64),
        ArgKind::Unsigned => number(line, value),
        ArgKind::Mode | ArgKind::CreateMode => _ = write!(line, "0{:02o}", value as u16),
        ArgKind::Pointer(_) | ArgKind::Address | ArgKind::Path if value == 0 => *line += "NULL",
        ArgKind::Named(set) => abi.write_flags(line, set, value),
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
        Some(errno) if matches!(call.syscall.abi, Abi::Unknown(_)) => {
            _ = write!(line, "-1 errno {}", errno.0)
        }
        Some(errno) if errno.is_restart() => line.extend(["? ", &errno.name(), " (interrupted)"]),
        Some(errno) => {
            line.extend(["-1 ", &errno.name()]);
            line.extend(errno.description().into_iter().flat_map(|text| [" (", text, ")"]));
        }
        None if signature.has(Traits::MAPS) => _ = write!(line, "{result:#x}"),
        None if signature.args.len() == 1 && signature.kind(0) == Some(ArgKind::Mode) => {
            _ = write!(line, "0{result:02o}")
        }
        None if signature.has(Traits::MAKES_PAIR) => number(line, result),
        None => {
            number(line, result);
            label(line, call.created().next().map(|(_, resource)| resource));
        }
    }
}

/// How a process ended, from its wait status.
pub fn exit_status(status: u32) -> String {
    match Ending::of(status) {
        Ending::Exited(code) => format!("exit {code}"),
        Ending::Killed(signal) => match signal_name(signal) {
            Some(name) => format!("killed by {name}"),
            None => format!("killed by signal {signal}"),
        },
    }
}

#[cfg(test)]
mod tests {
    use ktrail_trace::{Args, Syscall, Time};

    use super::*;

    fn shown(abi: Abi, nr: i32, args: &[u64], result: i64) -> String {
        let (syscall, args) = (Syscall { abi, nr }, Args::new(args.iter().copied()));
        let (paths, since, entry) = (Vec::new(), Time(0), Entry::Recorded);
        text(
            &Call {
                syscall,
                args,
                paths,
                resource: None,
                operands: Vec::new(),
                since,
                entry,
                broken: false,
            },
            Some(result),
        )
    }

    #[test]
    fn a_call_is_decoded_by_its_own_abi() {
        assert_eq!(
            shown(Abi::X86_64, 72, &[3, 13, 16], -22),
            "fcntl(3, 13, 0x10) = -1 EINVAL (Invalid argument)"
        );
        assert_eq!(shown(Abi::I386, 221, &[3, 13, 16], 0), "fcntl64[i386](3, F_SETLK64, 0x10) = 0");
        assert_eq!(
            shown(Abi::Unknown(7), 72, &[3, 13, 16], -22),
            "syscall_72[unknown](0x3, 0xd, 0x10) = -1 errno 22"
        );
    }
}
