//! The verdict, the first paragraph and the evidence for it.

use ktrail_trace::{Ending, Integrity, Name, ProcessLabel, SocketRole};

use super::{
    Comparison, ComparisonRow, Diagnosis, Example, Finding, FindingKind, Latency, Recorded, Row,
    ServiceRow, Verdict, WorkKind,
    blame::{Amount, Awaiting, Blame, Guard, Holder},
    facts::Facts,
    functions::elsewhere,
    overdue::Overdue,
    parts::{Group, Holding, Part},
    phrases::{Figures, as_sentence, chain, ending_words, in_call, optional, others},
    runtimes::Runtime,
    traffic::{SLOW_NS, stratum_of, stratum_start},
    work::{Case, Explained},
};
use crate::{
    requests::Evidence,
    units::{count, counted, duration, whole_percent},
};

/// Gaps that cover this share of a trace may hide what is wrong. With the second, they hide most of it.
const GAPS: (f64, f64) = (0.1, 0.5);
/// The answer mentions a second finding of this share.
const SECOND_FINDING: f64 = 0.3;
/// A cause of less than this share is left out of the findings and the evidence.
const NEGLIGIBLE: f64 = 0.01;
const MAX_PARTS: usize = 3;
const MAX_THREADS: usize = 8;
const MAX_SET_ASIDE: usize = 50;

