//! Plain and extended kmon logs, through kmonparse and every command that reads a trace.

use super::{
    Seeds, choose,
    commands::{self, READERS, exported},
    with_each,
};

const KMONPARSE: [&str; 2] = ["legacy kmonparse -i in", "legacy kmonparse -i in -s 7 --extended"];

fn readers() -> Vec<&'static str> {
    [&KMONPARSE, READERS].concat()
}

pub fn seeds() -> Seeds {
    let plain = exported("export in -o out/file --format kmon");
    let extended = exported("export in -o out/file --format kmon --kmon-extended");
    with_each(&readers(), &[&plain, &extended[..2]].concat())
}

pub fn run(input: &[u8]) {
    let (command, log) = choose(&readers(), input);
    commands::run(command, log);
}
