//! pprof's profile.proto, compressed with gzip.

use std::io::{self, Write};

use flate2::{Compression, write::GzEncoder};
use foldhash::{HashMap, HashSet};
use ktrail_analysis::profile::Profile;
use ktrail_trace::{Location, LocationId, Name, Object, ObjectId, Symbols};

/// The parts of profile.proto that ktrail writes. A text is an index into `string_table`.
mod proto {
    crate::protobuf::messages! {
        message Profile {
            ValueType sample_type = 1;
            Sample sample = 2;
            Mapping mapping = 3;
            Location location = 4;
            Function function = 5;
            string string_table = 6;
            uint time_nanos = 9;
            uint duration_nanos = 10;
            ValueType period_type = 11;
            uint period = 12;
            uint comment = 13;
        }

        message ValueType {
            uint r#type = 1;
            uint unit = 2;
        }

        message Sample {
            uint location_id = 1;
            uint value = 2;
            Label label = 3;
        }

        message Label {
            uint key = 1;
            uint str = 2;
        }

        message Mapping {
            uint id = 1;
            uint memory_start = 2;
            uint memory_limit = 3;
            uint file_offset = 4;
            uint filename = 5;
            uint build_id = 6;
            uint has_functions = 7;
            uint has_filenames = 8;
            uint has_line_numbers = 9;
            uint has_inline_frames = 10;
        }

        message Location {
            uint id = 1;
            uint mapping_id = 2;
            uint address = 3;
            Line line = 4;
        }

        message Line {
            uint function_id = 1;
            uint line = 2;
        }

        message Function {
            uint id = 1;
            uint name = 2;
            uint filename = 4;
        }
    }
}

#[derive(Default)]
struct Tables {
    message: proto::Profile,
    strings: HashMap<Name, u64>,
    functions: HashMap<(Name, Name), u64>,
    locations: HashSet<LocationId>,
    mappings: HashSet<ObjectId>,
}

impl Tables {
    fn string(&mut self, name: &Name) -> u64 {
        let next = self.strings.len() as u64;
        *self.strings.entry(name.clone()).or_insert_with(|| {
            self.message.string_table(&name.text());
            next
        })
    }

    fn strings<const N: usize>(&mut self, texts: [&str; N]) -> [u64; N] {
        texts.map(|text| self.string(&Name::new(text)))
    }

    fn function(&mut self, name: &Name, file: &Name) -> u64 {
        let (next, [text, path]) =
            (self.functions.len() as u64 + 1, [name, file].map(|name| self.string(name)));
        *self.functions.entry((name.clone(), file.clone())).or_insert_with(|| {
            self.message.function(|function| function.id(next).name(text).filename(path));
            next
        })
    }

    /// A mapping says that it has its names, so that pprof looks for no binary.
    fn mapping(&mut self, id: ObjectId, object: &Object) {
        if self.mappings.insert(id) {
            let [path, build_id] = [&object.path, &object.build_id].map(|name| self.string(name));
            self.message.mapping(|mapping| {
                mapping
                    .id(id.0)
                    .memory_start(object.text.start)
                    .memory_limit(object.text.end)
                    .filename(path)
                    .build_id(build_id)
                    .has_functions(true)
                    .has_filenames(true)
                    .has_line_numbers(true)
                    .has_inline_frames(true);
                match object.text_offset {
                    Some(offset) => mapping.file_offset(offset),
                    None => mapping,
                }
            });
        }
    }

    fn location(&mut self, id: LocationId, location: &Location, object: &Object) {
        if self.locations.insert(id) {
            self.mapping(location.object, object);
            let lines: Vec<_> = location
                .levels(object)
                .map(|level| {
                    (self.function(&level.frame.function, &level.frame.file), level.frame.line)
                })
                .collect();
            self.message.location(|message| {
                message.id(id.0).mapping_id(location.object.0).address(location.address);
                for (function, line) in lines {
                    message.line(|entry| entry.function_id(function).line(line));
                }
                message
            });
        }
    }
}

/// `main` is the executable, which pprof expects first.
pub fn write(
    output: impl Write,
    profile: &Profile,
    symbols: &Symbols,
    main: Option<ObjectId>,
    (start_ns, ns): (u64, u64),
    comment: &str,
) -> io::Result<()> {
    let mut tables = Tables::default();
    let kind = if profile.wall { "wall" } else { "cpu" };
    let [_, thread, comment] = tables.strings(["", "thread", comment]);
    let [samples, count] = tables.strings(["samples", "count"]);
    tables.message.sample_type(|value| value.r#type(samples).unit(count));
    let [kind, nanoseconds] = tables.strings([kind, "nanoseconds"]);
    tables
        .message
        .sample_type(|value| value.r#type(kind).unit(nanoseconds))
        .period_type(|value| value.r#type(kind).unit(nanoseconds))
        .time_nanos(start_ns)
        .duration_nanos(ns)
        .period(profile.period_ns)
        .comment(comment);
    if let Some((&id, object)) = main.and_then(|id| symbols.objects.get_key_value(&id)) {
        tables.mapping(id, object);
    }
    for entry in profile.entries() {
        symbols
            .places(entry.stack)
            .for_each(|(id, location, object)| tables.location(id, location, object));
        let comm = tables.string(&entry.comm);
        tables.message.sample(|sample| {
            for (id, ..) in symbols.places(entry.stack) {
                sample.location_id(id.0);
            }
            sample
                .value(entry.samples)
                .value(entry.weight.ns())
                .label(|label| label.key(thread).str(comm))
        });
    }
    let mut output = GzEncoder::new(output, Compression::fast());
    output.write_all(&tables.message.bytes)?;
    output.finish().map(drop)
}