impl<B: AsRef<[u8]>> Facts<'_, B> {
    pub fn diagnose(&self, case: &Case, integrity: &Integrity) -> Diagnosis {
        let (whole, services) = (case.ns(), self.service_rows(case));
        let hidden = self.what_hides_the_answer(case, integrity);
        let verdict = if hidden.is_some() { Verdict::Unknown } else { case.verdict };
        let notable = || {
            case.groups.iter().filter(|it| it.ns as f64 >= whole as f64 * NEGLIGIBLE && it.ns > 0)
        };
        let found = notable().filter(|_| verdict == Verdict::Found);
        let findings = Vec::from_iter(found.filter_map(|group| self.finding(group, whole)));

        let mut answer = vec![self.opening(case, verdict, services.first())];
        match (hidden, case.leader()) {
            (Some(sentences), _) => answer.extend(sentences),
            (None, Some(leader)) if verdict == Verdict::Found => {
                answer.extend(self.sentences(leader, whole));
                let second =
                    findings.get(1).filter(|it| it.share >= SECOND_FINDING && answer.len() < 4);
                answer.extend(second.map(|it| {
                    format!("Another {} was {}.", whole_percent(it.ns, whole), it.kind.words())
                }));
                answer.push(format!("Try {}.", self.advice(&leader.parts[0])));
            }
            (None, _) => answer.extend(self.reassurance(case)),
        }
        if self.vitals.gaps_ns > 0 && verdict != Verdict::Unknown {
            answer.push("The trace lacks some events, so the counts may be too low.".into());
        }
        let meta = &self.tracker.meta;
        Diagnosis {
            verdict,
            answer,
            work: match case.explained {
                Explained::Requests { is_tail: false, .. } => WorkKind::Requests,
                Explained::Requests { is_tail: true, .. } => WorkKind::SlowRequests,
                Explained::Request { .. } => WorkKind::Request,
                Explained::Thread(_) => WorkKind::Thread,
                Explained::Busy(_) => WorkKind::BusyThreads,
            },
            address: case.address().cloned(),
            work_ns: whole,
            findings,
            evidence: notable().flat_map(|group| self.rows(group, whole)).collect(),
            comparison: self.comparison(case),
            set_aside: self.set_aside(case),
            latency: case
                .address()
                .filter(|_| !services.is_empty())
                .and_then(|it| self.traffic.services.get(it))
                .map(Latency::of),
            services,
            timelines: Vec::new(),
            overlapping: self.traffic.overlapping.clone(),
            recorded: Recorded {
                ns: self.duration_ns(),
                events: meta.features.clone(),
                syscalls_ns: self.tracker.syscall_ns(),
                gaps_ns: self.vitals.gaps_ns,
            },
        }
    }

    /// What was slow and by how much, or that nothing was.
    fn opening(&self, case: &Case, verdict: Verdict, service: Option<&ServiceRow>) -> String {
        let lead = match verdict {
            Verdict::Healthy => "Nothing is wrong: ",
            Verdict::Idle => "Idle: ",
            Verdict::Found | Verdict::Unknown => "",
        };
        let (length, work) = (duration(self.duration_ns()), duration(case.ns()));
        let sentence = match (&case.explained, service) {
            (Explained::Busy(_), _) if !self.tracker.meta.features.sched => {
                format!("the trace is {length} long")
            }
            (&Explained::Requests { is_tail, .. }, Some(it)) => {
                let (address, median) = (&it.address, duration(it.p50_ns));
                let stuck = self.traffic.services[address].stuck();
                let unanswered =
                    optional("; ", stuck.map(|it| format!("{} had no answer", count(it))));
                let requests = counted(it.requests, "request");
                if is_tail {
                    let (slow, limit, max) =
                        (count(it.slow), duration(it.slow_ns), duration(it.max_ns));
                    format!(
                        "{slow} of {requests} to {address} took over {limit} (up to {max}), though the median was {median}{unanswered}"
                    )
                } else {
                    format!(
                        "{requests} to {address} took {median} at the median and {} at p99{unanswered}",
                        duration(it.p99_ns)
                    )
                }
            }
            (Explained::Request { address, request }, _) => {
                let thread = self.directory.thread(request.last.0);
                format!("the request to {address}, in {thread}, took {work}")
            }
            (Explained::Thread(subject), _) => {
                let verb = if self.is_cut(*subject) { "was still running after" } else { "took" };
                let status = self.thread(subject.thread).and_then(|it| it.wait_status);
                let failure = status
                    .filter(|&it| it != 0 && subject.to >= self.segments.lives[&subject.thread].to);
                let failure = optional(", and ", failure.map(|it| ending_words(Ending::of(it))));
                format!("{} {verb} {work}{failure}", self.directory.thread(subject.thread))
            }
            _ if verdict == Verdict::Idle || case.ns() == 0 => {
                format!("it did no work in {length}")
            }
            (Explained::Busy(workers), _) => {
                format!("in {length}, {} spent {work} working or held up", self.threads_of(workers))
            }
            (Explained::Requests { .. }, None) => format!("the requests took {work}"),
        };
        as_sentence(&format!("{lead}{sentence}"))
    }

    /// What follows the opening where nothing is wrong.
    fn reassurance(&self, case: &Case) -> Vec<String> {
        let longest = self.set_aside(case).into_iter().next();
        let rest = longest
            .map(|it| format!("The longest wait for work: {}, for {}.", it.text, duration(it.ns)));
        let hint = match case.verdict {
            Verdict::Idle => {
                "If it should be busy, see whether one of its waits ought to have ended, or record it under load."
            }
            _ => {
                "If it is slow at other times, record it then; `ktrail daemon` can catch a rare stall."
            }
        };
        let overdue = self.overdue().map(|it| format!("{}, as long polls do not.", it.connections));
        let runtime = case.rests.iter().find_map(|(rest, _)| self.runtime(rest.thread));
        let hidden = runtime.filter(|&it| it != Runtime::Python && case.verdict == Verdict::Healthy).map(|it| {
            format!("A wait for a lock or a queue inside {} looks like one for work; for those, use {}.", it.name(), it.tool_for_waits())
        });
        let notes = [rest, self.overlap_note(), overdue, hidden, Some(hint.into())];
        notes.into_iter().flatten().collect()
    }

    fn overlap_note(&self) -> Option<String> {
        let (_, address) = self.traffic.overlapping.iter().find(|it| it.0 == SocketRole::Server)?;
        Some(format!(
            "Requests to {address} overlap (pipelining, HTTP/2 or a stream), so they were not timed."
        ))
    }

    /// Why no verdict can be given, and what to record. None if one can.
    fn what_hides_the_answer(&self, case: &Case, integrity: &Integrity) -> Option<[String; 2]> {
        let (meta, is_slow) = (&self.tracker.meta, case.verdict == Verdict::Found);
        let again = || "Try recording with `ktrail why`, or with `-e sockets,samples`.".into();
        if !meta.features.sched {
            return Some(["No answer: the trace has no scheduler events.".into(), again()]);
        }
        let gaps = self.vitals.gaps_ns as f64 / self.duration_ns().max(1) as f64;
        if gaps >= if is_slow { GAPS.1 } else { GAPS.0 } {
            let lost =
                optional(", as ktrail lost ", integrity.lost().map(|lost| counted(lost, "event")));
            return Some([
                format!("No answer: the trace has gaps of {} in all{lost}.", duration(self.vitals.gaps_ns)),
                "Try recording again with a larger --buffer-size, or with fewer events, as `ktrail why` does.".into(),
            ]);
        }
        if matches!(case.explained, Explained::Busy(_)) && Evidence::of(meta).is_none() {
            let tells_waits = meta.features.waits || meta.features.syscalls;
            let is_serving = self.vitals.processes.values().any(|it| it.was_asked);
            let is_saturated = is_slow && case.ns() >= self.duration_ns() / 2;
            if !is_slow && !tells_waits && !case.rests.is_empty() {
                return Some([
                    "No answer: the trace does not say what its threads waited for.".into(),
                    again(),
                ]);
            } else if is_serving && !is_saturated {
                return Some([
                    "No answer: it serves clients, and the trace does not show their requests."
                        .into(),
                    again(),
                ]);
            }
        }
        if let Some(Overdue { connections, threads }) = self.overdue().filter(|_| !is_slow)
            && (threads.is_some() || case.address().is_none())
        {
            return Some([
                format!("No answer: {connections}.{}", optional(" ", threads)),
                "Try finding what those requests wait for: it is hung, unless they are long polls or need no reply.".into(),
            ]);
        }
        if matches!(case.explained, Explained::Busy(_))
            && !is_slow
            && let Some(note) = self.overlap_note()
        {
            return Some([
                format!("No answer. {note}"),
                "Try --tid with a thread that serves them, which explains all of its time and not only its work.".into(),
            ]);
        }
        let unexplained = case.groups.iter().find(|group| group.kind.is_none()).filter(|_| is_slow);
        let part =
            unexplained.and_then(|it| it.parts.iter().find(|part| part.blame != Blame::Tracer));
        match (part, case.leader()) {
            (Some(part), leader) if leader.is_none_or(|it| it.ns < part.amount.ns) => {
                let place = optional(", in ", chain(&self.site(&part.amount)));
                let (share, what) = (
                    whole_percent(part.amount.ns, case.ns()),
                    self.phrase(&part.blame, &part.amount, Figures::With),
                );
                Some([
                    format!("No answer: {share} of that was {what}{place}."),
                    format!("Try {}.", self.advice(part)),
                ])
            }
            (_, None) if is_slow => {
                Some(["No answer: the trace does not show that time.".into(), again()])
            }
            _ => None,
        }
    }

    /// A part with who did it, where that is not plain from the phrase.
    pub fn part_phrase(&self, Part { blame, amount, .. }: &Part, figures: Figures) -> String {
        let (what, who) = (self.phrase(blame, amount, figures), self.threads_of(amount));
        match blame {
            Blame::Sleep { .. } => {
                format!("{who}{}, {what}", optional(" under ", self.sleeps_for(amount)))
            }
            Blame::Repeat(_) if let Some(parent) = self.sleeps_for(amount) => {
                format!("{parent}, {what}")
            }
            Blame::Compute { .. }
            | Blame::Repeat(_)
            | Blame::Stopped { .. }
            | Blame::Memory { .. } => format!("{who}, {what}"),
            _ if blame.is_io() => format!("{who}, {what}"),
            _ => what,
        }
    }

    /// The parent of the processes that did nothing but sleep, as a script's do.
    fn sleeps_for(&self, amount: &Amount) -> Option<ProcessLabel> {
        let sleeper =
            amount.threads.ranked().first().map(|it| it.0).filter(|&it| self.is_brief(it))?;
        Some(self.process_label(self.parent(sleeper)?))
    }

    pub fn holding_phrase(&self, Holding { holder, blame, amount }: &Holding) -> String {
        let Some(name) = self.holder_name(holder) else {
            return "the trace does not show who held it".into();
        };
        let Holder::Traced(holder) = *holder else {
            return format!("{name} held it, and was not traced");
        };
        let doer = amount.threads.ranked().first().map(|it| it.0).filter(|&it| it != holder);
        let through = optional(
            "waiting for ",
            doer.map(|it| format!("{}, which was ", self.thread_name(it))),
        );
        let site = self.site(amount);
        let place = optional(", in ", chain(&site).filter(|_| site.has_own_code));
        let what = self.phrase(blame, amount, Figures::With);
        format!("{name} held it, and was {through}{what}{place}")
    }

    /// Where in the code a part's time went, with how much of it.
    fn site_phrase(&self, part: &Part) -> Option<(String, u64)> {
        let site = self.site(&part.amount);
        let verb = match part.blame {
            Blame::CpuWait { .. } => "that was running in",
            Blame::Spawn { .. }
            | Blame::Serial { .. }
            | Blame::Collect(_)
            | Blame::Parked { runtime: Some(_), .. } => return None,
            Blame::Compute { .. } | Blame::Repeat(_) => "it was in",
            _ => "it waited in",
        };
        let is_running = matches!(part.blame, Blame::Compute { .. } | Blame::CpuWait { .. });
        let functions =
            chain(&site).filter(|_| site.has_own_code || is_running && !site.has_unnamed_code)?;
        Some((format!("{verb} {functions}"), (part.amount.ns as f64 * site.share) as u64))
    }

    /// The other places at which threads wait for a lock, or in a deadlock.
    fn further_sites(&self, part: &Part) -> Vec<(String, u64)> {
        let (mut amount, mut sites) = (part.amount.clone(), Vec::new());
        let total = |amount: &Amount| amount.stacks.ranked().iter().map(|it| it.1.ns).sum::<u64>();
        let scale = part.amount.ns as f64 / total(&amount).max(1) as f64;
        let mut site = self.site(&amount);
        while matches!(part.blame, Blame::Lock(_) | Blame::Deadlock(_)) && sites.len() < MAX_PARTS {
            amount.stacks = elsewhere(&self.tracker.symbols, &amount.stacks, &site);
            site = self.site(&amount);
            let ns = (total(&amount) as f64 * scale * site.share) as u64;
            match chain(&site).filter(|_| site.has_own_code && ns >= part.amount.ns / 10) {
                Some(functions) => sites.push((functions, ns)),
                None => break,
            }
        }
        sites
    }

    /// The sentences of a finding.
    fn sentences(&self, group: &Group, whole: u64) -> Vec<String> {
        let (part, share) = (&group.parts[0], whole_percent(group.ns, whole));
        let what = self.part_phrase(part, Figures::With);
        let is_all = part.amount.ns >= group.ns / 10 * 9 || group.kind == Some(FindingKind::Spawn);
        let mut sentences = vec![match group.kind {
            Some(FindingKind::CpuWait) if !is_all => {
                let rivals = group.parts.iter().take(2).filter_map(|part| {
                    Some(format!(
                        "{} ({})",
                        others(&part.amount)?,
                        whole_percent(part.amount.ns, whole)
                    ))
                });
                let rivals = rivals.reduce(|first, second| format!("{first} and {second}"));
                format!(
                    "{share} of that was waiting for a CPU{}{}.",
                    optional(" that went to ", rivals),
                    self.affinity(&part.amount)
                )
            }
            Some(kind) if !is_all => {
                format!(
                    "{share} of that was {}; {} was {what}.",
                    kind.words(),
                    whole_percent(part.amount.ns, whole)
                )
            }
            Some(FindingKind::Spawn) => format!("{share} of that was {what}."),
            _ => format!("{} of that was {what}.", whole_percent(part.amount.ns, whole)),
        }];
        let queue =
            (part.amount.queued_ns >= part.amount.ns / 3 && part.holders.is_empty()).then(|| {
                format!(
                    "for {} of the time, requests queued behind that",
                    whole_percent(part.amount.queued_ns, whole)
                )
            });
        let holder = part.holders.first().map(|holding| self.holding_phrase(holding));
        let kernel = in_kernel(part).next().filter(|it| it.1 >= part.amount.ns / 3);
        let kernel = kernel.map(|(what, ns)| {
            format!("for {} of the time it was {what}", whole_percent(ns, whole))
        });
        let second = self.further_sites(part).into_iter().next().map(|it| it.0);
        let site = self.site_phrase(part).map(|it| it.0 + &optional(", and in ", second));
        let more = [holder, site, kernel, queue];
        sentences.extend(more.into_iter().flatten().take(2).map(|text| as_sentence(&text)));
        sentences
    }

    fn finding(&self, group: &Group, whole: u64) -> Option<Finding> {
        let (kind, part) = (group.kind?, group.parts.first()?);
        let holding = part.holders.first();
        let holder = holding.and_then(|it| {
            if let Holder::Traced(thread) = it.holder { Some(thread) } else { None }
        });
        let threads =
            holder.into_iter().chain(part.amount.threads.ranked().into_iter().map(|it| it.0));
        let mut objects = self.objects(&part.blame, &part.amount);
        if let Some(Holding { holder, blame, amount }) = holding {
            objects.extend(if let Holder::Untraced(it) = holder {
                Some(Name::new(it.to_string()))
            } else {
                None
            });
            objects
                .extend(self.objects(blame, amount).into_iter().filter(|_| *blame != part.blame));
        }
        let sites = [Some(&part.amount), holding.map(|it| &it.amount)].into_iter().flatten();
        Some(Finding {
            kind,
            ns: group.ns,
            share: group.ns as f64 / whole.max(1) as f64,
            count: self.count_of(&part.blame, &part.amount),
            text: self.sentences(group, whole).join(" "),
            advice: format!("Try {}.", self.advice(part)),
            threads: threads
                .take(MAX_THREADS)
                .map(|thread| self.directory.thread(thread))
                .collect(),
            objects,
            functions: sites.flat_map(|amount| self.site(amount).functions).collect(),
        })
    }

    pub fn objects(&self, blame: &Blame, amount: &Amount) -> Vec<Name> {
        let lock = |guard: &Guard| match guard {
            Guard::File(file) => file.clone(),
            Guard::Futex(id) => {
                self.directory.locks.get(id).map(|it| (self.name_lock)(it.pid, &it.lock))
            }
            Guard::Inferred => None,
            _ => Some(Name::new(self.guard_name(guard))),
        };
        let named = match blame {
            Blame::Repeat(call) => vec![call.object.clone()],
            Blame::Spawn { .. } => {
                self.brief_programs().into_iter().take(MAX_PARTS).map(|it| Some(it.0)).collect()
            }
            Blame::Compute { program } | Blame::Serial { program } => vec![Some(program.clone())],
            Blame::Quota { cgroup: name }
            | Blame::Memory { cgroup: name, .. }
            | Blame::Sync { file: name }
            | Blame::Fault { file: name }
            | Blame::Peer { address: name, .. } => vec![name.clone()],
            Blame::Disk { file, device, .. } | Blame::SharedDisk { file, device } => {
                vec![file.clone(), device.clone()]
            }
            Blame::Network { address, .. } => vec![Some(address.clone())],
            Blame::Lock(guard) => vec![lock(guard)],
            Blame::Deadlock(links) => {
                Vec::from_iter(links.iter().map(|link| match &link.awaited {
                    Awaiting::Lock(guard) => lock(guard),
                    Awaiting::Call(_, object) => object.clone(),
                }))
            }
            _ => Vec::new(),
        };
        let other = super::phrases::other(amount).map(|other| Name::new(other.to_string()));
        named.into_iter().chain([other]).flatten().collect()
    }

    fn rows(&self, group: &Group, whole: u64) -> Vec<Row> {
        let row = |depth, ns, text| Row { kind: group.kind, depth, ns, text };
        if group.kind == Some(FindingKind::Spawn) {
            return vec![row(0, group.ns, self.part_phrase(&group.parts[0], Figures::With))];
        }
        let heading = group.kind.filter(|_| group.parts.len() > 1);
        let mut rows = Vec::from_iter(heading.map(|kind| row(0, group.ns, kind.words().into())));
        let depth = rows.len() as u8;
        let is_notable = |at: usize, ns: u64| at == 0 || ns as f64 >= whole as f64 * NEGLIGIBLE;
        let parts = group.parts.iter().take(MAX_PARTS).enumerate();
        for (at, part) in parts.filter(|(at, part)| is_notable(*at, part.amount.ns)) {
            rows.push(row(depth, part.amount.ns, self.part_phrase(part, Figures::With)));
            if at > 0 {
                continue;
            }
            let holders = part
                .holders
                .iter()
                .take(MAX_PARTS)
                .enumerate()
                .filter(|(at, it)| is_notable(*at, it.amount.ns));
            let holders = holders.map(|(_, it)| (self.holding_phrase(it), it.amount.ns));
            let calls = in_kernel(part).take(2).filter(|it| it.1 >= part.amount.ns / 10);
            let queue = Some(("requests queued behind that".into(), part.amount.queued_ns));
            let queue = queue.filter(|it| it.1 > 0 && it.1 >= part.amount.ns / 10);
            let further = self.further_sites(part).into_iter();
            let further = further.map(|(functions, ns)| (format!("it waited in {functions}"), ns));
            let details =
                holders.chain(self.site_phrase(part)).chain(further).chain(calls).chain(queue);
            rows.extend(details.map(|(text, ns)| row(depth + 1, ns, text)));
        }
        rows
    }

    fn set_aside(&self, case: &Case) -> Vec<Row> {
        let rows = case.rests.iter().take(MAX_SET_ASIDE).map(|(rest, sum)| {
            let (who, object) =
                (self.directory.thread(rest.thread), optional(" on ", rest.object.as_ref()));
            let times = optional(", ", (sum.count > 1).then(|| counted(sum.count, "time")));
            Row {
                kind: None,
                depth: 0,
                ns: sum.ns,
                text: format!("{who}{}{object}{times}", in_call(rest.place)),
            }
        });
        rows.collect()
    }

    fn service_rows(&self, case: &Case) -> Vec<ServiceRow> {
        let chosen = |address: &Name| match &case.explained {
            Explained::Requests { address: chosen, slow, is_tail } if chosen == address => {
                Some((*slow, *is_tail))
            }
            _ => None,
        };
        // A window around one request cuts all others off.
        let is_one = matches!(case.explained, Explained::Request { .. });
        let mut services = Vec::from_iter(self.traffic.services.iter().filter(|_| !is_one));
        services.sort_by_key(|(address, it)| {
            (chosen(address).is_none(), std::cmp::Reverse(it.times.total), *address)
        });
        let rows = services.into_iter().map(|(address, service)| {
            let slow = chosen(address).filter(|it| it.1).map_or(stratum_of(SLOW_NS), |it| it.0);
            ServiceRow {
                address: address.clone(),
                requests: service.times.len,
                p50_ns: service.times.percentile(50).unwrap_or(0),
                p99_ns: service.times.percentile(99).unwrap_or(0),
                max_ns: service.times.max,
                slow: service.sum_from(slow).count,
                slow_ns: stratum_start(slow),
                unanswered: service.unanswered,
            }
        });
        rows.collect()
    }

    fn comparison(&self, case: &Case) -> Option<Comparison> {
        let (Explained::Requests { address, .. }, [typical, slow]) =
            (&case.explained, case.contrast.as_ref()?)
        else {
            return None;
        };
        let mean = |(groups, requests): &(Vec<Group>, u64), kind| {
            groups
                .iter()
                .find(|group| group.kind == kind)
                .map_or(0, |group| group.ns / (*requests).max(1))
        };
        let mut kinds = Vec::from_iter(slow.0.iter().map(|group| group.kind));
        let only_typical =
            Vec::from_iter(typical.0.iter().map(|it| it.kind).filter(|it| !kinds.contains(it)));
        kinds.extend(only_typical);
        let row = |kind| ComparisonRow {
            kind,
            typical_ns: mean(typical, kind),
            slow_ns: mean(slow, kind),
        };
        let slowest = self.traffic.services.get(address)?.slowest()?;
        let tid = self.directory.thread(slowest.last.0).label.tid;
        Some(Comparison {
            rows: kinds.into_iter().map(row).collect(),
            example: Example { tid, from: slowest.from, to: slowest.to },
        })
    }
}

/// What the kernel did for the threads of a part that computes, the largest first.
fn in_kernel(part: &Part) -> impl Iterator<Item = (String, u64)> {
    let all = part.amount.in_kernel.ranked().into_iter();
    let shown = all.filter(|_| matches!(part.blame, Blame::Compute { .. }));
    shown.map(|(what, sum)| (what.to_string(), sum.ns))
}
