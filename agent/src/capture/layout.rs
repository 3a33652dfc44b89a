//! Where the running kernel keeps what the probes read. BTF decides, never the version number.

use ktrail_common::config::{ARCH_FIELDS, FIELDS, Field, MISSING, Need};

use super::{Error, arch, btf::Btf};

pub struct Layout {
    pub offsets: [u32; FIELDS.len()],
    pub arch_offsets: [u32; ARCH_FIELDS],
}

impl Layout {
    pub fn read(btf: &Btf) -> Result<Self, Error> {
        let mut layout = Self { offsets: [0; _], arch_offsets: [0; _] };
        for &(field, need, names) in FIELDS {
            layout.offsets[field as usize] = offset(btf, field, need, names)?;
        }
        for (slot, name) in layout.arch_offsets.iter_mut().zip(arch::FIELDS) {
            *slot = btf.bit_offset(name).ok_or_else(|| Error::MissingField(name.into()))? / 8;
        }
        // These are reached through the task's group, which not every kernel has.
        if !layout.has(Field::TaskCfsRq) {
            for field in [Field::CfsRqRq, Field::CfsRqThrottleCount, Field::CfsRqThrottledTime] {
                layout.offsets[field as usize] = MISSING;
            }
        }
        Ok(layout)
    }

    pub fn has(&self, field: Field) -> bool {
        self.offsets[field as usize] != MISSING
    }
}

fn offset(btf: &Btf, field: Field, need: Need, names: &[&str]) -> Result<u32, Error> {
    match names.iter().find_map(|name| btf.bit_offset(name)) {
        Some(bits) if field == Field::TaskIowaitBit => Ok(bits),
        Some(bits) => Ok(bits / 8),
        None if need == Need::Optional => Ok(MISSING),
        None => Err(Error::MissingField(names.join(" or "))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// BTF for a `task_struct` that has `member` 24 bytes in, inside an anonymous union.
    fn task_struct_with(member: &str) -> Vec<u8> {
        let strings = format!("\0task_struct\0{member}\0");
        let union = [0, 5 << 24 | 1, 8, 13, 0, 0];
        let task = [1, 4 << 24 | 1, 32, 0, 1, 24 * 8];
        let header = [0x0001_eb9f, 24, 0, 48, 48, strings.len() as u32];
        [bytemuck::cast_slice(&[header, union, task]), strings.as_bytes()].concat()
    }

    fn state_offset(member: &str) -> Result<u32, Error> {
        let (field, need, names) = FIELDS[Field::TaskState as usize];
        offset(&Btf::parse(&task_struct_with(member)).unwrap(), field, need, names)
    }

    #[test]
    fn the_state_is_found_under_either_name() {
        assert_eq!(state_offset("__state").unwrap(), 24);
        assert_eq!(state_offset("state").unwrap(), 24);
    }

    #[test]
    fn a_kernel_with_neither_name_is_refused_by_name() {
        let message = state_offset("mood").unwrap_err().to_string();
        assert!(message.contains("task_struct.__state or task_struct.state"), "{message}");
    }

    #[test]
    fn cut_btf_is_refused() {
        let bytes = task_struct_with("state");
        assert!((0..bytes.len()).all(|len| Btf::parse(&bytes[..len]).is_none()));
    }
}
