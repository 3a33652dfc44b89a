//! The report of one trace.

use ktrail_analysis::{
    report::tables::Tables,
    why::{
        Comparison, Diagnosis, Explanation, Finding, FindingKind, Latency, Row, TimelineOf, Verdict,
    },
};
use ktrail_trace::Meta;
use maud::{Markup, html};

use super::{
    Opening, Room, Section,
    charts::{self, FlameView, bar},
    family, fitted, origin, page, tables, target, with_code,
};
use crate::render::{
    clock::Clock,
    grid::Cell,
    integrity, trigger,
    units::{difference, duration, whole_percent},
    why::diagnosis::{MAX_SET_ASIDE, heading, recorded},
};

const FLAME_VIEWS: [FlameView; 2] = [
    FlameView { title: "Running", weight: "first", note: "Time on a CPU, by sampled stacks." },
    FlameView {
        title: "Waiting",
        weight: "second",
        note: "Time off a CPU, added up over all threads. Idle threads count too.",
    },
];

pub fn of_trace(meta: &Meta, why: &Explanation, tables: &Tables) -> String {
    let diagnosis = &why.diagnosis;
    let (verdict, tone) = match diagnosis.verdict {
        Verdict::Found => ("Cause found", "bad"),
        Verdict::Healthy => ("Healthy", "good"),
        Verdict::Idle => ("Idle", "plain"),
        Verdict::Unknown => ("No answer", "plain"),
    };
    fitted(|room| {
        let trust = html! {
            p.warning[why.integrity.lost() != Some(0)] { (integrity::text(&why.integrity)) }
            p { (recorded(&diagnosis.recorded)) }
            @if let Some(rule) = trigger::text(meta, &Clock::offsets(meta)) {
                p { "A snapshot, for " (room.text(rule)) "." }
            }
            @if diagnosis.latency.is_some() {
                p { "Every request was timed. Shares of causes are scaled from a sample of the requests." }
            }
            p.note { (origin(meta)) }
        };
        let threads = tables.threads.iter().flat_map(|it| &it.rows).map(|row| &row.thread);
        let program =
            threads.filter(|it| it.tid == it.pid).min_by_key(|it| it.pid).map(|it| &it.comm);
        let (title, links) = (target(meta, program), finding_links(diagnosis));
        let opening = Opening { title, verdict, tone, answer: &diagnosis.answer, links, trust };
        let time = Section::new("time", "Where the time went", evidence(room, diagnosis, tables));
        let mut sections = vec![Section { title: heading(diagnosis), ..time }];
        let latency = diagnosis.latency.as_ref().map(|it| requests(room, diagnosis, it));
        sections.extend(latency.map(|body| Section::new("requests", "Requests", body)));
        if !diagnosis.timelines.is_empty() {
            sections.push(Section::new("path", "Critical path", paths(room, diagnosis)));
        }
        let flames = match &tables.flame {
            Some(flame) => charts::flames(room, flame, &FLAME_VIEWS),
            None => {
                html! { p.note { "Not recorded. They need " code { "-e samples,stacks" } "." } }
            }
        };
        sections.push(Section::new("stacks", "Flame graphs", flames));
        sections.extend(tables::sections(room, tables));
        page(room, opening, &sections)
    })
}

fn anchor(kind: Option<FindingKind>) -> String {
    format!("cause-{}", kind.map_or("unexplained", FindingKind::name))
}

fn finding_links(diagnosis: &Diagnosis) -> Markup {
    html! { @if !diagnosis.findings.is_empty() {
        ul.findings aria-label="Findings" { @for it in &diagnosis.findings { li {
            a href={ "#" (anchor(Some(it.kind))) } {
                span.figure { (whole_percent(it.ns, diagnosis.work_ns)) }
                (bar(Some(it.kind), it.ns, diagnosis.work_ns))
                span.label { (it.kind.words()) }
                span.go { "evidence" }
            }
        } } }
    } }
}

fn evidence(room: Room, diagnosis: &Diagnosis, tables: &Tables) -> Markup {
    let whole = diagnosis.work_ns;
    html! {
        @if diagnosis.evidence.is_empty() { p.note { "There was no work to explain." } }
        @for rows in diagnosis.evidence.chunk_by(|a, b| a.kind == b.kind) {
            @let kind = rows[0].kind;
            article.cause id=(anchor(kind)) tabindex="-1" {
                @for Row { depth, ns, text, .. } in rows {
                    div.row.detail[*depth > 0] {
                        span.figure { (whole_percent(*ns, whole)) }
                        span.figure { (duration(*ns)) }
                        (bar(kind, *ns, whole))
                        span.text style=(format!("--depth:{depth}")) { (room.text(text)) }
                    }
                }
                @if let Some(finding) = diagnosis.findings.iter().find(|it| Some(it.kind) == kind) {
                    div.more {
                        p { (with_code(&room.text(&finding.advice))) }
                        (leads(room, finding, tables, !diagnosis.timelines.is_empty()))
                    }
                }
            }
        }
        @if !diagnosis.set_aside.is_empty() {
            h3 { "Waits for work, which were set aside" }
            @for Row { ns, text, .. } in diagnosis.set_aside.iter().take(MAX_SET_ASIDE) {
                p.aside { span.figure { (duration(*ns)) } span { (room.text(text)) } }
            }
        }
    }
}

