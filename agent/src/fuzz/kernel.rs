//! What the kernel gives: BTF, `maps` files, kallsyms and perf records.

use ktrail_live::{
    capture::{Btf, Layout, Mapping, decode_perf_records},
    symbols::KernelFunctions,
};

use super::{Seeds, choose, chosen};

const MMAP2: u32 = 10;

fn btf(bytes: &[u8]) {
    if let Some(btf) = Btf::parse(bytes) {
        _ = (btf.bit_offset("s.a"), btf.bit_offset("s.a.a"), btf.per_cpu("a"), Layout::read(&btf));
    }
}

fn maps(text: &[u8]) {
    Mapping::parse(text).for_each(drop);
}

/// The one text serves as both kallsyms and the list of modules.
fn kallsyms(text: &[u8]) {
    let text = String::from_utf8_lossy(text);
    let functions = KernelFunctions::parse(&text, &text, &[0x500..0x520, 0x600..0x610]);
    _ = [0, 0x110, 0x510, u64::MAX].map(|address| functions.at(address));
}

fn perf_records(records: &[u8]) {
    decode_perf_records(records, |_, _| {});
}

/// A struct with an anonymous union, a typedef of the struct, and a per-CPU variable.
fn sample_btf() -> Vec<u8> {
    let strings = b"\0s\0a\0.data..percpu\0";
    let types: [&[u32]; 5] = [
        &[1, 4 << 24 | 2, 32, 0, 2, 64, 3, 3, 128],
        &[0, 5 << 24 | 1, 8, 3, 3, 8],
        &[1, 8 << 24, 1],
        &[3, 14 << 24, 1, 0],
        &[5, 15 << 24 | 1, 8, 4, 16, 8],
    ];
    let types = types.concat();
    let len = size_of_val(&types[..]) as u32;
    let header = [0x0001_eb9f, 24, 0, len, len, strings.len() as u32];
    [bytemuck::cast_slice(&[&header, &types[..]].concat()), &strings[..]].concat()
}

pub fn seeds() -> Seeds {
    let line = "55d0c8a00000-55d0c8a21000 r-xp 00002000 fe:01 1234    /usr/bin/a b (deleted)\n";
    let record = |kind| [[kind, 88 << 16 | 1 << 13].as_slice(), &[7; 20]].concat();
    let records = (1..=MMAP2).map(|kind| chosen(2, bytemuck::cast_slice(&record(kind))));
    let symbols =
        "100 T _stext\n130 T _etext\n400 t f\t[fs]\n500 t g\t[bpf]\nfs 64 0 - Live 0x400\n";
    [chosen(0, sample_btf()), chosen(1, line), chosen(3, symbols)]
        .into_iter()
        .chain(records)
        .collect()
}

pub fn run(input: &[u8]) {
    let (parse, bytes) = choose(&[btf, maps, perf_records, kallsyms], input);
    parse(bytes);
}
