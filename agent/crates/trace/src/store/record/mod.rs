//! The encoding of one event's body. It depends on no other event, so extended kmon logs use it too.

use std::sync::Arc;

use prost::encoding::{decode_varint, encode_varint};

use super::Malformed;
use crate::{
    Abi, Args, CgroupId, Cpu, Event, Frame, Function, FutexWait, Kind, Location, LocationId, Lock,
    LockKind, Loss, LossCause, LossCounts, Name, Object, ObjectId, PathArg, Program, PthreadCall,
    Quota, RunState, Sleep, Stack, StackId, Status, Switch, Syscall, ThreadInfo, Tid, Time,
    WakeContext,
};

/// An enum's code is its place in these lists.
const STATES: [RunState; 8] = [
    RunState::Running,
    RunState::Runnable,
    RunState::Blocked(Sleep::Interruptible),
    RunState::Blocked(Sleep::Uninterruptible),
    RunState::Blocked(Sleep::Io),
    RunState::Blocked(Sleep::Stopped),
    RunState::Blocked(Sleep::Idle),
    RunState::Dead,
];
const CAUSES: [LossCause; 4] =
    [LossCause::RingFull, LossCause::ProbeSkipped, LossCause::Stopped, LossCause::Damaged];

pub struct Output<'a>(pub &'a mut Vec<u8>);

