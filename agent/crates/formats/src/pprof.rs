//! pprof's profile.proto, compressed with gzip. The numbers are those of its fields.

use std::io::{self, Write};

use flate2::{Compression, write::GzEncoder};
use foldhash::{HashMap, HashSet};
use ktrail_analysis::profile::Profile;
use ktrail_trace::{Location, LocationId, Name, Object, ObjectId, Symbols};

use crate::protobuf::Message;

#[derive(Default)]
struct Tables {
    message: Message,
    strings: HashMap<Name, u64>,
    functions: HashMap<(Name, Name), u64>,
    locations: HashSet<LocationId>,
    mappings: HashSet<ObjectId>,
}

impl Tables {
    fn string(&mut self, name: &Name) -> u64 {
        let next = self.strings.len() as u64;
        *self.strings.entry(name.clone()).or_insert_with(|| {
            self.message.text(6, &name.text());
            next
        })
    }

    fn value_type(&mut self, field: u32, kind: &str, unit: &str) {
        let [kind, unit] = [kind, unit].map(|text| self.string(&Name::new(text)));
        self.message.message(field, |value| _ = value.uint(1, kind).uint(2, unit));
    }

    fn function(&mut self, name: &Name, file: &Name) -> u64 {
        let (next, [text, path]) =
            (self.functions.len() as u64 + 1, [name, file].map(|name| self.string(name)));
        *self.functions.entry((name.clone(), file.clone())).or_insert_with(|| {
            self.message
                .message(5, |function| _ = function.uint(1, next).uint(2, text).uint(4, path));
            next
        })
    }

    /// It says that it has its names, so that pprof looks for no binary.
    fn mapping(&mut self, id: ObjectId, object: &Object) {
        if self.mappings.insert(id) {
            let [path, build_id] = [&object.path, &object.build_id].map(|name| self.string(name));
            self.message.message(3, |mapping| {
                mapping
                    .uint(1, id.0)
                    .uint(2, object.text.start)
                    .uint(3, object.text.end)
                    .uint(5, path)
                    .uint(6, build_id);
                (7..=10).for_each(|field| _ = mapping.uint(field, true));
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
            self.message.message(4, |message| {
                message.uint(1, id.0).uint(2, location.object.0).uint(3, location.address);
                lines.iter().for_each(|&(function, line)| {
                    _ = message.message(4, |entry| _ = entry.uint(1, function).uint(2, line))
                });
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
    let [_, thread, comment] = ["", "thread", comment].map(|text| tables.string(&Name::new(text)));
    tables.value_type(1, "samples", "count");
    tables.value_type(1, kind, "nanoseconds");
    tables.value_type(11, kind, "nanoseconds");
    tables.message.uint(9, start_ns).uint(10, ns).uint(12, profile.period_ns).uint(13, comment);
    if let Some((&id, object)) = main.and_then(|id| symbols.objects.get_key_value(&id)) {
        tables.mapping(id, object);
    }
    for entry in profile.entries() {
        symbols
            .places(entry.stack)
            .for_each(|(id, location, object)| tables.location(id, location, object));
        let comm = tables.string(&entry.comm);
        tables.message.message(2, |sample| {
            symbols.places(entry.stack).for_each(|(id, ..)| _ = sample.uint(1, id.0));
            sample
                .uint(2, entry.samples)
                .uint(2, entry.weight.ns())
                .message(3, |label| _ = label.uint(1, thread).uint(2, comm));
        });
    }
    let mut output = GzEncoder::new(output, Compression::fast());
    output.write_all(&tables.message.0)?;
    output.finish().map(drop)
}
