//! The HTML report: one file, which loads nothing and shows the same results as the text.
//!
//! All of it but the flame graphs is drawn here, so it reads where scripts are off. `report.js` adds
//! sorting, search and the flame graphs. maud escapes every name.

mod charts;
mod diff;
mod tables;
mod trace;

pub use diff::of_diff;
use ktrail_analysis::why::FindingKind;
use ktrail_trace::{Meta, Name, Scope};
use maud::{DOCTYPE, Markup, PreEscaped, html};
pub use trace::of_trace;

use super::{clock, grid::cut, overview};

const MAX_BYTES: usize = 2_000_000;
/// Even a name that slipped through as markup could then fetch nothing.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; \
    img-src data:; base-uri 'none'; form-action 'none'";

/// How much a page may show.
#[derive(Clone, Copy)]
struct Room {
    /// Of each table.
    rows: usize,
    frames: usize,
    /// Of a name or a sentence.
    characters: usize,
}

impl Room {
    fn text(self, text: impl ToString) -> String {
        let text = text.to_string();
        // Marks that combine take no width, so a cut by width alone bounds nothing.
        cut(&String::from_iter(text.chars().take(4 * self.characters)), self.characters)
    }
}

/// Draws a page with less and less room, until it is small enough.
fn fitted(page: impl Fn(Room) -> Markup) -> String {
    let mut room = Room { rows: 200, frames: 6000, characters: 1000 };
    loop {
        let text = page(room).into_string();
        if text.len() <= MAX_BYTES || room.characters == 0 {
            return text;
        }
        room =
            Room { rows: room.rows / 2, frames: room.frames / 2, characters: room.characters / 2 };
    }
}

struct Section {
    id: &'static str,
    /// For the list of links.
    label: &'static str,
    title: String,
    body: Markup,
}

impl Section {
    fn new(id: &'static str, label: &'static str, body: Markup) -> Self {
        Self { id, label, title: label.into(), body }
    }
}

/// What a page begins with.
struct Opening<'a> {
    title: String,
    verdict: &'static str,
    /// The style of the verdict: `bad`, `good` or `plain`.
    tone: &'static str,
    answer: &'a [String],
    /// What leads from the answer to its evidence.
    links: Markup,
    trust: Markup,
}

fn page(room: Room, opening: Opening, sections: &[Section]) -> Markup {
    let Opening { title, verdict, tone, answer, links, trust } = opening;
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                link rel="icon" href="data:,";
                title { "ktrail: " (cut(&title, 100)) }
                style { (PreEscaped(include_str!("report.css"))) }
            }
            body {
                header {
                    p.brand { "ktrail" }
                    h1 { (cut(&title, 160)) }
                }
                main {
                    div.opening {
                        section #answer.card.(tone) aria-labelledby="verdict" {
                            h2 #verdict { (verdict) }
                            @for sentence in answer { p { (with_code(&room.text(sentence))) } }
                            (links)
                        }
                        section #trust.card { h2 { "How far to trust it" } (trust) }
                    }
                    nav aria-label="Sections" {
                        @for it in sections { a href={ "#" (it.id) } { (it.label) } }
                    }
                    @for it in sections {
                        section id=(it.id) tabindex="-1" { h2 { (it.title) } (it.body) }
                    }
                }
                footer {
                    "This is a summary, by ktrail " (env!("CARGO_PKG_VERSION")) ". For every event, run "
                    code { "ktrail export FILE -o trace.pftrace" } " and open that in Perfetto."
                }
                script { (PreEscaped(include_str!("report.js"))) }
            }
        }
    }
}

/// Advice has commands between backquotes.
fn with_code(sentence: &str) -> Markup {
    let is_advice = ["Try ", "If "].iter().any(|start| sentence.starts_with(start));
    let parts = sentence.split(|it| is_advice && it == '`').enumerate();
    html! { @for (at, part) in parts { @if at % 2 == 1 { code { (part) } } @else { (part) } } }
}

/// What was traced. A command line has the name of its program, and a list of ids has not.
fn target(meta: &Meta, program: Option<&Name>) -> String {
    match (overview::target(meta), program) {
        (ids, Some(program)) if matches!(meta.target, Scope::Pids { .. }) => {
            format!("{program}, {ids}")
        }
        (target, _) => target,
    }
}

/// Where and when a trace was recorded.
fn origin(meta: &Meta) -> String {
    let host = Some(meta.host.clone()).filter(|host| !host.is_empty());
    let kernel = (!meta.kernel.is_empty()).then(|| format!("Linux {}", meta.kernel));
    let parts = [host, kernel, Some(format!("{} CPUs", meta.cpus)), clock::started(meta)];
    let text = Vec::from_iter(parts.into_iter().flatten()).join(", ");
    cut(&Name::new(text).text(), 200)
}

/// The style that a kind of cause is drawn in. Each has a colour and a pattern of its own.
fn family(kind: Option<FindingKind>) -> &'static str {
    use FindingKind::*;
    match kind {
        Some(Compute | SmallIo | Spawn | Serial | Gc) => "running",
        Some(CpuWait | CpuQuota | Steal | Stopped) => "held",
        Some(Sync | Disk | PageFault | Memory) => "disk",
        Some(Lock | Deadlock | Runtime) => "lock",
        Some(Peer | Network) => "peer",
        Some(Sleep | Retry) => "sleep",
        None => "unknown",
    }
}