impl Output<'_> {
    #[inline(always)]
    pub fn uint(&mut self, value: impl Into<u64>) -> &mut Self {
        match value.into() {
            small @ 0..0x80 => self.0.push(small as u8),
            // Most differences of time.
            middle @ 0x80..0x4000 => self.0.extend_from_slice(
                &(middle as u16 & 0x7f | 0x80 | (middle as u16 & !0x7f) << 1).to_le_bytes(),
            ),
            large => self.large(large),
        }
        self
    }

    /// Ids and addresses, in one store: a byte at a time is a tenth of the agent's work.
    #[inline(never)]
    fn large(&mut self, value: u64) {
        if value >> 56 != 0 {
            return encode_varint(value, self.0);
        }
        let spread = |bits: u64, low: u64, by: u32| bits & low | (bits & !low) << by;
        let halves = spread(value, 0x0fff_ffff, 4);
        let groups = spread(spread(halves, 0x3fff_0000_3fff, 2), 0x007f_007f_007f_007f, 1);
        let unused = groups.leading_zeros() / 8;
        let end = self.0.len() + 8 - unused as usize;
        self.0.extend_from_slice(&(groups | 0x0080_8080_8080_8080 >> (8 * unused)).to_le_bytes());
        self.0.truncate(end);
    }

    #[inline(always)]
    pub fn int(&mut self, value: impl Into<i64>) -> &mut Self {
        let value = value.into();
        self.uint((value << 1 ^ value >> 63) as u64)
    }

    fn flags<const N: usize>(&mut self, flags: [bool; N]) -> &mut Self {
        self.uint(flags.iter().rev().fold(0u64, |bits, &flag| bits << 1 | u64::from(flag)))
    }

    fn code<T: PartialEq>(&mut self, list: &[T], value: T) -> &mut Self {
        self.uint(list.iter().take_while(|&item| *item != value).count() as u64)
    }

    fn name(&mut self, name: &Name) -> &mut Self {
        self.uint(name.bytes().len() as u64).0.extend_from_slice(name.bytes());
        self
    }

    /// The ABI takes the low three bits.
    #[inline(always)]
    fn syscall(&mut self, syscall: Syscall) -> &mut Self {
        self.uint(u64::from(syscall.nr as u32) << 3 | u64::from(syscall.abi.code()))
    }

    #[inline(always)]
    fn args(&mut self, args: &Args) -> &mut Self {
        self.uint(args.len() as u64);
        for &arg in args.iter() {
            self.int(arg as i64);
        }
        self
    }

    fn pthread_call(&mut self, call: &PthreadCall) -> &mut Self {
        self.uint(call.function.code()).uint(call.object).uint(call.other)
    }

    /// Syscalls are most of a trace. Kept apart, they need no call.
    #[inline(always)]
    pub fn body(&mut self, event: &Event) -> &mut Self {
        match &event.kind {
            Kind::SysEnter { syscall, args } => self.syscall(*syscall).args(args),
            Kind::SysExit { syscall, result } => self.syscall(*syscall).int(*result),
            _ => self.other_body(event),
        }
    }

    #[inline(never)]
    fn other_body(&mut self, event: &Event) -> &mut Self {
        match &event.kind {
            Kind::Path(path) => self.uint(path.arg).flags([path.cut]).name(&path.path),
            Kind::Switch(switch) => self
                .uint(switch.next.0)
                .code(&STATES, switch.state)
                .flags([switch.voluntary, switch.prev_quota.throttled])
                .int(switch.prev_prio)
                .int(switch.next_prio)
                .uint(switch.prev_quota.throttled_ns)
                .uint(switch.next_throttled_ns),
            Kind::Waking { target, context } => {
                let (code, detail): (u8, u32) = match *context {
                    WakeContext::Task => (0, 0),
                    WakeContext::SoftIrq(vector) => (1, vector.into()),
                    WakeContext::TimerIrq => (2, 0),
                    WakeContext::DeviceIrq(line) => (3, line),
                    WakeContext::OtherIrq => (4, 0),
                    WakeContext::Unknown => (5, 0),
                };
                self.uint(target.0).uint(code).uint(detail)
            }
            Kind::Wakeup { queue, new, quota } => {
                self.uint(queue.0).flags([*new, quota.throttled]).uint(quota.throttled_ns)
            }
            Kind::Migrate { from, to, behind, throttled_ns } => self
                .uint(from.0)
                .uint(to.0)
                .uint(behind.map_or(0, |tid| u64::from(tid.0) + 1))
                .uint(*throttled_ns),
            Kind::Thread(info) => self
                .uint(info.pid.0)
                .uint(info.ppid.0)
                .uint(info.ns_tid.unwrap_or_default().0)
                .uint(info.start.0)
                .uint(info.cgroup.0)
                .flags([info.traced, info.kernel, info.born, info.process_moved])
                .name(&info.comm),
            Kind::Status(status) => {
                self.code(&STATES, status.state).uint(status.cpu.0).flags([status.call.is_some()]);
                match &status.call {
                    Some((syscall, args)) => self.syscall(*syscall).args(args),
                    None => self,
                }
            }
            Kind::Program(program) => {
                self.flags([program.cut]).name(&program.exe).uint(program.args.len() as u64);
                program.args.iter().fold(self, |out, arg| out.name(arg))
            }
            Kind::Fork { child } => self.uint(child.0),
            Kind::Exec { old_tid, filename } => self.uint(old_tid.0).name(filename),
            Kind::Rename { comm } => self.name(comm),
            Kind::Exit { status } => self.uint(*status),
            Kind::Cgroup { id, path } => self.uint(id.0).name(path),
            Kind::Irq { line, name } => self.uint(*line).name(name),
            Kind::Loss(loss) => {
                self.code(&CAUSES, loss.cause)
                    .flags([loss.all_cpus])
                    .uint(loss.until.since(event.ts));
                loss.counts.to_array().into_iter().fold(self, |out, count| out.uint(count))
            }
            Kind::Ran { ns } => self.uint(*ns),
            Kind::Object { id, object } => self
                .uint(id.0)
                .name(&object.path)
                .name(&object.build_id)
                .uint(object.text.start)
                .uint(object.text.end),
            Kind::Location { id, location } => {
                self.uint(id.0)
                    .uint(location.object.0)
                    .uint(location.address)
                    .flags([location.function_start.is_some()]);
                location.function_start.into_iter().for_each(|start| _ = self.uint(start));
                self.uint(location.frames.len() as u64);
                location.frames.iter().fold(self, |out, frame| {
                    out.name(&frame.function).name(&frame.file).uint(frame.line)
                })
            }
            Kind::Stack { id, stack } => {
                self.uint(id.0).flags([stack.cut]).uint(stack.locations.len() as u64);
                stack.locations.iter().fold(self, |out, location| out.uint(location.0))
            }
            Kind::Sample { stack } | Kind::OffCpu { stack } | Kind::WaitSite { stack } => {
                self.uint(stack.0)
            }
            Kind::FutexWait(wait) => {
                self.uint(wait.word).flags([wait.timed, wait.found, wait.owner.is_some()]);
                match wait.owner {
                    Some((kind, tid)) => self.code(&LockKind::ALL, kind).uint(tid.0),
                    None => self,
                }
            }
            Kind::FutexEnd { result, waker } => self.int(*result).uint(waker.0),
            Kind::FutexWake { word, count } => self.uint(*word).uint(*count),
            Kind::Lock { word, lock } => self
                .uint(*word)
                .uint(lock.address)
                .code(&LockKind::ALL, lock.kind)
                .flags([lock.internal])
                .name(&lock.symbol),
            Kind::PthreadEnter(call) => self.pthread_call(call),
            Kind::PthreadExit { call, result } => self.pthread_call(call).int(*result),
            Kind::ThreadPointer { address } => self.uint(*address),
            Kind::OwnPacket { target } => self.uint(target.0),
            Kind::MessageBytes { bytes } => self.uint(*bytes),
            Kind::SysEnter { .. } | Kind::SysExit { .. } | Kind::Probed | Kind::Tick => self,
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    /// No command line that fits the capture limit has more arguments, and no stack more frames.
    const LONGEST_LIST: usize = 4096;

    #[inline]
    pub fn uint<T: TryFrom<u64>>(&mut self) -> Result<T, Malformed> {
        let value = match self.0 {
            [small @ 0..0x80, rest @ ..] => {
                self.0 = rest;
                u64::from(*small)
            }
            _ => decode_varint(&mut self.0).map_err(|_| Malformed)?,
        };
        T::try_from(value).map_err(|_| Malformed)
    }

    #[inline]
    pub fn int<T: TryFrom<i64>>(&mut self) -> Result<T, Malformed> {
        let value: u64 = self.uint()?;
        T::try_from((value >> 1) as i64 ^ -((value & 1) as i64)).map_err(|_| Malformed)
    }

    /// A length, and that many bytes.
    pub fn bytes(&mut self) -> Result<&'a [u8], Malformed> {
        let len: usize = self.uint()?;
        self.0.split_off(..len).ok_or(Malformed)
    }

    fn list<T>(
        &mut self,
        item: impl Fn(&mut Self) -> Result<T, Malformed>,
    ) -> Result<Vec<T>, Malformed> {
        let count = Some(self.uint()?)
            .filter(|&count: &usize| count <= Self::LONGEST_LIST)
            .ok_or(Malformed)?;
        (0..count).map(|_| item(self)).collect()
    }

    fn name(&mut self) -> Result<Name, Malformed> {
        self.bytes().map(Name::new)
    }

    fn flags<const N: usize>(&mut self) -> Result<[bool; N], Malformed> {
        let bits: u64 = self.uint()?;
        Ok(std::array::from_fn(|bit| bits >> bit & 1 != 0))
    }

    fn code<T: Copy>(&mut self, list: &[T]) -> Result<T, Malformed> {
        list.get(self.uint::<usize>()?).copied().ok_or(Malformed)
    }

    #[inline]
    fn syscall(&mut self) -> Result<Syscall, Malformed> {
        let value: u64 = self.uint()?;
        let abi = *Abi::ALL.get(value as usize & 7).ok_or(Malformed)?;
        Ok(Syscall { abi, nr: (value >> 3) as i32 })
    }

    #[inline]
    fn args(&mut self) -> Result<Args, Malformed> {
        let mut values = [0; 6];
        let values = values.get_mut(..self.uint()?).ok_or(Malformed)?;
        for value in values.iter_mut() {
            *value = self.int::<i64>()? as u64;
        }
        Ok(Args::new(values.iter().copied()))
    }

    fn pthread_call(&mut self) -> Result<PthreadCall, Malformed> {
        let function = Function::from_code(self.uint()?).ok_or(Malformed)?;
        Ok(PthreadCall { function, object: self.uint()?, other: self.uint()? })
    }

    /// The body of a record of type `tag`, which is from 1 to below [`Kind::COUNT`], at time `ts`.
    #[inline]
    pub fn body(&mut self, tag: u8, ts: Time) -> Result<Kind, Malformed> {
        Ok(match tag {
            1 => Kind::SysEnter { syscall: self.syscall()?, args: self.args()? },
            2 => Kind::SysExit { syscall: self.syscall()?, result: self.int()? },
            4 => {
                let (next, state) = (Tid(self.uint()?), self.code(&STATES)?);
                let [voluntary, throttled] = self.flags()?;
                Kind::Switch(Switch {
                    next,
                    state,
                    voluntary,
                    prev_prio: self.int()?,
                    next_prio: self.int()?,
                    prev_quota: Quota { throttled, throttled_ns: self.uint()? },
                    next_throttled_ns: self.uint()?,
                })
            }
            5 => {
                let (target, code, detail): (_, u8, u32) =
                    (Tid(self.uint()?), self.uint()?, self.uint()?);
                let context = match code {
                    0 => WakeContext::Task,
                    1 => WakeContext::SoftIrq(detail as u8),
                    2 => WakeContext::TimerIrq,
                    3 => WakeContext::DeviceIrq(detail),
                    4 => WakeContext::OtherIrq,
                    _ => WakeContext::Unknown,
                };
                Kind::Waking { target, context }
            }
            6 => {
                let (queue, [new, throttled]) = (Cpu(self.uint()?), self.flags()?);
                Kind::Wakeup { queue, new, quota: Quota { throttled, throttled_ns: self.uint()? } }
            }
            _ => self.rare_body(tag, ts)?,
        })
    }

    fn rare_body(&mut self, tag: u8, ts: Time) -> Result<Kind, Malformed> {
        Ok(match tag {
            3 => {
                let (arg, [cut]) = (self.uint()?, self.flags()?);
                Kind::Path(PathArg { arg, cut, path: self.name()? })
            }
            7 => Kind::Migrate {
                from: Cpu(self.uint()?),
                to: Cpu(self.uint()?),
                behind: self.uint::<u64>()?.checked_sub(1).map(|tid| Tid(tid as u32)),
                throttled_ns: self.uint()?,
            },
            8 => {
                let (pid, ppid) = (Tid(self.uint()?), Tid(self.uint()?));
                let ns_tid = Some(Tid(self.uint()?)).filter(|tid| tid.0 != 0);
                let (start, cgroup) = (Time(self.uint()?), CgroupId(self.uint()?));
                let ([traced, kernel, born, process_moved], comm) = (self.flags()?, self.name()?);
                Kind::Thread(Box::new(ThreadInfo {
                    pid,
                    ppid,
                    ns_tid,
                    start,
                    cgroup,
                    comm,
                    traced,
                    kernel,
                    born,
                    process_moved,
                }))
            }
            9 => {
                let (state, cpu, [in_call]) =
                    (self.code(&STATES)?, Cpu(self.uint()?), self.flags()?);
                let call = if in_call { Some((self.syscall()?, self.args()?)) } else { None };
                Kind::Status(Box::new(Status { state, cpu, call }))
            }
            10 => {
                let ([cut], exe, args) = (self.flags()?, self.name()?, self.list(Self::name)?);
                Kind::Program(Arc::new(Program { exe, args, cut }))
            }
            11 => Kind::Fork { child: Tid(self.uint()?) },
            12 => Kind::Exec { old_tid: Tid(self.uint()?), filename: self.name()? },
            13 => Kind::Rename { comm: self.name()? },
            14 => Kind::Exit { status: self.uint()? },
            15 => Kind::Cgroup { id: CgroupId(self.uint()?), path: self.name()? },
            16 => Kind::Irq { line: self.uint()?, name: self.name()? },
            17 => {
                let (cause, [all_cpus]) = (self.code(&CAUSES)?, self.flags()?);
                let until = ts.plus(self.uint()?);
                let mut counts = [0; 8];
                for count in &mut counts {
                    *count = self.uint()?;
                }
                let counts = LossCounts::from_array(counts);
                Kind::Loss(Box::new(Loss { cause, until, all_cpus, counts }))
            }
            18 => Kind::Ran { ns: self.uint()? },
            19 => {
                let (id, path, build_id) = (ObjectId(self.uint()?), self.name()?, self.name()?);
                Kind::Object {
                    id,
                    object: Arc::new(Object { path, build_id, text: self.uint()?..self.uint()? }),
                }
            }
            20 => {
                let (id, object, address) =
                    (LocationId(self.uint()?), ObjectId(self.uint()?), self.uint()?);
                let [has_start] = self.flags()?;
                let function_start = has_start.then(|| self.uint()).transpose()?;
                let frames = self.list(|input| {
                    Ok(Frame { function: input.name()?, file: input.name()?, line: input.uint()? })
                })?;
                Kind::Location {
                    id,
                    location: Arc::new(Location { object, address, frames, function_start }),
                }
            }
            21 => {
                let (id, [cut]) = (StackId(self.uint()?), self.flags()?);
                let locations = self.list(|input| input.uint().map(LocationId))?;
                Kind::Stack { id, stack: Arc::new(Stack { locations, cut }) }
            }
            22 => Kind::Sample { stack: StackId(self.uint()?) },
            23 => Kind::OffCpu { stack: StackId(self.uint()?) },
            24 => {
                let (word, [timed, found, is_owned]) = (self.uint()?, self.flags()?);
                let owner = if is_owned {
                    Some((self.code(&LockKind::ALL)?, Tid(self.uint()?)))
                } else {
                    None
                };
                Kind::FutexWait(FutexWait { word, timed, owner, found })
            }
            25 => Kind::FutexEnd { result: self.int()?, waker: Tid(self.uint()?) },
            26 => Kind::FutexWake { word: self.uint()?, count: self.uint()? },
            27 => Kind::WaitSite { stack: StackId(self.uint()?) },
            28 => {
                let (word, address, kind) =
                    (self.uint()?, self.uint()?, self.code(&LockKind::ALL)?);
                let ([internal], symbol) = (self.flags()?, self.name()?);
                Kind::Lock { word, lock: Arc::new(Lock { address, kind, symbol, internal }) }
            }
            29 => Kind::PthreadEnter(self.pthread_call()?),
            30 => Kind::PthreadExit { call: self.pthread_call()?, result: self.int()? },
            31 => Kind::ThreadPointer { address: self.uint()? },
            32 => Kind::Probed,
            33 => Kind::OwnPacket { target: Tid(self.uint()?) },
            34 => Kind::MessageBytes { bytes: self.uint()? },
            _ => return Err(Malformed),
        })
    }
}
