//! The pieces of code that `.eh_frame` describes. Most are whole functions, and stripping keeps them.

use std::{collections::BTreeMap, ops::Range};

use gimli::{BaseAddresses, CieOrFde, EhFrame, LittleEndian, UnwindSection};

/// The end of each, by its start, as linked.
#[derive(Default)]
pub struct Pieces(BTreeMap<u64, u64>);

impl Pieces {
    /// From the section's bytes and its address. None if any entry is corrupt.
    pub fn parse(eh_frame: &[u8], address: u64) -> Option<Self> {
        let table = EhFrame::new(eh_frame, LittleEndian);
        let bases = BaseAddresses::default().set_eh_frame(address);
        let (mut entries, mut pieces) = (table.entries(&bases), BTreeMap::new());
        while let Some(entry) = entries.next().ok()? {
            if let CieOrFde::Fde(partial) = entry {
                let entry = partial.parse(EhFrame::cie_from_offset).ok()?;
                pieces.insert(entry.initial_address(), entry.end_address());
            }
        }
        Some(Self(pieces))
    }

    pub fn around(&self, address: u64) -> Option<Range<u64>> {
        let (&start, &end) = self.0.range(..=address).next_back()?;
        (address < end).then_some(start..end)
    }
}
