//! The report of two traces.

use ktrail_analysis::{
    diff::{Change, Diff, Requests, SIDES, Verdict},
    why::{FindingKind, TimelineOf},
};
use maud::{Markup, html};

use super::{
    Opening, Room, Section,
    charts::{self, FlameView, bar},
    fitted, origin, page, tables, target,
};
use crate::render::{
    diff::{extent, unit},
    grid::{Cell, cut},
    integrity,
    units::{difference, duration},
};

const FLAME_VIEW: FlameView = FlameView {
    title: "Before and after",
    weight: "difference",
    note: "A frame's width is its time in both runs together. One that grew is striped, one that shrank is dotted, and each has its change.",
};
/// This many changes are drawn as bars. The table has all.
const MAX_BARS: usize = 8;

pub fn of_diff(diff: &Diff) -> String {
    let (verdict, tone) = match diff.verdict {
        Verdict::Slower => ("It became slower", "bad"),
        Verdict::Faster => ("It became faster", "good"),
        Verdict::Same => ("Within the noise", "plain"),
    };
    let runs = || SIDES.into_iter().zip(diff.runs());
    let [before, after] = diff.runs().map(|run| cut(&target(&run.meta, run.program.as_ref()), 70));
    let title = if before == after {
        format!("{after}, before and after")
    } else {
        format!("{before}, then {after}")
    };
    fitted(|room| {
        let trust = html! {
            p { "Two runs of the same work may differ by " (duration(diff.noise_ns)) "." }
            @for (side, run) in runs() {
                p.warning[run.flaw().is_some()] {
                    b { (side) } ": " (room.text(extent(run))) ". " (integrity::text(&run.integrity))
                    br; span.note { (origin(&run.meta)) }
                }
            }
        };
        let (title, links) = (title.clone(), change_links(diff));
        let opening = Opening { title, verdict, tone, answer: &diff.answer, links, trust };
        let time = Section::new("time", "Changes", changes(room, diff));
        let mut sections =
            vec![Section { title: format!("Changes in {}", unit(diff.work)), ..time }];
        if let (Some(before), Some(after)) = (&diff.before.requests, &diff.after.requests) {
            sections.push(Section::new("requests", "Requests", requests([before, after])));
        }
        if diff.runs().iter().any(|run| !run.timelines.is_empty()) {
            sections.push(Section::new("path", "Critical path", paths(room, diff)));
        }
        let flame = charts::flames(room, &diff.flame, &[FLAME_VIEW]);
        sections.push(Section::new("stacks", "Differential flame graph", flame));
        sections.push(Section::new("causes", "All causes", all_changes(room, diff)));
        page(room, opening, &sections)
    })
}

fn size(change: &Change) -> u64 {
    change.before_ns.abs_diff(change.after_ns)
}

/// Those that are a hundredth of the largest, or more.
fn notable(diff: &Diff) -> impl Iterator<Item = (usize, &Change)> {
    let least = diff.changes.first().map_or(0, size) / 100;
    (1..).zip(&diff.changes).take(MAX_BARS).take_while(move |(_, change)| size(change) >= least)
}

fn change_links(diff: &Diff) -> Markup {
    let largest = diff.changes.first().map_or(0, size);
    html! { @if diff.verdict != Verdict::Same {
        ul.findings aria-label="Changes" { @for (number, it) in notable(diff).take(3) { li {
            a href={ "#change-" (number) } {
                span.figure { (difference(it.before_ns, it.after_ns)) }
                (bar(it.kind, size(it), largest))
                span.label { (FindingKind::words_of(it.kind)) }
                span.go { "evidence" }
            }
        } } }
    } }
}

fn changes(room: Room, diff: &Diff) -> Markup {
    let longest = diff.changes.iter().map(|it| it.before_ns.max(it.after_ns)).max().unwrap_or(0);
    html! { @for (number, it) in notable(diff) {
        article.cause id={ "change-" (number) } tabindex="-1" {
            p { b { (difference(it.before_ns, it.after_ns)) } " " (room.text(&it.text)) }
            @for (side, ns) in ["before", "after"].into_iter().zip([it.before_ns, it.after_ns]) {
                div.row.side { span { (side) } span.figure { (duration(ns)) } (bar(it.kind, ns, longest)) }
            }
            ul.leads { li { a href="#stacks" data-find=(FindingKind::words_of(it.kind)) { "its stacks" } } }
        }
    } }
}

fn requests(runs: [&Requests; 2]) -> Markup {
    let decades = charts::decades(runs.map(|run| &run.latency));
    let times = [0, 1].map(|at| (SIDES[at], &runs[at].latency.times));
    html! {
        div.pair { @for (side, run) in SIDES.iter().zip(runs) { (charts::over_time(side, &run.latency, decades)) } }
        (charts::distribution(&times))
    }
}

fn paths(room: Room, diff: &Diff) -> Markup {
    let rows = [
        (TimelineOf::Work, ""),
        (TimelineOf::SlowestRequest, ", a slow request"),
        (TimelineOf::TypicalRequest, ", a typical request"),
    ];
    html! {
        p.note { "Who was holding the work up at each moment. Each timeline has its own scale." }
        @for (of, what) in rows { div.pair { @for (side, run) in SIDES.iter().zip(diff.runs()) {
            @for it in run.timelines.iter().filter(|it| it.of == of) { (charts::timeline(room, &format!("{side}{what}"), it)) }
        } } }
    }
}

fn all_changes(room: Room, diff: &Diff) -> Markup {
    let rows = diff.changes.iter().map(|it| {
        let [before, after] = [it.before_ns, it.after_ns];
        let [more, less] = [after.saturating_sub(before), before.saturating_sub(after)];
        let [before, after, more, less] =
            [before, after, more, less].map(|ns| Cell::unless_zero(ns, Cell::Ns));
        [Cell::Words(it.text.clone()), before, after, more, less]
    });
    tables::table(room, "cause", ["<Cause", "Before", "After", "More", "Less"], rows)
}
