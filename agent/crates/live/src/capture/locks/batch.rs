//! Uprobes by the batch, which Linux has had since 6.6 and aya 0.14 does not offer.
//!
//! Each single uprobe takes several grace periods to remove, one after another, so that the 120
//! or so in glibc take seconds. A batch takes as long as one.

use std::{
    collections::BTreeMap,
    ffi::CString,
    io,
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
};

use aya::{Ebpf, maps::Map};
use aya_obj::generated::{
    bpf_attach_type::BPF_TRACE_UPROBE_MULTI, bpf_cmd, bpf_prog_type::BPF_PROG_TYPE_KPROBE,
};

use super::sites::Site;
use crate::capture::{arch, programs::create};

pub struct Batches(OwnedFd);

impl Batches {
    /// Loads the probe called `name` again, for batches. None if this kernel has none that work.
    pub fn load(ebpf: &Ebpf, name: &str) -> Option<Self> {
        let mut object = aya_obj::Object::parse(arch::OBJECT).ok()?;
        let (definitions, code) =
            (std::mem::take(&mut object.maps), object.functions.keys().map(|key| key.0).collect());
        let maps = definitions.iter().map(|(name, definition)| {
            let fd = match ebpf.map(name) {
                Some(Map::Array(map) | Map::HashMap(map) | Map::RingBuf(map)) => {
                    map.fd().as_fd().as_raw_fd()
                }
                // All programs are relocated together, but only others use the remaining kinds.
                _ => -1,
            };
            (&**name, fd, definition)
        });
        let key = object.programs.get(name)?.function_key();
        object.relocate_maps(maps, &code).and_then(|()| object.relocate_calls(&code)).ok()?;
        let instructions = &object.functions.get(&key)?.instructions;
        // SAFETY: these are the members of a load, and `object` outlives it.
        let program = unsafe {
            create(bpf_cmd::BPF_PROG_LOAD, |request| {
                let load = &mut request.__bindgen_anon_3;
                (load.prog_type, load.expected_attach_type) =
                    (BPF_PROG_TYPE_KPROBE as u32, BPF_TRACE_UPROBE_MULTI as u32);
                (load.insns, load.insn_cnt) =
                    (instructions.as_ptr() as u64, instructions.len() as u32);
                load.license = object.license.as_ptr() as u64;
            })
        };
        let batches = Self(program.ok()?);
        // The first kernels with batches took a process's id for one thread's. The fix also made a
        // negative id an error that comes before that of a file which is no program.
        let error = |pid| {
            batches.attach(Path::new("/"), &[(0, Site::Start)].into(), pid).err()?.raw_os_error()
        };
        ([0, u32::MAX].map(error) == [Some(libc::EBADF), Some(libc::EINVAL)]).then_some(batches)
    }

    /// Process 0 stands for all. The probes last as long as the descriptor.
    pub fn attach(
        &self,
        file: &Path,
        sites: &BTreeMap<u64, Site>,
        pid: u32,
    ) -> io::Result<OwnedFd> {
        let path = CString::new(file.as_os_str().as_bytes())?;
        let (offsets, cookies): (Vec<_>, Vec<_>) =
            sites.iter().map(|(&offset, site)| (offset, u64::from(site.cookie()))).unzip();
        // SAFETY: these are the members of a link, and the lists outlive it.
        unsafe {
            create(bpf_cmd::BPF_LINK_CREATE, |request| {
                let link = &mut request.link_create;
                (link.__bindgen_anon_1.prog_fd, link.attach_type) =
                    (self.0.as_raw_fd() as u32, BPF_TRACE_UPROBE_MULTI as u32);
                let batch = &mut link.__bindgen_anon_3.uprobe_multi;
                (batch.path, batch.pid, batch.cnt) =
                    (path.as_ptr() as u64, pid, offsets.len() as u32);
                (batch.offsets, batch.cookies) = (offsets.as_ptr() as u64, cookies.as_ptr() as u64);
            })
        }
    }
}
