//! Memory that the kernel shares with the agent.

use std::{io, os::fd::AsFd, ptr::NonNull, sync::atomic::AtomicU64};

use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

pub struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: the mapping belongs to no thread.
unsafe impl Send for Mapping {}

impl Mapping {
    pub fn new(map: impl AsFd, offset: usize, len: usize) -> io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        let anywhere = std::ptr::null_mut();
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let start = unsafe { mmap(anywhere, len, access, MapFlags::SHARED, map, offset as u64)? };
        Ok(Self { start: NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?, len })
    }

    /// The word at `offset`, which is a multiple of eight.
    #[inline]
    pub fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8) && offset + 8 <= self.len);
        // SAFETY: in bounds and aligned. The kernel may write it, which an atomic allows.
        unsafe { self.start.add(offset).cast().as_ref() }
    }

    /// # Safety
    /// The kernel must not use these bytes meanwhile.
    pub unsafe fn zero(&mut self, offset: usize, len: usize) {
        assert!(offset + len <= self.len);
        // SAFETY: in bounds, and the caller rules out any other use.
        unsafe { self.start.add(offset).write_bytes(0, len) }
    }

    /// # Safety
    /// The kernel must not write these bytes while the result lives.
    #[inline]
    pub unsafe fn bytes(&self, offset: usize, len: usize) -> &[u8] {
        assert!(offset + len <= self.len);
        // SAFETY: in bounds, and the caller rules out writes.
        unsafe { std::slice::from_raw_parts(self.start.add(offset).as_ptr(), len) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: every borrow of the memory has ended.
        _ = unsafe { munmap(self.start.as_ptr().cast(), self.len) };
    }
}
