//! DWARF's call frame information, from `.eh_frame` and `.debug_frame`.

use std::{cell::OnceCell, ops::Range, rc::Rc};

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice,
    FrameDescriptionEntry, LittleEndian, RegisterRule, UnwindContext, UnwindExpression,
    UnwindSection,
};

use crate::{
    arch::{REGISTERS, VENDOR},
    image::{Bytes, Image},
    rule::{Cfa, Recovery, Rule},
};

/// Larger tables are taken for corrupt.
const MAX_TABLE: u64 = 96 << 20;

type Slice<'a> = EndianSlice<'a, LittleEndian>;
type Fde<'a> = FrameDescriptionEntry<Slice<'a>>;

/// The start of each entry's code, with the entry's offset, in order.
type Index = Vec<(u64, usize)>;

pub struct Cfi {
    /// The program, and then its debug file if it has one.
    images: Vec<Rc<Image>>,
    bases: BaseAddresses,
    eh_frame: Bytes,
    /// The linker's index of `eh_frame`.
    eh_frame_hdr: Bytes,
    /// Made only if the linker made none.
    eh_frame_index: OnceCell<Index>,
    /// Read when `eh_frame` first lacks an entry.
    debug_frame: OnceCell<(Bytes, Index)>,
}

fn table(image: &Image, name: &str) -> Option<Bytes> {
    image.copy(image.section(name).filter(|it| image.is_64 && it.size() <= MAX_TABLE)?)
}

impl Cfi {
    pub fn read(program: &Rc<Image>, debug: Option<&Rc<Image>>) -> Self {
        let address = |name| program.section(name).map_or(0, |section| section.addresses.start);
        Self {
            images: [program].into_iter().chain(debug).cloned().collect(),
            bases: BaseAddresses::default()
                .set_eh_frame(address(".eh_frame"))
                .set_eh_frame_hdr(address(".eh_frame_hdr"))
                .set_text(address(".text"))
                .set_got(address(".got")),
            eh_frame: table(program, ".eh_frame").unwrap_or_default(),
            eh_frame_hdr: table(program, ".eh_frame_hdr").unwrap_or_default(),
            eh_frame_index: OnceCell::new(),
            debug_frame: OnceCell::new(),
        }
    }

    /// An estimate of its memory.
    pub fn bytes(&self) -> usize {
        let debug_frame = self.debug_frame.get().map_or(0, |(bytes, _)| bytes.len());
        self.eh_frame.len() + self.eh_frame_hdr.len() + debug_frame
    }

    /// The code that the entry for `address` describes. It is a whole function, or a part of one.
    pub fn piece(&self, address: u64) -> Option<Range<u64>> {
        let entry = self.in_eh_frame(address).map(|found| found.1);
        let entry = entry.or_else(|| Some(self.in_debug_frame(address)?.1))?;
        Some(entry.initial_address()..entry.end_address())
    }

    pub fn rule(&self, address: u64) -> Option<Rule> {
        match self.in_eh_frame(address) {
            Some(found) => self.row(found, address),
            None => self.row(self.in_debug_frame(address)?, address),
        }
    }

    fn in_eh_frame(&self, address: u64) -> Option<(EhFrame<Slice<'_>>, Fde<'_>)> {
        let mut section = EhFrame::new(&self.eh_frame, LittleEndian);
        section.set_vendor(VENDOR);
        let header = EhFrameHdr::new(&self.eh_frame_hdr, LittleEndian).parse(&self.bases, 8).ok();
        let entry = match header.as_ref().and_then(|header| header.table()) {
            Some(table) => {
                table.fde_for_address(&section, &self.bases, address, EhFrame::cie_from_offset).ok()
            }
            None => {
                let index = self.eh_frame_index.get_or_init(|| self.index(&section));
                self.look_up(&section, index, address)
            }
        };
        Some((section, entry?))
    }

    fn in_debug_frame(&self, address: u64) -> Option<(DebugFrame<Slice<'_>>, Fde<'_>)> {
        let (bytes, index) = self.debug_frame.get_or_init(|| {
            let bytes = self.images.iter().find_map(|image| table(image, ".debug_frame"));
            let bytes = bytes.unwrap_or_default();
            let index = self.index(&DebugFrame::new(&bytes, LittleEndian));
            (bytes, index)
        });
        let mut section = DebugFrame::new(bytes, LittleEndian);
        section.set_vendor(VENDOR);
        Some((section, self.look_up(&section, index, address)?))
    }

    fn index<'a, S: UnwindSection<Slice<'a>>>(&self, section: &S) -> Index {
        let (mut entries, mut index) = (section.entries(&self.bases), Index::new());
        while let Ok(Some(entry)) = entries.next() {
            // The linker gives the address 0 to code that it has dropped.
            if let CieOrFde::Fde(partial) = entry
                && let Ok(entry) = partial.parse(S::cie_from_offset)
                && entry.initial_address() != 0
                && entry.len() != 0
                && self.images[0].code.contains(&entry.initial_address())
            {
                index.push((entry.initial_address(), entry.offset()));
            }
        }
        index.sort_unstable();
        index
    }

    fn look_up<'a, S>(&self, section: &S, index: &Index, address: u64) -> Option<Fde<'a>>
    where
        S: UnwindSection<Slice<'a>>,
    {
        let &(_, offset) = index[..index.partition_point(|entry| entry.0 <= address)].last()?;
        let entry = section.fde_from_offset(&self.bases, offset.into(), S::cie_from_offset);
        entry.ok().filter(|entry| entry.contains(address))
    }

    fn row<'a, S>(&self, (section, entry): (S, Fde<'a>), address: u64) -> Option<Rule>
    where
        S: UnwindSection<Slice<'a>>,
    {
        let mut context = UnwindContext::new();
        let row =
            entry.unwind_info_for_address(&section, &self.bases, &mut context, address).ok()?;
        let code = |it: &UnwindExpression<_>| Some(it.get(&section).ok()?.0.slice().into());
        let cfa = match row.cfa() {
            &CfaRule::RegisterAndOffset { register, offset } => {
                Cfa::Register { register: register.0.into(), offset }
            }
            CfaRule::Expression(expression) => Cfa::Expression(code(expression)?),
        };
        let mut recoveries = Vec::new();
        for (register, rule) in row.registers().filter(|it| usize::from(it.0.0) < REGISTERS) {
            let recovery = match rule {
                RegisterRule::SameValue => Recovery::Register(register.0.into()),
                RegisterRule::Offset(offset) => Recovery::SavedAtOffset(*offset),
                RegisterRule::ValOffset(offset) => Recovery::Offset(*offset),
                RegisterRule::Register(other) => Recovery::Register(other.0.into()),
                RegisterRule::Expression(it) => Recovery::SavedAtExpression(code(it)?),
                RegisterRule::ValExpression(it) => Recovery::Expression(code(it)?),
                _ => Recovery::Undefined,
            };
            recoveries.push((register.0.into(), recovery));
        }
        let return_address = entry.cie().return_address_register().0.into();
        Some(Rule {
            cfa,
            recoveries,
            return_address,
            is_cfa_exact: true,
            is_signal_frame: entry.is_signal_trampoline(),
        })
    }
}
