//! Go's table of functions. The input is the start of the table's section in a small ELF file.

use std::{fs, process::Command, sync::LazyLock};

use super::Seeds;

const ROOM: usize = 1024;
const TEXT: u64 = 0x1000;
const FILLER: u8 = 0xa5;

/// Its `moduledata` points to the table, and has the tree of inlined calls in it too.
static FILE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let source = format!(
        ".text; .fill 64
        .section .gopclntab, \"a\"; .balign 8; table: .fill {ROOM}, 1, {FILLER}
        .section .noptrdata, \"aw\"; .balign 8; .quad table, table + 72
        .fill 20, 8; .quad {TEXT}; .fill 15, 8; .quad table, 0, table\n"
    );
    fs::write("table.s", source).unwrap();
    let flags = format!("-static -nostdlib -Wl,-N,-e,0,-Ttext={TEXT:x} table.s -o table");
    assert!(Command::new("cc").args(flags.split(' ')).status().unwrap().success());
    fs::read("table").unwrap()
});

/// One function with another inlined in it, as Go 1.18 and 1.20 lay them out.
pub fn seeds() -> Seeds {
    let words = |words: &[u32]| Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    let table = |magic: u8, start_line: &[u32], call: &[u32]| {
        let header = [1, 1, TEXT, 72, 88, 92, 100, 132].map(u64::to_le_bytes).concat();
        // From 100 on: a constant for offset 1, and for offset 4 an index that is 0 from byte 8 on.
        let values = b"\0\x22\x40\0\x08\x02\x38\0\x02\x40\0\0";
        let (mut call, data) = (words(call), [0, 0, 3, 0, 0, 0, 112]);
        call.resize(20, 0);
        [
            &[magic, 0xff, 0xff, 0xff, 0, 0, 1, 8][..],
            &header,
            b"main.f\0main.g\0\0\0\0\0\0\0a.go\0\0\0\0",
            values,
            &call,
            &words(&[0, 8, 0, 0, 0, 0, 1, 8, 1, 3, 0]),
            &words(start_line),
            &[0, 0, 0, 4],
            &words(&data),
        ]
        .concat()
    };
    vec![table(0xf0, &[], &[0, 0, 0, 7, 0]), table(0xf1, &[1], &[0, 7, 0, 1])]
}

pub fn run(input: &[u8]) {
    let (mut file, input) = (FILE.clone(), &input[..input.len().min(ROOM)]);
    let start = file.windows(ROOM).position(|it| it.iter().all(|byte| *byte == FILLER)).unwrap();
    file[start..][..input.len()].copy_from_slice(input);
    fs::write("file", file).unwrap();
    super::elf::describe(&fs::File::open("file").unwrap(), (TEXT - 4..TEXT + 80).step_by(4));
}
