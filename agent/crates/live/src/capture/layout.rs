//! Where the running kernel keeps what the probes read. BTF decides, never the version number.
//!
//! Where an optional member is missing, the probes get the fact another way, or it becomes a
//! [`Limit`]. `Layout::settle` decides which, so that no probe reads a missing member as zero.

use ktrail_common::config::{ARCH_FIELDS, FIELDS, Field, MISSING, Need};
use ktrail_trace::Limit;

use super::{
    Error, Target,
    arch::{self, PreemptCount},
    btf::Btf,
    reasons::needs,
};

pub struct Layout {
    pub offsets: [u32; FIELDS.len()],
    pub arch_offsets: [u32; ARCH_FIELDS],
    /// All zero if the probes cannot tell an interrupt from a thread.
    pub preempt_count: PreemptCount,
    /// See [`Config::rq_to_steal`](ktrail_common::config::Config::rq_to_steal).
    pub rq_to_steal: i64,
    pub lacks: Vec<Lack>,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}: {}", limit.effect())]
pub struct Lack {
    pub limit: Limit,
    cause: Cause,
}

/// Why a kernel has a limit.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Cause {
    /// The name of a member, a variable, a tracepoint or a function.
    #[error("this kernel's BTF has no {0}")]
    Missing(&'static str),
    /// The kernel has what is needed, and does not allow its use.
    #[error("{0}")]
    Refused(String),
}

/// The optional fields without any of which there is a limit. The first of a row is withdrawn if
/// another is missing, so a probe checks only that one, and no other row may need it.
const NEEDS: &[(Limit, &[Field])] = &[
    (Limit::Polls, super::polls::FIELDS),
    (Limit::Arrivals, super::sockets::FOR_ARRIVALS),
    (Limit::Holdups, super::sockets::FOR_HOLDUPS),
    (Limit::QuotaOwners, needs::QUOTA_OWNERS),
    (Limit::Freezer, needs::FREEZER),
    (Limit::MemoryLimits, needs::MEMORY_LIMITS),
    (Limit::FaultedFiles, needs::FAULTED_FILES),
    (Limit::KernelLocks, needs::KERNEL_LOCKS),
    (Limit::FileLocks, needs::FILE_LOCKS),
    (Limit::Disks, needs::DISKS),
];

impl Layout {
    pub fn read(btf: &Btf) -> Result<Self, Error> {
        let (preempt_count, rq_to_steal, lacks) = Default::default();
        let mut layout =
            Self { offsets: [0; _], arch_offsets: [0; _], preempt_count, rq_to_steal, lacks };
        for &(field, need, names) in FIELDS {
            layout.offsets[field as usize] = offset(btf, field, need, names)?;
        }
        let arch_fields: [&str; ARCH_FIELDS] = arch::FIELDS;
        for (slot, names) in layout.arch_offsets.iter_mut().zip(arch_fields) {
            let found = names.split('|').find_map(|name| btf.bit_offset(name));
            *slot = found.ok_or_else(|| Error::MissingField(names.replace('|', " or ")))? / 8;
        }
        // Only in a real-time kernel is a spinlock a sleeping lock.
        let is_real_time = btf.bit_offset("spinlock.lock.owner").is_some();
        layout.settle(arch::preempt_count(btf), is_real_time);
        match layout.all(&[Field::CfsRqRq]).and(arch::steal_clock(btf)) {
            Ok(distance) => layout.rq_to_steal = distance,
            Err(name) => layout.add_lack(Limit::Steal, Cause::Missing(name)),
        }
        Ok(layout)
    }

    /// Notes the limits. A probe checks one field for each fact, so that field is withdrawn if
    /// any other on the way to the fact is missing.
    fn settle(&mut self, preempt_count: Result<PreemptCount, &'static str>, is_real_time: bool) {
        use Field::*;
        let run_queue = self.all(&[TaskCfsRq, CfsRqRq]);
        // A real-time kernel counts softirqs in the task, and not in the preempt count.
        let softirqs = if is_real_time { self.all(&[TaskSoftirqCount]) } else { Ok(()) };
        let context = run_queue.and(softirqs).and(preempt_count);
        let running = run_queue.and(self.all(&[RqCurrent]));
        let quota = self.all(&[TaskCfsRq, CfsRqThrottleCount, CfsRqThrottledTime]);
        let cgroup = self.all(&[TaskCgroups, CssSetCgroup, CgroupNode, KernfsId]);
        let ancestors = self.all(&[CgroupAncestors, CgroupLevel]);
        let hierarchy = self.all(&[CgroupRoot, CgroupRootId]);

        let facts = [
            (Limit::WakeContext, context.map(drop)),
            (Limit::RunQueues, running),
            (Limit::InitialStates, running.or(self.all(&[TaskOnCpu]))),
            (Limit::Throttling, quota),
            (Limit::Cgroups, cgroup),
            (Limit::ChildCgroups, self.all(&[KernfsParent]).or(ancestors)),
            (Limit::BriefCgroups, hierarchy),
        ];
        let lack = |(limit, way): (_, Result<_, _>)| {
            Some(Lack { limit, cause: Cause::Missing(way.err()?) })
        };
        self.lacks = facts.into_iter().filter_map(lack).collect();
        self.preempt_count = context.unwrap_or_default();
        for (checked, way) in [
            (CfsRqRq, run_queue),
            (CfsRqThrottleCount, quota),
            (CfsRqThrottledTime, quota),
            (TaskCgroups, cgroup),
            (CgroupAncestors, ancestors),
            (CgroupRoot, cgroup.and(hierarchy)),
        ] {
            if way.is_err() {
                self.offsets[checked as usize] = MISSING;
            }
        }
        for &(limit, fields) in NEEDS {
            if let Err(name) = self.all(fields) {
                self.add_lack(limit, Cause::Missing(name));
                self.offsets[fields[0] as usize] = MISSING;
            }
        }
    }

