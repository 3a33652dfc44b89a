//! The full names of C++ functions that have no linkage name.
//!
//! gcc gives none to a function that other units cannot call. Its namespaces and classes are then
//! the entries that enclose its declaration.

use foldhash::HashMap;
use gimli::{AttributeValue, DebugInfoOffset, Dwarf, Reader as _, Section, UnitOffset, UnitRef};

use crate::{demangle::demangled, dwarf::Reader};

/// The most entries that are visited for one name.
const MAX_STEPS: usize = 32;

/// Tells an entry from all others that are loaded: it is the address of its bytes.
pub type EntryId = u64;

fn id_in(dwarf: &Dwarf<Reader>, offset: usize) -> EntryId {
    dwarf.debug_info.reader().offset_id().0.wrapping_add(offset as u64)
}

pub fn entry_id(unit: UnitRef<Reader>, offset: UnitOffset) -> EntryId {
    id_in(unit.dwarf, unit.header.offset().0.wrapping_add(offset.0))
}

#[derive(Default)]
pub struct Scopes {
    /// By the entry that all copies of a function refer to.
    names: HashMap<EntryId, Option<String>>,
}

impl Scopes {
    pub fn name(&mut self, unit: UnitRef<Reader>, offset: UnitOffset) -> Option<String> {
        let id = match unit.entry(offset).ok()?.attr_value(gimli::DW_AT_abstract_origin) {
            Some(AttributeValue::UnitRef(origin)) => entry_id(unit, origin),
            Some(AttributeValue::DebugInfoRef(origin)) => id_in(unit.dwarf, origin.0),
            Some(AttributeValue::DebugInfoRefSup(origin)) => id_in(unit.dwarf.sup()?, origin.0),
            _ => entry_id(unit, offset),
        };
        self.names.entry(id).or_insert_with(|| full_name(unit, offset, MAX_STEPS)).clone()
    }
}

fn full_name(unit: UnitRef<Reader>, offset: UnitOffset, steps: usize) -> Option<String> {
    let (entry, steps) = (unit.entry(offset).ok()?, steps.checked_sub(1)?);
    let string = |name| unit.attr_string(entry.attr_value(name)?).ok();
    if let Some(name) = string(gimli::DW_AT_linkage_name) {
        return Some(demangled(name.bytes()));
    }
    let origin = entry.attr_value(gimli::DW_AT_abstract_origin);
    match origin.or_else(|| entry.attr_value(gimli::DW_AT_specification)) {
        Some(AttributeValue::UnitRef(origin)) => return full_name(unit, origin, steps),
        Some(AttributeValue::DebugInfoRef(origin)) => return elsewhere(unit.dwarf, origin, steps),
        Some(AttributeValue::DebugInfoRefSup(origin)) => {
            return elsewhere(unit.dwarf.sup()?, origin, steps);
        }
        _ => {}
    }
    let own = match (string(gimli::DW_AT_name), entry.tag()) {
        (Some(name), _) => String::from_utf8_lossy(name.bytes()).into_owned(),
        (None, gimli::DW_TAG_namespace) => "(anonymous namespace)".into(),
        (None, gimli::DW_TAG_subprogram | gimli::DW_TAG_inlined_subroutine) => return None,
        // Most such types are those of lambdas.
        (None, _) => match entry.attr_value(gimli::DW_AT_decl_line).and_then(|it| it.udata_value())
        {
            Some(line) => format!("{{unnamed type at line {line}}}"),
            None => "{unnamed type}".into(),
        },
    };
    let scope = enclosing(unit, offset).and_then(|scope| full_name(unit, scope, steps));
    Some(scope.map_or(own.clone(), |scope| format!("{scope}::{own}")))
}

/// Link-time optimisation and dwz refer to entries in other units.
fn elsewhere(dwarf: &Dwarf<Reader>, offset: DebugInfoOffset, steps: usize) -> Option<String> {
    let mut headers = dwarf.units();
    loop {
        let header = headers.next().ok()??;
        if let Some(offset) = offset.to_unit_offset(&header) {
            return full_name(dwarf.unit(header).ok()?.unit_ref(dwarf), offset, steps);
        }
    }
}

/// The innermost namespace, type or function around an entry. Entries do not point to their
/// parents, so it is found from the root down.
fn enclosing(unit: UnitRef<Reader>, target: UnitOffset) -> Option<UnitOffset> {
    let (mut parent, mut scope) = (unit.header.root_offset(), None);
    for _ in 0..MAX_STEPS {
        let mut cursor = unit.entries_at_offset(parent).ok()?;
        cursor.next_entry().ok()?;
        let first = cursor.next_dfs().ok()??;
        let mut last = (first.offset(), first.tag());
        while let Some(next) = cursor.next_sibling().ok()?.filter(|it| it.offset() <= target) {
            last = (next.offset(), next.tag());
        }
        if last.0 == target {
            return scope;
        }
        parent = last.0;
        scope = if last.1 == gimli::DW_TAG_lexical_block { scope } else { Some(parent) };
    }
    None
}
