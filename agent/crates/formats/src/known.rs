//! Tells formats apart by their first bytes, so that a command can name the one that reads a file.

use std::io::{self, Read};

use ktrail_trace::store;

use crate::legacy::{kmon, ti_perf};

/// As an error, it says what the file is and what reads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Known {
    #[error("this is a .ktr trace; read it with `ktrail dump`, or convert it with `ktrail export`")]
    Ktr,
    #[error("this is a kmon log; read it with `ktrail legacy kmonparse` or `ktrail dump`")]
    Kmon,
    #[error("this is a TI PERF log; read it with `ktrail legacy perf-reader`")]
    TiPerf,
    #[error("this is a PTT trace; read it with `ktrail legacy ptt-view`")]
    Ptt,
    #[error("this is a gmon profile; read it with `gprof`")]
    Gmon,
    #[error("this is a perf.data file; read it with `perf report`")]
    PerfData,
}

impl Known {
    /// The bytes that [`Self::of`] needs.
    pub fn start(input: impl Read) -> io::Result<Vec<u8>> {
        let mut start = Vec::new();
        input.take(64).read_to_end(&mut start).map(|_| start)
    }

    pub fn of(start: &[u8]) -> Option<Self> {
        Some(match start {
            _ if store::recognises(start) => Self::Ktr,
            _ if start.starts_with(b"gmon") => Self::Gmon,
            _ if start.starts_with(b"PERFILE2") => Self::PerfData,
            _ if ti_perf::recognises(start) => Self::TiPerf,
            _ if kmon::begins_a_log(start) => Self::Kmon,
            [4 | 8, header @ ..] if header.as_chunks().0.iter().take(8).any(is_byte_order) => {
                Self::Ptt
            }
            _ => return None,
        })
    }

    /// Fails if `start` is that of a known format other than this.
    pub fn or_unknown(self, start: &[u8]) -> Result<(), Self> {
        Self::of(start).filter(|&found| found != self).map_or(Ok(()), Err)
    }
}

/// A PTT file has the size of a pointer, then a header with glibc's `__BYTE_ORDER` among its fields.
fn is_byte_order(field: &[u8; 4]) -> bool {
    [1234u32.to_le_bytes(), 4321u32.to_be_bytes()].contains(field)
}
