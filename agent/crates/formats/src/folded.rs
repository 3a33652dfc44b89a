//! Folded stacks, and the flame graph that inferno draws from them.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use inferno::flamegraph::{self, Options, color};
use ktrail_analysis::{flame::Flame, profile::Profile};
use ktrail_trace::Symbols;

/// `thread;outer;inner count`. A kernel frame ends with `_[k]`, as flame graph tools expect.
fn lines(profile: &Profile, symbols: &Symbols) -> Vec<String> {
    let mut counts = BTreeMap::<_, u64>::new();
    for entry in profile.entries().into_iter().filter(|entry| entry.samples > 0) {
        let name = |level: ktrail_trace::Level| {
            level.frame.function.text_without(';').into_owned()
                + if level.object.is_kernel() { "_[k]" } else { "" }
        };
        let mut frames: Vec<_> = symbols.levels(entry.stack).map(name).collect();
        let missing = if frames.is_empty() { "[no stack]" } else { "[cut]" };
        frames.extend(symbols.is_cut(entry.stack).then(|| missing.into()));
        // A line that starts with a space or `#` would be taken for a comment or trimmed.
        let thread = entry.comm.printable_without(&[';', '#', '\\']);
        frames.push(if thread.trim().is_empty() {
            "[thread]".into()
        } else {
            thread.trim().into()
        });
        frames.reverse();
        *counts.entry(frames.join(";")).or_default() += entry.samples;
    }
    counts.into_iter().map(|(stack, count)| format!("{stack} {count}")).collect()
}

pub fn write(mut output: impl Write, profile: &Profile, symbols: &Symbols) -> io::Result<()> {
    lines(profile, symbols).iter().try_for_each(|line| writeln!(output, "{line}"))
}

pub fn write_flame_graph(
    output: impl Write,
    profile: &Profile,
    symbols: &Symbols,
    title: String,
    subtitle: String,
) -> io::Result<()> {
    let mut options = Options::default();
    options.colors =
        if profile.wall { color::Palette::Basic(color::BasicPalette::Io) } else { options.colors };
    draw(output, lines(profile, symbols), options, title, subtitle)
}

/// `outer;inner before after`, in nanoseconds, as flame graph tools take a difference.
fn differential_lines(flame: &Flame) -> Vec<String> {
    let lines = flame.stacks().into_iter().map(|(names, [before, after])| {
        let names = Vec::from_iter(names.into_iter().map(|name| name.text_without(';')));
        format!("{} {before} {after}", names.join(";"))
    });
    lines.collect()
}

pub fn write_differential(mut output: impl Write, flame: &Flame) -> io::Result<()> {
    differential_lines(flame).iter().try_for_each(|line| writeln!(output, "{line}"))
}

/// A frame's width is its time after. It is red if its own time grew, and blue if that shrank.
pub fn write_differential_flame_graph(
    output: impl Write,
    flame: &Flame,
    title: String,
    subtitle: String,
) -> io::Result<()> {
    let mut options = Options::default();
    options.count_name = "ns".into();
    let lines = if flame.total()[1] > 0 { differential_lines(flame) } else { Vec::new() };
    draw(output, lines, options, title, subtitle)
}

fn draw(
    output: impl Write,
    lines: Vec<String>,
    mut options: Options,
    title: String,
    subtitle: String,
) -> io::Result<()> {
    (options.title, options.subtitle, options.deterministic) = (title, Some(subtitle), true);
    // With the root at the bottom, one deep stack would make the page open on nothing else.
    (options.direction, options.min_width) = (flamegraph::Direction::Inverted, 0.05);
    options.text_truncate_direction = flamegraph::TextTruncateDirection::Right;
    // XML has no way to write these two.
    let mut lines: Vec<_> =
        lines.iter().map(|line| line.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")).collect();
    if lines.is_empty() {
        lines.push("[no samples] 1".into());
    }
    flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), output)
}
