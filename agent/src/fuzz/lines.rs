//! Files of lines: pid files, alias files, perf.ini and perf-PID.map.

use ktrail_formats::{
    aliases::{Aliases, Collected},
    legacy::{
        kmon::{self, Names, kind},
        ti_perf::Settings,
    },
};
use ktrail_live::symbols::JitMap;
use ktrail_trace::{Name, Tid, replay};

use super::{Seeds, choose, chosen};

type Parser = fn(&[u8]);

/// Each with a sample.
const PARSERS: [(Parser, &str); 5] = [
    (pid_file, "# ids\n1 /bin/make;-j\\x34;...; #tid=70000\n2 [kworker\\n/0]\r\n3 a b;\n1\n"),
    (alias_file, "\u{feff}# names\r\n0x4040a0 queue lock # hot\n7:4040A0\tcafé #2\n"),
    (collected_alias, "worker #2"),
    (settings, "csv = off\nreplay.rt_debug = $1f # x\nrt_file = 'STDERR'\nrt_detailed=0x2;\n"),
    (jit_map, "1000 10 first one\r\n0x2000\t0x20  LazyCompile:*f a.js:1\n"),
];

fn pid_file(text: &[u8]) {
    let Ok(names) = Names::read(text) else { return };
    let switch = |id: u8| [0, id, 0, 0, 0, 0, 0, 0, 0, 5, 0, kind::SWITCH, id, 0, id + 1, 0];
    let log = [0, 1, 2].map(switch).concat();
    replay(&mut kmon::Reader::open(log, names.into()).unwrap(), &mut ()).unwrap();
}

fn alias_file(text: &[u8]) {
    _ = Aliases::read(text).map_err(|error| error.to_string());
}

/// An alias file that ktrail wrote is never refused.
fn collected_alias(name: &[u8]) {
    let mut collected = Collected::default();
    collected.add(Tid(1), 2, &Name::new(name));
    Aliases::read(collected.text().as_bytes()).unwrap();
}

fn settings(text: &[u8]) {
    _ = Settings::read(text);
}

fn jit_map(text: &[u8]) {
    let mut map = JitMap::default();
    map.add(text, &mut 0);
    for address in [0, 0x1008, u64::MAX] {
        map.find(address);
    }
}

pub fn seeds() -> Seeds {
    PARSERS.iter().enumerate().map(|(choice, parser)| chosen(choice, parser.1)).collect()
}

pub fn run(input: &[u8]) {
    let ((parse, _), text) = choose(&PARSERS, input);
    parse(text);
}