/// Links to the rows and frames of what a finding names. The script searches for `data-find` there.
fn leads(room: Room, finding: &Finding, tables: &Tables, has_path: bool) -> Markup {
    let mut leads: Vec<(&str, &str, String)> = Vec::new();
    let files = tables.files.iter().flat_map(|it| it.rows.iter().take(room.rows));
    let locks = tables.locks.iter().flat_map(|it| it.rows.iter().take(room.rows));
    for object in finding.objects.iter().filter(|_| finding.kind != FindingKind::Compute) {
        let name = object.to_string();
        if locks.clone().any(|row| row.name == *object) {
            leads.push(("locks", "lock", name));
        } else if name.contains(['/', ':'])
            && files.clone().any(|it| it.file.text().contains(&name))
        {
            leads.push(("files", if name.starts_with('/') { "file" } else { "socket" }, name));
        }
    }
    let functions = finding.functions.iter().take(2);
    let is_running =
        family(Some(finding.kind)) == "running" || finding.kind == FindingKind::CpuWait;
    let graph = if is_running { "stacks" } else { "flame-second" };
    leads.extend(functions.map(|function| (graph, "function", function.to_string())));
    let threads = tables.threads.iter().flat_map(|it| it.rows.iter().take(room.rows));
    let listed = finding
        .threads
        .iter()
        .filter(|who| threads.clone().any(|it| it.thread.tid == who.label.tid));
    leads.extend(listed.take(2).map(|thread| ("threads", "thread", thread.to_string())));
    leads.dedup();
    html! { ul.leads {
        @for (section, what, name) in leads {
            @let name = room.text(name);
            li { a href={ "#" (section) } data-find=(name) { small { (what) } " " (name) } }
        }
        @if has_path { li { a href="#path" { "timeline" } } }
    } }
}

fn requests(room: Room, diagnosis: &Diagnosis, latency: &Latency) -> Markup {
    let rows = diagnosis.services.iter().map(|it| {
        let [p50, p99, max] = [it.p50_ns, it.p99_ns, it.max_ns].map(Cell::Ns);
        let [requests, unanswered] = [it.requests, it.unanswered].map(Cell::Count);
        [Cell::Text(it.address.clone()), requests, p50, p99, max, unanswered]
    });
    let headings = ["<Served at", "Requests", "Median", "p99", "Slowest", "Unanswered"];
    let address = diagnosis.address.as_ref().map(|it| room.text(it)).unwrap_or_default();
    html! {
        (tables::table(room, "address", headings, rows))
        div.pair {
            (charts::over_time(&format!("Latency at {address}"), latency, charts::decades([latency])))
            (charts::distribution(&[("Requests", &latency.times)]))
        }
    }
}

fn paths(room: Room, diagnosis: &Diagnosis) -> Markup {
    let title = |of| match of {
        TimelineOf::SlowestRequest => "A slow request",
        TimelineOf::TypicalRequest => "A typical request",
        TimelineOf::Work if diagnosis.address.is_some() => "The request",
        TimelineOf::Work => "From start to end",
    };
    html! {
        p.note { "Who was holding the work up at each moment. Each timeline has its own scale, and leaves out the steps that are too brief to draw." }
        div.pair { @for it in &diagnosis.timelines { (charts::timeline(room, title(it.of), it)) } }
        @if let Some(comparison) = &diagnosis.comparison { (contrast(comparison)) }
    }
}

fn contrast(Comparison { rows, .. }: &Comparison) -> Markup {
    let longest = rows.iter().map(|it| it.typical_ns.max(it.slow_ns)).max().unwrap_or(0);
    html! {
        h3 { "The mean of typical requests, and of slow ones" }
        div.scroll { table.bars {
            thead { tr {
                th.left scope="col" { "Cause" }
                th.left scope="col" colspan="2" { "Typical" }
                th.left scope="col" colspan="2" { "Slow" }
                th scope="col" { "Difference" }
            } }
            tbody { @for it in rows.iter().filter(|it| it.typical_ns.max(it.slow_ns) >= longest / 100) { tr {
                th.left scope="row" { (FindingKind::words_of(it.kind)) }
                @for ns in [it.typical_ns, it.slow_ns] { td { (duration(ns)) } td.wide { (bar(it.kind, ns, longest)) } }
                td { (difference(it.typical_ns, it.slow_ns)) }
            } } }
        } }
    }
}
