//! The kernel's functions. kallsyms has no sizes, so a symbol counts only within known code.

use std::{fs, ops::Range};

use ktrail_trace::{Name, hex};

use crate::capture::bpf_functions;

pub struct KernelFunctions {
    /// In order of address.
    functions: Vec<Function>,
    /// All names, end to end. An allocation for each of 100,000 would double the memory.
    names: String,
}

struct Function {
    code: Range<u64>,
    name: Range<u32>,
}

impl KernelFunctions {
    pub fn read() -> Self {
        let text = |path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
        Self::parse(&text("/proc/kallsyms"), &text("/proc/modules"), &bpf_functions())
    }

    pub fn parse(kallsyms: &str, modules: &str, bpf: &[Range<u64>]) -> Self {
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
        let mut names = String::new();
        let functions =
            symbols.iter().zip(ends).filter_map(|(&(start, is_code, name, owner), end)| {
                let code = match owner {
                    None => &core,
                    Some("[bpf]") => bpf.iter().find(|function| function.start == start)?,
                    Some(module) => modules.get(module)?,
                };
                (is_code && code.contains(&start)).then(|| {
                    let from = names.len() as u32;
                    names.push_str(name);
                    Function { code: start..end.min(code.end), name: from..names.len() as u32 }
                })
            });
        Self { functions: functions.collect(), names }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.functions[..]) + self.names.len()
    }

    /// With the offset in it.
    pub fn at(&self, address: u64) -> Option<(Name, u64)> {
        let index = self.functions.partition_point(|known| known.code.end <= address);
        let Function { code, name } = self.functions.get(index)?;
        let name = self.names.get(name.start as usize..name.end as usize)?;
        Some((Name::new(name), address.checked_sub(code.start)?))
    }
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
