//! `why --json`. Members that do not apply are left out.

use ktrail_analysis::why::{Awaited, Cause, Doing, End, Place, Stall, StallKind, Step};
use ktrail_trace::{Behind, Interrupt, RunState, Serial, Sleep, ThreadLabel, WakeSource};
use serde_json::{Value, json};

use super::Explanation;
use crate::render::report::{about, merged};

fn place(place: Place) -> Value {
    match place {
        Place::Call(syscall) => json!({"syscall": syscall.name(), "abi": syscall.abi.name()}),
        Place::User => json!({"code": "user"}),
        Place::Exiting => json!({"code": "exiting"}),
        Place::Unknown => json!({}),
    }
}

fn without_nulls(mut object: Value) -> Value {
    object
        .as_object_mut()
        .into_iter()
        .for_each(|members| members.retain(|_, value| !value.is_null()));
    object
}

impl Explanation {
    fn label(&self, thread: Serial) -> ThreadLabel {
        self.directory.threads.get(&thread).map(|entry| entry.who.label.clone()).unwrap_or_default()
    }

    fn by(&self, thread: Serial) -> Value {
        json!({"by_tid": self.label(thread).tid, "by_comm": self.label(thread).comm})
    }

    fn json_blocked(&self, object: Option<&Awaited>) -> Value {
        match object {
            Some(Awaited::File(file)) => json!({"state": "blocked", "file": file}),
            Some(&Awaited::Lock(id, holder)) => {
                let (name, kind) = self.lock(id).unzip();
                json!({"state": "blocked", "lock": name, "lock_kind": kind.map(|kind| kind.name()), "holder_tid": holder.map(|holder| holder.tid)})
            }
            None => json!({"state": "blocked"}),
        }
    }

    fn json_cause(&self, cause: &Cause) -> Value {
        match cause {
            Cause::Running(at) => merged(json!({"state": "running"}), place(*at)),
            Cause::Runnable(Behind::Thread(peer)) => {
                merged(json!({"state": "runnable"}), self.by(peer.serial))
            }
            Cause::Runnable(Behind::Quota) => json!({"state": "runnable", "throttled": true}),
            Cause::Runnable(_) => json!({"state": "runnable"}),
            Cause::Blocked { sleep, place: at, object, by } => {
                let by = match by {
                    Some(WakeSource::Thread(peer)) => self.by(peer.serial),
                    Some(WakeSource::Interrupt(context)) => {
                        let is_disk = |interrupt: &Interrupt| {
                            *sleep == Sleep::Io && matches!(interrupt, Interrupt::Other(_))
                        };
                        let interrupt = Some(self.directory.interrupt(*context))
                            .filter(|interrupt| !is_disk(interrupt));
                        json!({"by_tid": 0, "irq": interrupt.unwrap_or(Interrupt::Disk).name()})
                    }
                    None => json!({}),
                };
                let state = merged(
                    self.json_blocked(object.as_ref()),
                    json!({"sleep": (!self.meta.plain_kmon).then(|| RunState::Blocked(*sleep).name())}),
                );
                merged(merged(state, place(*at)), by)
            }
            Cause::Unknown => json!({"state": "unknown"}),
        }
    }

    fn json_step(&self, step: &Step) -> Value {
        let doing = match &step.doing {
            Doing::Running => json!({"state": "running"}),
            Doing::Runnable => merged(
                json!({"state": "runnable"}),
                step.behind.ranked().first().map_or(json!({}), |rival| self.by(rival.0)),
            ),
            Doing::Throttled => json!({"state": "runnable", "throttled": true}),
            Doing::Blocked { place: at, object, end } => {
                let end = match *end {
                    End::Io => json!({"end": "iowait", "irq": "disk"}),
                    End::Interrupt(context) => {
                        json!({"end": "interrupt", "irq": self.directory.interrupt(context).name()})
                    }
                    End::Untraced(waker) => merged(json!({"end": "untraced"}), self.by(waker)),
                    End::Cycle(waker) => merged(json!({"end": "cycle"}), self.by(waker)),
                    End::Waking => json!({"end": "waking"}),
                    End::NeverWoken => json!({"end": "not_woken"}),
                };
                merged(merged(self.json_blocked(object.as_ref()), place(*at)), end)
            }
            Doing::Unknown => json!({"state": "unknown"}),
        };
        let via: Vec<_> = step.via.iter().map(|&thread| self.label(thread).tid).collect();
        about(
            &self.label(step.thread),
            merged(without_nulls(doing), json!({"ns": step.ns, "via": via})),
        )
    }

    pub fn json(&self) -> Value {
        let causes = self.causes.iter().map(|(cause, sum)| {
            merged(without_nulls(self.json_cause(cause)), json!({"ns": sum.ns}))
        });
        let stalls = self.stalls.as_ref().map(|stalls| {
            let row = |stall: &Stall| {
                let state = match stall.kind {
                    StallKind::Runnable => json!({"kind": "runnable"}),
                    StallKind::Blocked(_, at) => merged(json!({"kind": "blocked"}), place(at)),
                    StallKind::Turn => json!({"kind": "event_loop"}),
                };
                about(
                    &self.label(stall.subject.thread),
                    merged(state, json!({"from_ns": stall.subject.from, "ns": stall.ns()})),
                )
            };
            stalls.iter().map(row).collect::<Vec<_>>()
        });
        let label = self.subject.map(|subject| self.label(subject.thread)).unwrap_or_default();
        let members = json!({
            "from_ns": self.subject.map(|subject| subject.from),
            "wall_ns": self.wall_ns(),
            "causes": causes.collect::<Vec<_>>(),
            "critical_path": self.path.iter().map(|step| self.json_step(step)).collect::<Vec<_>>(),
            "stacks": self.sites.iter().map(|site| {
                let state = if site.is_waiting { "blocked" } else { "running" };
                about(&self.label(site.thread), json!({"state": state, "ns": site.ns, "functions": site.functions}))
            }).collect::<Vec<_>>(),
            "stalls": stalls,
        });
        about(&label, merged(json!(self.integrity), without_nulls(members)))
    }
}
