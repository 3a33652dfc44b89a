//! What the kernel offers for loaded BPF programs, beyond what aya passes on.

use std::{
    io,
    ops::Range,
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
};

use aya_obj::generated::{bpf_attach_type, bpf_attr, bpf_cmd, bpf_prog_info};

/// The kernel's limit on the functions of one program.
const MOST_FUNCTIONS: usize = 256;

/// Where the machine code of a program's functions starts, and their sizes.
type Functions = ([u64; MOST_FUNCTIONS], [u32; MOST_FUNCTIONS]);

/// Runs a command of the `bpf` syscall that returns a new descriptor.
///
/// # Safety
/// `fill` sets the members that `command` reads, and its pointers outlive the call.
pub unsafe fn create(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<OwnedFd> {
    // SAFETY: the union is plain integers, and the command returns a new descriptor.
    unsafe {
        let mut request = std::mem::zeroed();
        fill(&mut request);
        match libc::syscall(
            libc::SYS_bpf,
            command as libc::c_int,
            &raw mut request,
            size_of::<bpf_attr>(),
        ) {
            -1 => Err(io::Error::last_os_error()),
            fd => Ok(OwnedFd::from_raw_fd(fd as i32)),
        }
    }
}

fn info(program: BorrowedFd, functions: Option<&mut Functions>) -> io::Result<bpf_prog_info> {
    #[repr(C)]
    struct Request(i32, u32, *mut bpf_prog_info);
    // SAFETY: the struct is plain integers.
    let mut info: bpf_prog_info = unsafe { std::mem::zeroed() };
    if let Some((starts, sizes)) = functions {
        (info.nr_jited_ksyms, info.jited_ksyms) = (starts.len() as u32, starts.as_mut_ptr() as u64);
        (info.nr_jited_func_lens, info.jited_func_lens) =
            (sizes.len() as u32, sizes.as_mut_ptr() as u64);
    }
    let mut request = Request(program.as_raw_fd(), size_of_val(&info) as u32, &raw mut info);
    let command = bpf_cmd::BPF_OBJ_GET_INFO_BY_FD as libc::c_int;
    // SAFETY: the request has the command's layout, and each buffer has the size that is stated.
    match unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut request, size_of::<Request>()) } {
        0 => Ok(info),
        _ => Err(io::Error::last_os_error()),
    }
}

pub fn recursion_misses(program: BorrowedFd) -> io::Result<u64> {
    Ok(info(program, None)?.recursion_misses)
}

/// A link from which an iterator can be run many times. aya's serves for one run.
pub fn link_iterator(program: BorrowedFd) -> io::Result<OwnedFd> {
    // SAFETY: these are the members that the command reads, and none is a pointer.
    unsafe {
        create(bpf_cmd::BPF_LINK_CREATE, |request| {
            request.link_create.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
            request.link_create.attach_type = bpf_attach_type::BPF_TRACE_ITER as u32;
        })
    }
}

/// The iterator runs as far as the file is read.
pub fn open_iterator(link: BorrowedFd) -> io::Result<std::fs::File> {
    // SAFETY: the command reads only this member, which is no pointer.
    let file = unsafe {
        create(bpf_cmd::BPF_ITER_CREATE, |request| {
            request.iter_create.link_fd = link.as_raw_fd() as u32
        })
    };
    file.map(Into::into)
}

/// The addresses of every function of every program that may be seen.
pub fn bpf_functions() -> Vec<Range<u64>> {
    let of = |program: aya::programs::ProgramInfo| {
        let mut functions = ([0; _], [0; _]);
        info(program.fd().ok()?.as_fd(), Some(&mut functions)).ok()?;
        let found = functions.0.into_iter().zip(functions.1).take_while(|function| function.0 != 0);
        Some(found.map(|(at, size)| at..at.saturating_add(size.into())))
    };
    aya::programs::loaded_programs().map_while(Result::ok).filter_map(of).flatten().collect()
}
