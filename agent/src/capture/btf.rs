//! Looks up struct members and per-CPU variables in BTF, in place. aya cannot, and a parser that
//! builds every type takes longer than the rest of start-up together.

use foldhash::HashMap;

const INT: u32 = 1;
const ARRAY: u32 = 3;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const TYPEDEF: u32 = 8;
const RESTRICT: u32 = 11;
const FUNC_PROTO: u32 = 13;
const VAR: u32 = 14;
const DATASEC: u32 = 15;
const DECL_TAG: u32 = 17;
const TYPE_TAG: u32 = 18;
const ENUM64: u32 = 19;

/// Bounds the walk through anonymous members and qualifiers.
const DEEPEST: u32 = 16;

pub struct Btf<'a> {
    /// By id, less one.
    types: Vec<Type<'a>>,
    strings: &'a [u8],
    /// Several structs can have one name.
    structs: HashMap<&'a [u8], Vec<u32>>,
}

#[derive(Clone, Copy)]
struct Type<'a> {
    name: u32,
    info: u32,
    /// A size, or the type that this one refers to.
    target: u32,
    body: &'a [[u8; 4]],
}

impl<'a> Type<'a> {
    fn kind(&self) -> u32 {
        self.info >> 24 & 0x1f
    }

    /// A struct's members, or a section's variables.
    fn triples(&self) -> impl Iterator<Item = [u32; 3]> + use<'a> {
        self.body.as_chunks().0.iter().map(|words| words.map(u32::from_ne_bytes))
    }
}

impl<'a> Btf<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let header =
            bytes.as_chunks().0.first_chunk()?.map(|word| u32::from_ne_bytes(word) as usize);
        let [_, header_len, types_at, types_len, strings_at, strings_len] = header;
        let section = |at, len| bytes.get(header_len..)?.get(at..)?.get(..len);
        let mut words = section(types_at, types_len)?.as_chunks().0;
        let strings = section(strings_at, strings_len)?;
        let mut btf = Self { types: Vec::new(), strings, structs: HashMap::default() };
        while let Some((head, rest)) = words.split_first_chunk() {
            let [name, info, target] = head.map(u32::from_ne_bytes);
            let mut entry = Type { name, info, target, body: &[] };
            let count = info as usize & 0xffff;
            let len = match entry.kind() {
                INT | VAR | DECL_TAG => 1,
                ARRAY => 3,
                STRUCT | UNION | DATASEC | ENUM64 => 3 * count,
                ENUM | FUNC_PROTO => 2 * count,
                ..=ENUM64 => 0,
                _ => return None,
            };
            (entry.body, words) = rest.split_at_checked(len)?;
            btf.types.push(entry);
            if entry.kind() == STRUCT {
                let name = btf.string(name);
                btf.structs.entry(name).or_default().push(btf.types.len() as u32);
            }
        }
        Some(btf)
    }

    fn string(&self, offset: u32) -> &'a [u8] {
        let rest = self.strings.get(offset as usize..).unwrap_or_default();
        rest.split(|&byte| byte == 0).next().unwrap_or_default()
    }

    fn get(&self, id: u32) -> Option<&Type<'a>> {
        self.types.get((id as usize).checked_sub(1)?)
    }

    /// The offset in bits of `struct.member.member`.
    pub fn bit_offset(&self, path: &str) -> Option<u32> {
        let (name, members) = path.split_once('.')?;
        self.structs.get(name.as_bytes())?.iter().find_map(|&id| {
            let step = |(id, offset), name| {
                let (id, further) = self.member(id, name, 0)?;
                Some((id, further.checked_add(offset)?))
            };
            Some(members.split('.').try_fold((id, 0), step)?.1)
        })
    }

    /// A member's type and offset in bits.
    fn member(&self, id: u32, name: &str, depth: u32) -> Option<(u32, u32)> {
        let outer = self.get(id).filter(|_| depth < DEEPEST)?;
        match outer.kind() {
            TYPEDEF..=RESTRICT | TYPE_TAG => self.member(outer.target, name, depth + 1),
            STRUCT | UNION => outer.triples().find_map(|[member, id, offset]| {
                // With this flag the top byte is the width of a bit field.
                let offset = if outer.info >> 31 != 0 { offset & 0xff_ffff } else { offset };
                match self.string(member) {
                    b"" => self.member(id, name, depth + 1).map(|(id, inner)| (id, offset + inner)),
                    member => (member == name.as_bytes()).then_some((id, offset)),
                }
            }),
            _ => None,
        }
    }

    /// A variable's offset within each CPU's area.
    pub fn per_cpu(&self, name: &str) -> Option<u32> {
        let sections = self.types.iter().filter(|entry| entry.kind() == DATASEC);
        let sections = sections.filter(|section| self.string(section.name) == b".data..percpu");
        sections.flat_map(Type::triples).find_map(|[id, offset, _]| {
            (self.string(self.get(id)?.name) == name.as_bytes()).then_some(offset)
        })
    }
}
