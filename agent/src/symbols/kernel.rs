//! The kernel's functions. kallsyms has no sizes, so a symbol counts only within known code.

use std::{
    fs,
    ops::Range,
    os::fd::{AsFd, AsRawFd, BorrowedFd},
};

use aya_obj::generated::{bpf_cmd, bpf_prog_info};

use crate::model::Name;

/// The kernel's limit on the functions of one BPF program.
const MOST_SUBPROGRAMS: usize = 256;

/// In order of address.
pub struct KernelFunctions(Vec<(Range<u64>, Name)>);

impl KernelFunctions {
    pub fn read() -> Self {
        let text = |path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
        let programs = aya::programs::loaded_programs().map_while(Result::ok);
        let bpf = programs.filter_map(|program| compiled(program.fd().ok()?.as_fd())).flatten();
        Self::parse(&text("/proc/kallsyms"), &text("/proc/modules"), &bpf.collect::<Vec<_>>())
    }

    fn parse(kallsyms: &str, modules: &str, bpf: &[Range<u64>]) -> Self {
        let hex = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).ok();
        let symbol = |line| {
            let mut words = str::split_ascii_whitespace(line);
            // Each address is 0 for a reader who may not see it.
            let start = hex(words.next()?).filter(|start| *start != 0)?;
            let is_code = matches!(words.next()?, "t" | "T" | "w" | "W");
            Some((start, is_code, words.next()?, words.next()))
        };
        let mut symbols: Vec<_> = kallsyms.lines().filter_map(symbol).collect();
        symbols.sort_by_key(|&(start, is_code, ..)| (start, !is_code));
        let mark = |name| symbols.iter().find(|symbol| symbol.2 == name).map(|symbol| symbol.0);
        let core = mark("_stext").unwrap_or(0)..mark("_etext").unwrap_or(0);
        let module = |line: &str| {
            let words: Vec<_> = line.split(' ').collect();
            let (start, size) = (hex(words.get(5)?)?, words[1].parse().ok()?);
            Some((format!("[{}]", words[0]), start..start.checked_add(size)?))
        };
        let modules: foldhash::HashMap<_, _> = modules.lines().filter_map(module).collect();
        symbols.dedup_by_key(|symbol| symbol.0);
        let ends = symbols.iter().skip(1).map(|next| next.0).chain([u64::MAX]);
        let functions =
            symbols.iter().zip(ends).filter_map(|(&(start, is_code, name, owner), end)| {
                let code = match owner {
                    None => &core,
                    Some("[bpf]") => bpf.iter().find(|function| function.start == start)?,
                    Some(module) => modules.get(module)?,
                };
                (is_code && code.contains(&start))
                    .then(|| (start..end.min(code.end), Name::new(name)))
            });
        Self(functions.collect())
    }

    /// With the offset in it.
    pub fn at(&self, address: u64) -> Option<(Name, u64)> {
        let (range, name) = self.0.get(self.0.partition_point(|known| known.0.end <= address))?;
        Some((name.clone(), address.checked_sub(range.start)?))
    }
}

/// Where the machine code of each of a BPF program's functions lies.
fn compiled(program: BorrowedFd) -> Option<Vec<Range<u64>>> {
    #[repr(C)]
    struct Request(i32, u32, *mut bpf_prog_info);
    let (mut starts, mut sizes) = ([0u64; MOST_SUBPROGRAMS], [0u32; MOST_SUBPROGRAMS]);
    // SAFETY: all zeroes are a valid `bpf_prog_info`, and the kernel writes no more to it and to
    // the two arrays than their stated lengths.
    let result = unsafe {
        let mut info = bpf_prog_info {
            nr_jited_ksyms: MOST_SUBPROGRAMS as u32,
            nr_jited_func_lens: MOST_SUBPROGRAMS as u32,
            jited_ksyms: starts.as_mut_ptr() as u64,
            jited_func_lens: sizes.as_mut_ptr() as u64,
            ..std::mem::zeroed()
        };
        let mut request = Request(program.as_raw_fd(), size_of_val(&info) as u32, &raw mut info);
        let command = bpf_cmd::BPF_OBJ_GET_INFO_BY_FD as u32;
        libc::syscall(libc::SYS_bpf, command, &raw mut request, size_of::<Request>())
    };
    let functions = starts.into_iter().zip(sizes).take_while(|function| function.0 != 0);
    (result == 0).then(|| functions.map(|(at, size)| at..at.saturating_add(size.into())).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_symbol_names_nothing_beyond_its_code() {
        let kallsyms = "0 A hidden\n100 T _stext\n110 t read\n110 T alias\n120 W weak\n130 T _etext\n\
            200 D data\n300 B _end\n500 t bpf_prog_1_f\t[bpf]\n600 t bpf_prog_2_g\t[bpf]\n\
            400 t mount\t[fs]\n410 d table\t[fs]\n420 t last\t[fs]\n700 t unsized\t[bpf]\n";
        let bpf = [0x500..0x520, 0x600..0x610];
        let functions = KernelFunctions::parse(kallsyms, "fs 64 0 - Live 0x400 (E)\n", &bpf);
        for (address, name, offset) in [
            (0x11f, "read", 15),
            (0x120, "weak", 0),
            (0x43f, "last", 31),
            (0x51f, "bpf_prog_1_f", 31),
        ] {
            assert_eq!(functions.at(address), Some((Name::new(name), offset)));
        }
        for address in [0, 0xff, 0x130, 0x200, 0x3ff, 0x410, 0x440, 0x520, 0x700, u64::MAX] {
            assert_eq!(functions.at(address), None, "{address:#x}");
        }
    }
}