    /// Only the first cause of each limit is kept.
    pub fn add_lack(&mut self, limit: Limit, cause: Cause) {
        if !self.is_limited(limit) {
            self.lacks.push(Lack { limit, cause });
        }
    }

    pub fn is_limited(&self, limit: Limit) -> bool {
        self.lacks.iter().any(|lack| lack.limit == limit)
    }

    /// The error is the name of the first of `fields` that is missing.
    fn all(&self, fields: &[Field]) -> Result<(), &'static str> {
        let missing = fields.iter().find(|&&field| !self.has(field));
        missing.map_or(Ok(()), |&field| Err(FIELDS[field as usize].2[0]))
    }

    pub fn has(&self, field: Field) -> bool {
        self.offsets[field as usize] != MISSING
    }

    /// Refuses a recording that would be wrong, on a machine that can have `cpus` CPUs.
    pub fn check(&self, target: &Target, cpus: usize) -> Result<(), Error> {
        // A kernel that is built for one CPU does not store a task's CPU.
        if cpus > 1 {
            self.all(&[Field::TaskCpu]).map_err(|name| Error::MissingField(name.into()))?;
        }
        let hides_members =
            |lack: &&Lack| matches!(lack.limit, Limit::Cgroups | Limit::ChildCgroups);
        match (target, self.lacks.iter().find(hides_members)) {
            (Target::Cgroup { .. }, Some(lack)) => Err(lack.clone().into()),
            _ => Ok(()),
        }
    }
}

fn offset(btf: &Btf, field: Field, need: Need, names: &[&str]) -> Result<u32, Error> {
    const IN_BITS: [Field; 4] = [
        Field::TaskIowaitBit,
        Field::TaskFrozenBit,
        Field::CfsRqThrottledBit,
        Field::TcpNonagleBit,
    ];
    match names.iter().find_map(|name| btf.bit_offset(name)) {
        Some(bits) if IN_BITS.contains(&field) => Ok(bits),
        Some(bits) => Ok(bits / 8),
        None if need != Need::Required => Ok(MISSING),
        None => Err(Error::MissingField(names.join(" or "))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// BTF for a `task_struct` that has `member` 24 bytes in, inside an anonymous union.
    fn task_struct_with(member: &str) -> Vec<u8> {
        let strings = format!("\0task_struct\0{member}\0");
        let union = [0, 5 << 24 | 1, 8, 13, 0, 0];
        let task = [1, 4 << 24 | 1, 32, 0, 1, 24 * 8];
        let header = [0x0001_eb9f, 24, 0, 48, 48, strings.len() as u32];
        [bytemuck::cast_slice(&[header, union, task]), strings.as_bytes()].concat()
    }

    fn state_offset(member: &str) -> Result<u32, Error> {
        let (field, need, names) = FIELDS[Field::TaskState as usize];
        offset(&Btf::parse(&task_struct_with(member)).unwrap(), field, need, names)
    }

    #[test]
    fn the_state_is_found_under_either_name() {
        assert_eq!(state_offset("__state").unwrap(), 24);
        assert_eq!(state_offset("state").unwrap(), 24);
    }

    #[test]
    fn a_kernel_with_neither_name_is_refused_by_name() {
        let message = state_offset("mood").unwrap_err().to_string();
        assert!(message.contains("task_struct.__state or task_struct.state"), "{message}");
    }

    #[test]
    fn the_cpu_is_found_in_the_task_itself() {
        let (field, need, names) = FIELDS[Field::TaskCpu as usize];
        let found = offset(&Btf::parse(&task_struct_with("cpu")).unwrap(), field, need, names);
        assert_eq!(found.unwrap(), 24);
    }

    /// A real-time kernel that has every field but these.
    fn without(missing: &[Field]) -> Layout {
        let (preempt_count, rq_to_steal, lacks) = Default::default();
        let mut layout =
            Layout { offsets: [8; _], arch_offsets: [8; _], preempt_count, rq_to_steal, lacks };
        missing.iter().for_each(|&field| layout.offsets[field as usize] = MISSING);
        layout.settle(Ok(PreemptCount::default()), true);
        layout
    }

    #[test]
    fn every_optional_field_has_a_substitute_or_causes_a_limit_or_a_refusal() {
        use Field::*;
        let substitutes =
            [(TaskOnCpu, RqCurrent), (CgroupAncestors, KernfsParent), (CgroupLevel, KernfsParent)];
        assert!(without(&[]).lacks.is_empty());
        for &(field, _, names) in FIELDS.iter().filter(|entry| entry.1 == Need::Optional) {
            let layout = without(&[field]);
            if let Some(&(_, substitute)) = substitutes.iter().find(|pair| pair.0 == field) {
                assert!(layout.lacks.is_empty(), "{field:?}");
                let more = without(&[field, substitute]).lacks.len();
                assert!(more > without(&[substitute]).lacks.len(), "{field:?}");
            } else {
                let is_stated =
                    layout.lacks.iter().any(|lack| lack.cause == Cause::Missing(names[0]));
                assert!(is_stated || layout.check(&Target::System, 2).is_err(), "{field:?}");
            }
            assert!(layout.check(&Target::System, 1).is_ok(), "{field:?}");
        }
    }

    #[test]
    fn cut_btf_is_refused() {
        let bytes = task_struct_with("state");
        assert!((0..bytes.len()).all(|len| Btf::parse(&bytes[..len]).is_none()));
    }
}
