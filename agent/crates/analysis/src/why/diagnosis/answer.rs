//! The verdict and the first paragraph.

use ktrail_trace::{Ending, Integrity, SocketRole};

use super::{
    Diagnosis, Latency, Recorded, ServiceRow, Verdict, WorkKind,
    blame::Blame,
    evidence::NEGLIGIBLE,
    facts::Facts,
    overdue::Overdue,
    phrases::{Figures, as_sentence, chain, ending_words, optional},
    runtimes::Runtime,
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
        if self.vitals.gaps.ns > 0 && verdict != Verdict::Unknown {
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
            is_end_lost: self.is_end_lost(case),
            overlapping: self.traffic.overlapping.clone(),
            recorded: Recorded {
                ns: self.duration_ns(),
                events: meta.features.clone(),
                syscalls_ns: self.tracker.syscall_ns(),
                gaps_ns: self.vitals.gaps.ns,
            },
        }
    }

    /// Whether the work is a thread's life, up to where a gap hides it.
    fn is_end_lost(&self, case: &Case) -> bool {
        let Explained::Thread(subject) = case.explained else { return false };
        self.vitals.gaps_beside_calls.ns > 0
            && self.thread(subject.thread).is_none_or(|it| it.wait_status.is_none())
            && subject.to < self.tracker.now
            && self.segments.lives.get(&subject.thread).is_some_and(|life| life.to <= subject.to)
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
                let verb = match (self.is_cut(*subject), self.is_end_lost(case)) {
                    (true, _) => "was still running after",
                    (_, true) => "took at least",
                    _ => "took",
                };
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
        let notes = [rest, self.overlap_note(), overdue, Some(hint.into())];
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
        let is_serving = self.vitals.processes.values().any(|it| it.was_asked);
        // Where only syscalls show requests, a lost one may hide a slow request.
        let has_requests = is_serving || case.address().is_some();
        let gaps_ns = match Evidence::of(meta) {
            Some(Evidence::Syscalls) if has_requests || !is_slow => self.vitals.gaps.ns,
            _ => self.vitals.gaps_beside_calls.ns,
        };
        // A brief gap can take the call of a long wait.
        let unnamed =
            case.rests.iter().filter(|(rest, _)| !is_slow && self.is_call_lost(rest.place));
        let hidden_ns = gaps_ns.max(unnamed.map(|(_, sum)| sum.ns).sum());
        if hidden_ns as f64 / self.duration_ns().max(1) as f64
            >= if is_slow { GAPS.1 } else { GAPS.0 }
        {
            let lost =
                optional(", as ktrail lost ", integrity.lost().map(|lost| counted(lost, "event")));
            return Some([
                match hidden_ns > gaps_ns {
                    true => format!("No answer: waits of {} lack their calls{lost}.", duration(hidden_ns)),
                    false => format!("No answer: the trace has gaps of {} in all{lost}.", duration(gaps_ns)),
                },
                "Try recording again with a larger --buffer-size, or with fewer events, as `ktrail why` does.".into(),
            ]);
        }
        if matches!(case.explained, Explained::Busy(_)) && Evidence::of(meta).is_none() {
            let tells_waits = meta.features.waits || meta.features.syscalls;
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
        // These two park a thread in the same way, whether it waits for a lock or for work.
        let mut runtimes = case.rests.iter().filter_map(|(rest, _)| self.runtime(rest.thread));
        if case.verdict == Verdict::Healthy
            && let Some(runtime) = runtimes.find(|it| matches!(it, Runtime::Jvm | Runtime::Go))
        {
            return Some([
                format!(
                    "No answer: it has no requests, and inside {} a wait for a lock looks like one for work.",
                    runtime.name()
                ),
                format!("Try {}.", runtime.tool_for_waits()),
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
}
