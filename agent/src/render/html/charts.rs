//! Bars, charts of latency, timelines and flame graphs.

use std::{collections::BTreeSet, fmt::Write, ops::Range};

use ktrail_analysis::{
    flame::{Flame, Frame},
    histogram::Histogram,
    why::{FindingKind, Latency, Timeline, TimelineStep},
};
use maud::{Markup, html};

use super::{Room, family};
use crate::render::units::{count, counted, duration, percent};

/// A timeline has a lane for this many threads, and one for all the rest.
const MAX_LANES: usize = 8;
/// Its key lists this many kinds of step.
const MAX_KEYS: usize = 8;
const REQUESTS_A_STEP: usize = 2;
/// A distribution has round edges: the first of these in each power of ten that gives at most `MAX_BINS`.
const EDGES: [&[u64]; 4] =
    [&[10, 12, 15, 20, 25, 30, 40, 50, 60, 80], &[10, 20, 50], &[10, 30], &[10]];
const MAX_BINS: usize = 14;
const LINES: [(&str, u64); 3] = [("median", 50), ("p99", 99), ("slowest", 100)];

fn percent_of(part: u64, whole: u64) -> f64 {
    (part as f64 * 100.0 / whole.max(1) as f64).min(100.0)
}

pub fn bar(kind: Option<FindingKind>, part: u64, whole: u64) -> Markup {
    styled_bar(family(kind), part, whole)
}

pub fn styled_bar(style: &str, part: u64, whole: u64) -> Markup {
    let width = format!("width:{:.1}%", percent_of(part, whole));
    html! { span.bar aria-hidden="true" { @if part > 0 { span.fill.(style) style=(width) {} } } }
}

/// The powers of ten between which all these requests lie.
pub fn decades<'a>(all: impl IntoIterator<Item = &'a Latency>) -> [u32; 2] {
    let slices = all.into_iter().flat_map(|it| &it.course.slices).filter(|it| it.len > 0);
    let bounds =
        slices.map(|it| [it.percentile(50).unwrap_or(0), it.max].map(|ns| ns.max(1).ilog10()));
    let [low, high] = bounds.reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])]).unwrap_or_default();
    [low, high + 1]
}

/// The median, p99 and maximum of each slice of time, on a logarithmic scale.
pub fn over_time(
    title: &str,
    Latency { course, times }: &Latency,
    [low, high]: [u32; 2],
) -> Markup {
    let y = |ns: f64| 100.0 * (f64::from(high) - ns.max(1.0).log10()) / f64::from(high - low);
    // Where requests are few, wider steps keep the lines in one piece.
    let joined =
        (course.slices.len() * REQUESTS_A_STEP).div_ceil(times.len.max(1) as usize).clamp(1, 8);
    let slices = Vec::from_iter(course.slices.chunks(joined).map(Histogram::merged));
    let width_ns = course.width_ns().saturating_mul(joined as u64);
    let path = |percent| {
        let (mut path, mut is_joined) = (String::new(), false);
        for (at, slice) in slices.iter().enumerate() {
            let level = slice.percentile(percent).filter(|_| slice.len > 0).map(|ns| y(ns as f64));
            if let Some(y) = level {
                _ = write!(path, "{}{at} {y:.1}h1", if is_joined { 'L' } else { 'M' });
            }
            is_joined = level.is_some();
        }
        path
    };
    let [p50, p99, max] =
        LINES.map(|(_, percent)| duration(times.percentile(percent).unwrap_or(0)));
    let summary = format!("{title}: the median is {p50}, p99 is {p99} and the slowest is {max}");
    let span = width_ns.saturating_mul(slices.len() as u64);
    html! {
        figure {
            figcaption { h3 { (title) } }
            ul.legend { @for (name, _) in LINES { li { svg viewBox="0 0 24 4" aria-hidden="true" { path.(name) d="M0 2h24" {} } (name) } } }
            div.plot {
                @for power in low..=high {
                    span.level style=(format!("top:{:.1}%", y(10f64.powi(power as i32)))) {
                        span { (round_duration(power)) }
                    }
                }
                svg viewBox=(format!("0 0 {} 100", slices.len())) preserveAspectRatio="none" role="img" aria-label=(summary) {
                    @for (name, percent) in LINES.iter().rev() { path.(name) d=(path(*percent)) {} }
                }
            }
            (axis(span))
            p.note { "Each step holds the requests that arrived in " (duration(width_ns)) "." }
        }
    }
}

/// Ten to that power of nanoseconds, with no decimals.
fn round_duration(power: u32) -> String {
    let unit = (power / 3).min(3);
    format!("{} {}", 10u64.pow(power - 3 * unit), ["ns", "us", "ms", "s"][unit as usize])
}

fn axis(ns: u64) -> Markup {
    html! { div.axis aria-hidden="true" { span { "0" } span { (duration(ns / 2)) } span { (duration(ns)) } } }
}

