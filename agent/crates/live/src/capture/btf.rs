//! Looks up struct members and per-CPU variables in BTF, in place. aya cannot, and a parser that
//! builds every type takes longer than the rest of start-up together.

use foldhash::HashMap;

const INT: u32 = 1;
const POINTER: u32 = 2;
const ARRAY: u32 = 3;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const TYPEDEF: u32 = 8;
const RESTRICT: u32 = 11;
const FUNC: u32 = 12;
const FUNC_PROTO: u32 = 13;
const VAR: u32 = 14;
const DATASEC: u32 = 15;
const DECL_TAG: u32 = 17;
const TYPE_TAG: u32 = 18;
const ENUM64: u32 = 19;

/// Bounds the walk through anonymous members and qualifiers.
const DEEPEST: u32 = 16;
/// Bounds its breadth too, since types that contain each other multiply at every level.
const MOST_VISITS: u32 = 1 << 12;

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

    /// The offset in bits of `struct.member.member`. If the last member is an array of pointers,
    /// `[CONSTANT]` may follow, with the name of an enum's constant.
    pub fn bit_offset(&self, path: &str) -> Option<u32> {
        if let Some((array, index)) = path.strip_suffix(']').and_then(|it| it.split_once('[')) {
            let within = self.constant(index)?.checked_mul(usize::BITS)?;
            return self.bit_offset(array)?.checked_add(within);
        }
        let (name, members) = path.split_once('.')?;
        self.structs.get(name.as_bytes())?.iter().find_map(|&id| {
            let step = |(id, offset), name| {
                let (id, further) = self.member(id, name, 0, &mut 0)?;
                Some((id, further.checked_add(offset)?))
            };
            Some(members.split('.').try_fold((id, 0), step)?.1)
        })
    }

    /// A member's type and offset in bits.
    fn member(&self, id: u32, name: &str, depth: u32, visits: &mut u32) -> Option<(u32, u32)> {
        let outer = self.get(id).filter(|_| depth < DEEPEST && *visits < MOST_VISITS)?;
        *visits += 1;
        match outer.kind() {
            TYPEDEF..=RESTRICT | TYPE_TAG => self.member(outer.target, name, depth + 1, visits),
            STRUCT | UNION => outer.triples().find_map(|[member, id, offset]| {
                // With this flag the top byte is the width of a bit field.
                let offset = if outer.info >> 31 != 0 { offset & 0xff_ffff } else { offset };
                match self.string(member) {
                    b"" => {
                        let (id, inner) = self.member(id, name, depth + 1, visits)?;
                        Some((id, offset.checked_add(inner)?))
                    }
                    member => (member == name.as_bytes()).then_some((id, offset)),
                }
            }),
            _ => None,
        }
    }

    /// Whether the kernel itself has this tracepoint. Those of modules are not in its BTF.
    pub fn has_tracepoint(&self, name: &str) -> bool {
        self.tracepoint_arguments(name).is_some()
    }

    /// How many arguments a tracepoint passes.
    pub fn tracepoint_arguments(&self, name: &str) -> Option<u32> {
        let pointer = self.get(self.find(TYPEDEF, &format!("btf_trace_{name}"))?.target);
        // The first parameter is the probe's own data.
        self.parameters_of(pointer.filter(|it| it.kind() == POINTER)?)?.checked_sub(1)
    }

    /// How many parameters a function has.
    pub fn parameters(&self, function: &str) -> Option<u32> {
        self.parameters_of(self.find(FUNC, function)?)
    }

    fn parameters_of(&self, outer: &Type) -> Option<u32> {
        Some(self.get(outer.target).filter(|it| it.kind() == FUNC_PROTO)?.info & 0xffff)
    }

    /// Whether the kernel has this function out of line.
    pub fn has_function(&self, name: &str) -> bool {
        self.find(FUNC, name).is_some()
    }

    pub fn has_typedef(&self, name: &str) -> bool {
        self.find(TYPEDEF, name).is_some()
    }

    fn find(&self, kind: u32, name: &str) -> Option<&Type<'a>> {
        self.types.iter().find(|entry| entry.kind() == kind && self.is_named(entry.name, name))
    }

    /// Quicker than comparing with [`Self::string`], which first looks for the end.
    fn is_named(&self, offset: u32, name: &str) -> bool {
        let rest = self.strings.get(offset as usize..).unwrap_or_default();
        rest.get(name.len()) == Some(&0) && rest.starts_with(name.as_bytes())
    }

    /// The value of an enum's constant.
    pub fn constant(&self, name: &str) -> Option<u32> {
        let enums = self.types.iter().filter(|entry| entry.kind() == ENUM);
        let constants = enums.flat_map(|entry| entry.body.as_chunks::<2>().0);
        let mut constants = constants.map(|words| words.map(u32::from_ne_bytes));
        constants.find_map(|[at, value]| self.is_named(at, name).then_some(value))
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

#[cfg(test)]
mod tests {
    use super::*;

    /// The offset of `s.a`, where the name at 1 is `s` and that at 3 is `a`.
    fn offset(types: &[u32]) -> Option<u32> {
        let (len, strings) = (size_of_val(types) as u32, b"\0s\0a\0");
        let words = [&[0x0001_eb9f, 24, 0, len, len, strings.len() as u32], types].concat();
        Btf::parse(&[bytemuck::cast_slice(&words), &strings[..]].concat())
            .unwrap()
            .bit_offset("s.a")
    }

    #[test]
    fn a_struct_that_contains_itself_many_times_is_searched_to_an_end() {
        let members = [[0, 1, 0]; 9].concat();
        assert_eq!(offset(&[&[1, STRUCT << 24 | 10, 8], &members[..], &[5, 0, 0]].concat()), None);
    }

    #[test]
    fn an_offset_past_32_bits_is_none() {
        let nested =
            |at| offset(&[1, STRUCT << 24 | 1, 8, 0, 2, at, 0, UNION << 24 | 1, 8, 3, 0, 8]);
        assert_eq!([8, u32::MAX].map(nested), [Some(16), None]);
    }
}
