//! `report locks --json`.

use ktrail_analysis::locks::{Evidence, Row, Waiter, deadlock::Deadlock};
use ktrail_trace::{LockKind, Peer, ThreadLabel};
use serde::Serialize;
use serde_json::{Value, json};

use super::Report;
use crate::render::report::{Rows, about, merged};

impl Report<'_> {
    fn label(&self, thread: Peer) -> ThreadLabel {
        let known = self.directory.threads.get(&thread.serial).map(|entry| entry.who.label.clone());
        known.unwrap_or(ThreadLabel { tid: thread.tid, ..ThreadLabel::default() })
    }

    fn json_row(&self, row: &Row, total_ns: u64) -> Value {
        let holders = row.holders.ranked().into_iter().map(|((thread, evidence), sum)| {
            let role = if evidence == Evidence::Holder { "holder" } else { "waker" };
            about(&self.label(thread), json!({"wait_ns": sum.ns, "role": role}))
        });
        let waiters = row.waiters.ranked().into_iter();
        let waiters = waiters.map(|(thread, sum)| {
            about(&self.label(thread), json!({"waits": sum.count, "wait_ns": sum.ns}))
        });
        let sites = self
            .sites(row)
            .into_iter()
            .map(|(frames, sum)| json!({"frames": frames, "waits": sum.count, "wait_ns": sum.ns}));
        let is_idle = row.lock.kind == LockKind::Cond;
        let calls = match row.acquired {
            0 => json!({}),
            acquired => {
                json!({"acquired": acquired, "uncontended": row.uncontended, "hold_ns": row.holds.ns, "max_hold_ns": row.holds.max_ns})
            }
        };
        let waits = json!({
            "name": self.name(row),
            "kind": row.lock.kind.name(),
            "pid": row.pid,
            "address": row.lock.address,
            "internal": row.lock.internal,
            "waits": row.waits.count,
            "unslept": row.unslept,
            "unfinished": row.unfinished,
            "wait_ns": row.waits.ns,
            "max_ns": row.waits.max_ns,
            "share": (!is_idle).then(|| row.waits.ns as f64 / total_ns.max(1) as f64),
            "holders": holders.collect::<Vec<_>>(),
            "waiters": waiters.collect::<Vec<_>>(),
            "sites": sites.collect::<Vec<_>>(),
        });
        merged(waits, calls)
    }

    fn json_deadlock(&self, Deadlock { links }: &Deadlock) -> Value {
        let locks = links.iter().map(|link| self.aliases.name(link.label.pid, &link.wait.on.lock));
        let stacks = links
            .iter()
            .map(|link| link.wait.stack.map(|stack| self.site(stack)).unwrap_or_default());
        json!({
            "tids": links.iter().map(|link| link.label.tid).collect::<Vec<_>>(),
            "locks": locks.collect::<Vec<_>>(),
            "stacks": stacks.collect::<Vec<_>>(),
        })
    }

    pub fn json(&self) -> impl Serialize {
        let total_ns = self.total_ns();
        let thread = |Waiter { label, waits, idle, .. }: &Waiter| {
            about(
                label,
                json!({
                    "waits": waits.count, "wait_ns": waits.ns, "max_ns": waits.max_ns, "share": waits.ns as f64 / total_ns.max(1) as f64,
                    "idle_waits": idle.count, "idle_ns": idle.ns,
                }),
            )
        };
        let more = json!({
            "threads": self.locks.waiters.iter().map(thread).collect::<Vec<_>>(),
            "deadlocks": self.locks.deadlocks.iter().map(|deadlock| self.json_deadlock(deadlock)).collect::<Vec<_>>(),
            "unprobed": self.unprobed.names,
        });
        Rows::new(self.integrity, more, move || {
            self.rows.iter().map(move |row| self.json_row(row, total_ns))
        })
    }
}