/// How many requests took each length of time, with a column for each of `runs`.
pub fn distribution(runs: &[(&str, &Histogram)]) -> Markup {
    let has_any = |bin: &Range<u64>| runs.iter().any(|run| run.1.count_in(bin.clone()) > 0);
    let bins = |steps: &[u64]| {
        let edges = (0..18).flat_map(|power| steps.iter().map(move |step| step * 10u64.pow(power)));
        let edges = Vec::from_iter([0].into_iter().chain(edges).chain([u64::MAX]));
        let mut bins =
            Vec::from_iter(edges.windows(2).map(|it| it[0]..it[1]).skip_while(|it| !has_any(it)));
        bins.truncate(bins.iter().rposition(has_any).map_or(0, |last| last + 1));
        bins
    };
    let bins = EDGES
        .map(bins)
        .into_iter()
        .reduce(|fine, coarse| if fine.len() <= MAX_BINS { fine } else { coarse });
    let bins = bins.unwrap_or_default();
    let tallest =
        |times: &Histogram| bins.iter().map(|bin| times.count_in(bin.clone())).max().unwrap_or(0);
    html! {
        figure {
            figcaption { h3 { "Distribution" } }
            table.bars {
                thead { tr {
                    th scope="col" { "At least" }
                    @for (name, _) in runs { th.left scope="col" colspan="2" { (name) } }
                } }
                tbody { @for bin in &bins { tr {
                    th scope="row" { (duration(bin.start)) }
                    @for (_, times) in runs {
                        @let requests = times.count_in(bin.clone());
                        td { (count(requests)) }
                        td.wide { (styled_bar("plain", requests, tallest(times))) }
                    }
                } } }
            }
        }
    }
}

/// A lane for each thread. Each step has the number of its line in the key.
pub fn timeline(
    room: Room,
    title: &str,
    Timeline { from, to, steps, causes, .. }: &Timeline,
) -> Markup {
    let (length, ns) = (to.since(*from), |step: &TimelineStep| step.to.since(step.from));
    let keys =
        &causes[..causes.iter().take(MAX_KEYS).take_while(|it| it.ns >= length / 200).count()];
    // Many short processes share a lane by their name.
    let by_name =
        BTreeSet::from_iter(steps.iter().map(|step| step.thread.label.tid)).len() > MAX_LANES;
    let name = |step: &TimelineStep| match by_name {
        true => step.thread.label.comm.to_string(),
        false => step.thread.to_string(),
    };
    let mut lanes = Vec::new();
    for step in steps {
        if lanes.len() < MAX_LANES && !lanes.contains(&name(step)) {
            lanes.push(name(step));
        }
    }
    let lane = |step: &TimelineStep| lanes.iter().position(|it| *it == name(step));
    let has_others = steps.iter().any(|step| lane(step).is_none());
    let rows = lanes.iter().enumerate().map(|(at, name)| (Some(at), name.as_str()));
    html! {
        figure.timeline {
            figcaption { h3 { (title) ": " (duration(length)) } }
            @for (at, name) in rows.chain(has_others.then_some((None, "others"))) {
                div.lane {
                    span.who title=(name) { (name) }
                    div.track aria-hidden="true" { @for step in steps.iter().filter(|step| lane(step) == at) {
                        @let width = percent_of(ns(step), length);
                        @let cause = &causes[step.cause];
                        span.step.(family(cause.kind))
                            style=(format!("left:{:.2}%;width:{width:.2}%", percent_of(step.from.since(*from), length)))
                            title=(room.text(format!("{}, {}: {}", step.thread, duration(ns(step)), cause.text)))
                        { @if step.cause < keys.len() && width >= 5.0 { b { (step.cause + 1) } } }
                    } }
                }
            }
            (axis(length))
            ol.key { @for (at, cause) in keys.iter().enumerate() { li {
                span.swatch.(family(cause.kind)) { b { (at + 1) } }
                span.figure { (duration(cause.ns)) }
                span { (room.text(&cause.text)) }
            } } }
            @if causes.len() > keys.len() {
                p.note { "Left out: " (counted((causes.len() - keys.len()) as u64, "smaller cause")) "." }
            }
        }
    }
}

/// One way to draw a flame: `weight` is `first`, `second` or `difference`.
pub struct FlameView {
    pub title: &'static str,
    pub weight: &'static str,
    pub note: &'static str,
}

/// The script draws these, from lines of depth, weights and name.
pub fn flames(room: Room, flame: &Flame, views: &[FlameView]) -> Markup {
    let (frames, mut lines) = (flame.frames(room.frames), String::new());
    for Frame { depth, name, weights: [first, second] } in &frames {
        let name = Room { characters: room.characters / 4, ..room }.text(name);
        _ = writeln!(lines, "{depth}\t{first}\t{second}\t{name}");
    }
    let [first, second] = flame.total();
    html! {
        div.flames data-first=(first) data-second=(second) {
            pre hidden { (lines) }
            noscript { p { "Flame graphs need JavaScript." } }
            div.tools hidden {
                label { "Search " input type="search" placeholder="function or thread"; }
                button.reset type="button" { "Reset zoom" }
            }
            @for FlameView { title, weight, note } in views {
                figure.flame id={ "flame-" (weight) } tabindex="-1" data-weight=(weight) {
                    figcaption { h3 { (title) } p.note { (note) } }
                    div.graph role="group" aria-label={ "Flame graph: " (title) } {}
                    p.status aria-live="polite" {}
                }
            }
            p.note {
                "Callers are above what they call. Click a frame, or press Enter, to zoom; arrow keys move, and Escape resets."
                @if frames.len() < flame.size() {
                    " The narrowest " (percent((flame.size() - frames.len()) as u64, flame.size() as u64))
                    " of " (counted(flame.size() as u64, "frame")) " are left out."
                }
            }
        }
    }
}
