//! Python's frames and its GIL, read in the current thread.
//!
//! Each exported function is verified once, and not for each way to its call. They take and return
//! only numbers, and 0 stands for none.

use aya_ebpf::{
    btf_maps::Array,
    helpers::{bpf_probe_read_user, generated},
    macros::btf_map,
};
use bytemuck::Pod;
use ktrail_common::{
    python::{
        Code, CodeRecord, Fingerprint, FrameRecord, Gil, LINE_TABLE_LIMIT, Layout, MAX_FRAMES,
        MINORS, Memory, Part, Span, is_state_of, mix, thread_state,
    },
    record::RecordType,
};

use crate::{
    arch,
    kernel::Task,
    ring::{emit, emit_part, is_crowded},
    settings::patched,
};

/// The memory of the current process.
struct User;

impl Memory for User {
    #[inline(always)]
    fn read<T: Pod>(&self, address: u64) -> Option<T> {
        // SAFETY: the helper checks the address, and any bytes are a `T`.
        unsafe { bpf_probe_read_user(address as *const T) }.ok()
    }
}

#[inline(always)]
fn own_pointer() -> u64 {
    arch::thread_pointer(Task::current())
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn python_is_state(state: u64, pointer: u64) -> u32 {
    is_state_of(&User, state, pointer).into()
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn python_state() -> u64 {
    let pointer = own_pointer();
    thread_state(&User, pointer, |value| python_is_state(value, pointer) != 0).unwrap_or(0)
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn python_gil_around(minor: u32, state: u64, word: u64) -> u64 {
    let around = |layout: &Layout| layout.gil_around(&User, (state, own_pointer()), word);
    Layout::of(minor).and_then(around).unwrap_or(0)
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn python_gil_holder(minor: u32, gil: u64, state: u64) -> u32 {
    Layout::of(minor).and_then(|layout| layout.gil_holder(&User, gil, state)).unwrap_or(0)
}

/// Fills in `gil`, which must be all 0, if the current thread's wait on `word` is for its GIL.
#[inline(always)]
pub fn read_gil(gil: &mut Gil, word: u64) {
    let state = python_state();
    if state == 0 {
        return;
    }
    for minor in MINORS {
        gil.address = python_gil_around(minor, state, word);
        if gil.address != 0 {
            gil.holder = python_gil_holder(minor, gil.address, state).into();
            return;
        }
    }
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn python_fits(minor: u32, state: u64) -> u32 {
    Layout::of(minor).is_some_and(|layout| layout.fits(&User, state, own_pointer())).into()
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn python_version(state: u64) -> u32 {
    MINORS.into_iter().find(|&minor| python_fits(minor, state) != 0).unwrap_or(0)
}

/// Records the current thread's Python frames. Returns 1 if it has any.
#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn emit_python_frames() -> u32 {
    let state = python_state();
    let minor = if state == 0 { 0 } else { python_version(state) };
    let Some(top) = Layout::of(minor).and_then(|layout| layout.top(&User, state)) else { return 0 };
    let mut next = top.frame;
    for index in 0..MAX_FRAMES {
        next = emit_python_frame(minor, next, index, top.cframe);
        if next <= UNREAD {
            return (next != UNREAD || index > 0).into();
        }
    }
    1
}

/// No frame has this address.
const UNREAD: u64 = 1;

/// Returns the address of the next frame, or [`UNREAD`] if this one was not recorded.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn emit_python_frame(minor: u32, address: u64, index: u32, cframe: u64) -> u64 {
    let mut next = UNREAD;
    let Some(frame) = Layout::of(minor).and_then(|layout| layout.frame(&User, address)) else {
        return next;
    };
    let fingerprint = if frame.code == 0 { 0 } else { python_fingerprint(minor, frame.code) };
    if fingerprint != 0 {
        define_python_code(minor, frame.code, fingerprint);
    }
    emit(RecordType::PythonFrame, Task::current().tid(), |record: &mut FrameRecord| {
        (record.index, record.minor, record.cframe) = (index, minor, cframe);
        (record.fingerprint, record.frame) = (Fingerprint(fingerprint), frame);
        next = frame.previous;
    });
    next
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn python_part_print(minor: u32, address: u64, part: u32) -> u64 {
    let part = match part {
        0 => Part::Name,
        1 => Part::File,
        _ => Part::LineTable,
    };
    Layout::of(minor).map_or(0, |layout| Code { layout, address }.part_print(&User, part).0)
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn python_fingerprint(minor: u32, address: u64) -> u64 {
    let part_print = |part| Fingerprint(python_part_print(minor, address, part as u32));
    Layout::of(minor).map_or(0, |layout| Code { layout, address }.fingerprint(&User, part_print).0)
}

const CODE_BITS: u32 = 14;

/// The code objects that the agent has been given, by the top bits of a hash of the process and the
/// fingerprint. One that another has pushed out is sent again.
#[btf_map]
static PYTHON_CODE: Array<u64, { 1 << CODE_BITS }> = Array::new();

#[repr(C)]
struct WithTable {
    code: CodeRecord,
    line_table: [u8; LINE_TABLE_LIMIT],
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn define_python_code(minor: u32, address: u64, fingerprint: u64) -> u32 {
    let task = Task::current();
    let key = mix(fingerprint, task.pid().into());
    let Some(slot) = PYTHON_CODE.get_ptr_mut((key >> (u64::BITS - CODE_BITS)) as u32) else {
        return 0;
    };
    // SAFETY: array elements are never freed. A race only sends an object twice.
    let slot = unsafe { &mut *slot };
    if *slot != key && !is_crowded() && emit_python_code(minor, address, fingerprint) != 0 {
        *slot = key;
    }
    0
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn emit_python_code(minor: u32, address: u64, fingerprint: u64) -> u32 {
    let Some(layout) = Layout::of(minor) else { return 0 };
    let (code, task) = (Code { layout, address }, Task::current());
    let table = code.span(&User, Part::LineTable).filter(|it| it.len as usize <= LINE_TABLE_LIMIT);
    let size = size_of::<CodeRecord>() + table.map_or(0, |it| (it.len as usize + 7) & !7);
    emit_part(RecordType::PythonCode, task.tid(), size, |record: &mut WithTable| {
        let WithTable { code: record, line_table } = record;
        (record.pid, record.minor) = (task.pid(), minor);
        record.fingerprint = Fingerprint(fingerprint);
        let [name_span, file_span, table_span] = &mut record.spans;
        copy(table, table_span, line_table);
        if let Some(start) = code.start(&User) {
            record.start = start;
            copy(code.span(&User, Part::Name), name_span, &mut record.name);
            copy(code.span(&User, Part::File), file_span, &mut record.file);
        }
    })
    .into()
}

/// Leaves the width of `noted` at 0 unless all of `span` is copied.
#[inline(always)]
fn copy<const N: usize>(span: Option<Span>, noted: &mut Span, buffer: &mut [u8; N]) {
    let Some(span) = span else { return };
    noted.len = span.len;
    // Read anew, so that the verifier sees the bound on the register that is passed.
    let len = u64::from(patched(&noted.len));
    let (to, from) = (buffer.as_mut_ptr().cast(), span.address as *const _);
    // SAFETY: the helper checks the address, and the length is within the buffer.
    if len <= N as u64 && unsafe { generated::bpf_probe_read_user(to, len as u32, from) } == 0 {
        noted.width = span.width;
    }
}
