//! The stubs through which a file calls the functions of others. They have no symbols.

use std::cell::OnceCell;

use foldhash::HashMap;
use object::{LittleEndian, elf, pod};

use crate::{
    arch::{self, Stub},
    image::{Image, MAX_UNPACKED},
    string_at,
};

const SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];

/// What the loader puts in a slot of the global offset table.
#[derive(Clone, Copy)]
enum Slot {
    /// The function with this index in `.dynsym`.
    Imported(u32),
    /// The result of the indirect function at this address.
    Chosen(u64),
}

pub enum Target {
    Named(Vec<u8>),
    /// The function has the name of the symbol at this address.
    At(u64),
}

#[derive(Default)]
pub struct Plt {
    /// By address.
    slots: OnceCell<HashMap<u64, Slot>>,
}

impl Plt {
    /// The stub that has the instruction at `address`.
    pub fn stub(image: &Image, address: u64) -> Option<Stub> {
        let mut sections = SECTIONS.iter().filter_map(|name| image.section(name));
        let section = sections.find(|it| image.is_native && it.addresses.contains(&address))?;
        arch::stub_around(image, section.addresses.start, address)
    }

    pub fn target(&self, image: &Image, address: u64) -> Option<Target> {
        let slot = Self::stub(image, address)?.slot;
        match *self.slots.get_or_init(|| slots(image)).get(&slot)? {
            Slot::Chosen(chooser) => Some(Target::At(chooser)),
            Slot::Imported(index) => {
                let offset = u64::from(index) * size_of::<elf::Sym64<LittleEndian>>() as u64;
                let symbol = image.section(".dynsym")?.addresses.start.checked_add(offset)?;
                let (name, strings) = (image.loaded(symbol)?, image.contents(".dynstr")?);
                Some(Target::Named(string_at(&strings, u32::from_le_bytes(name) as usize)?.into()))
            }
        }
    }
}

fn slots(image: &Image) -> HashMap<u64, Slot> {
    let mut slots = HashMap::default();
    let sections = [".rela.plt", ".rela.iplt", ".rela.dyn"].map(|name| image.section(name));
    let sections = sections.into_iter().flatten().filter(|it| it.size() <= MAX_UNPACKED);
    for bytes in sections.filter_map(|section| image.load(section)) {
        let relocations: &[elf::Rela64<_>] = pod::slice_from_all_bytes(&bytes).unwrap_or_default();
        for relocation in relocations {
            let slot = match relocation.r_type(LittleEndian, false) {
                kind if arch::IMPORTS.contains(&kind) => {
                    Slot::Imported(relocation.r_sym(LittleEndian, false))
                }
                arch::CHOICE => Slot::Chosen(relocation.r_addend.get(LittleEndian) as u64),
                _ => continue,
            };
            slots.insert(relocation.r_offset.get(LittleEndian), slot);
        }
    }
    slots
}
