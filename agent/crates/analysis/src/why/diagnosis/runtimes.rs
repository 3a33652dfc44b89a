//! What the functions on a stack tell of a language's runtime: that it is there, that it collects
//! garbage, or that a wait is for one of its locks.

use ktrail_trace::{Level, Name, StackId, Symbols};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Runtime {
    Go,
    Jvm,
    Node,
    Python,
}

/// A lock that a runtime builds on a condition variable or a semaphore, so that the kernel sees no lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum RuntimeLock {
    Gil,
    JavaMonitor,
    /// `threading.Lock` or `RLock`.
    PythonLock,
}

/// What one stack shows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Signs {
    pub runtime: Option<Runtime>,
    /// The collector runs here, or is waited for.
    pub collector: Option<Runtime>,
    pub lock: Option<RuntimeLock>,
    /// One of the innermost functions has the word "lock" or "mutex" in its name.
    pub mentions_lock: bool,
    /// The kernel is handling a page fault.
    pub is_faulting: bool,
    /// That fault is for a page in swap. With zram or zswap, all of its cost is time on a CPU.
    pub is_swapping: bool,
    /// The kernel is handing a request to a disk.
    pub is_submitting: bool,
}

enum Sign {
    Runs(Runtime),
    Collects(Runtime),
    Locks(RuntimeLock),
}

const ENTERS_MONITOR: [&str; 2] = ["ObjectMonitor::enter", "ObjectMonitor::EnterI"];

/// How the names of functions begin.
const SIGNS: &[(Sign, &[&str])] = {
    use {Runtime::*, Sign::*};
    &[
        (
            Runs(Go),
            &[
                "runtime.futex",
                "runtime.goexit",
                "runtime.mstart",
                "runtime.mcall",
                "runtime.netpoll",
            ],
        ),
        (Runs(Jvm), &["JavaThread::", "Thread::call_run", "JavaCalls::", "os::Platform"]),
        (Runs(Node), &["node::", "v8::"]),
        (Runs(Python), &["_PyEval_", "PyEval_", "Py_RunMain"]),
        (
            Collects(Go),
            &[
                "runtime.gcBgMarkWorker",
                "runtime.gcDrain",
                "runtime.gcAssistAlloc",
                "runtime.gcStart",
                "runtime.gcMark",
                "runtime.markroot",
                "runtime.scanobject",
                "runtime.bgsweep",
                "runtime.sweepone",
                "runtime.wbBufFlush",
            ],
        ),
        (
            Collects(Jvm),
            &[
                "VM_GenCollect",
                "VM_SerialCollect",
                "VM_SerialGC",
                "VM_Parallel",
                "VM_G1",
                "VM_CollectFor",
                "VM_Shenandoah",
                "VM_Z",
                "GangWorker::",
                "WorkerThread::run",
                "ConcurrentGCThread::run",
            ],
        ),
        (
            Collects(Node),
            &[
                "v8::internal::Heap::CollectGarbage",
                "v8::internal::Scavenger",
                "v8::internal::MarkCompactCollector",
                "v8::internal::IncrementalMarking",
                "v8::internal::ConcurrentMarking",
            ],
        ),
        (Collects(Python), &["gc_collect_main", "_PyGC_Collect", "_Py_RunGC", "PyGC_Collect"]),
        (
            Locks(RuntimeLock::Gil),
            &["take_gil", "PyEval_RestoreThread", "PyEval_AcquireThread", "_PyThreadState_Attach"],
        ),
        (Locks(RuntimeLock::JavaMonitor), &ENTERS_MONITOR),
    ]
};

/// How far from the innermost frame a function's name still says what a wait is for.
const TELLING_DEPTH: usize = 8;

impl Signs {
    pub fn of(symbols: &Symbols, stack: StackId) -> Self {
        let mut signs = Self::default();
        for level in symbols.levels(stack).take_while(|level| level.object.is_kernel()) {
            signs.is_faulting |= level.frame.function.bytes().ends_with(b"_fault");
            signs.is_swapping |= level.frame.function.bytes() == b"do_swap_page";
            let name = level.frame.function.text();
            signs.is_submitting |= name.starts_with("submit_bio") || name.starts_with("blk_");
        }
        let user = symbols.levels(stack).filter(|level| !level.object.is_kernel());
        for (depth, Level { frame, object, .. }) in user.enumerate() {
            let name = frame.function.bytes();
            // Python's functions take the place of the interpreter's.
            signs.runtime = object.is_python().then_some(Runtime::Python).or(signs.runtime);
            signs.mentions_lock |= depth < TELLING_DEPTH && mentions_lock(&frame.function);
            let shown =
                SIGNS.iter().filter(|it| it.1.iter().any(|it| name.starts_with(it.as_bytes())));
            for (sign, _) in shown {
                match *sign {
                    Sign::Runs(runtime) => signs.runtime = Some(runtime),
                    Sign::Collects(runtime) => signs.collector = Some(runtime),
                    Sign::Locks(lock) => signs.lock = Some(lock),
                }
            }
        }
        signs.lock =
            signs.lock.or(takes_python_lock(symbols, stack).then_some(RuntimeLock::PythonLock));
        signs
    }
}

/// Whether the function belongs to a language's standard library or runtime, which programs link in.
pub fn is_of_language(function: &Name) -> bool {
    #[rustfmt::skip]
    const STARTS: &[&str] = &[
        "std::", "core::", "alloc::", "hashbrown::", "__gnu_cxx::", "runtime.", "runtime/",
        "internal/", "syscall.", "os.", "sync.", "v8::", "node::", "uv_", "Builtins_",
        "Builtin:", "BytecodeHandler:", "Py", "_Py", "Perl_", "perl_run", "os::Platform",
        "ObjectMonitor::", "ObjectSynchronizer::", "InterpreterRuntime::", "SharedRuntime::",
        "JavaCalls::", "JavaThread::", "JVM_", "thread_entry", "thread_native_entry",
        "Thread::call_run",
    ];
    let name = function.bytes().strip_prefix(b"<").unwrap_or(function.bytes());
    STARTS.iter().any(|start| name.starts_with(start.as_bytes()))
}

/// A bytecode interpreter's frames look the same for every function that it runs.
pub fn stands_for_unnamed_code(function: &Name) -> bool {
    let name = function.text();
    name.ends_with("EntryTrampoline") || name == "Interpreter" || name.starts_with("StubRoutines")
}

pub fn is_in_java_monitor(symbols: &Symbols, stack: StackId) -> bool {
    let user = symbols.levels(stack).filter(|level| !level.object.is_kernel());
    let mut inner = user.take(2 * TELLING_DEPTH);
    inner.any(|it| {
        ENTERS_MONITOR.iter().any(|start| it.frame.function.bytes().starts_with(start.as_bytes()))
    })
}

/// Python builds its conditions, queues and joins on its lock, in these modules. Any other code
/// that waits for one means it as a lock.
fn takes_python_lock(symbols: &Symbols, stack: StackId) -> bool {
    const WAITING_MODULES: [&str; 4] =
        ["/threading.py", "/queue.py", "/concurrent/futures/", "/multiprocessing/"];
    const ACQUIRERS: [&str; 3] =
        ["PyThread_acquire_lock", "_PyMutex_Lock", "_PyRecursiveMutex_Lock"];
    let mut is_acquiring = false;
    let caller = symbols.levels(stack).find(|level| {
        is_acquiring |=
            ACQUIRERS.iter().any(|start| level.frame.function.text().starts_with(start));
        level.object.is_python()
    });
    is_acquiring
        && caller.is_some_and(|it| {
            !WAITING_MODULES.iter().any(|module| it.frame.file.text().contains(module))
        })
}

/// "Block", "clock" and "unlock" are other words.
fn mentions_lock(function: &Name) -> bool {
    let name = function.text();
    name.contains("Lock")
        || name.contains("Mutex")
        || name
            .split(|c: char| !c.is_ascii_alphabetic())
            .any(|word| matches!(word, "lock" | "mutex"))
}

impl Runtime {
    pub fn name(self) -> &'static str {
        match self {
            Self::Go => "Go",
            Self::Jvm => "the JVM",
            Self::Node => "Node",
            Self::Python => "Python",
        }
    }

    /// The runtime's own means of showing what the kernel cannot.
    pub fn tool_for_waits(self) -> &'static str {
        match self {
            Self::Go => "Go's block and mutex profiles (/debug/pprof), or `go tool trace`",
            Self::Jvm => "`jcmd PID Thread.print`, or a flight recording",
            Self::Node => "`node --inspect`, or async_hooks",
            Self::Python => {
                "printing the stacks of asyncio.all_tasks(), or from 3.14 on `python -m asyncio pstree PID`"
            }
        }
    }

    pub fn advice_on_collector(self) -> &'static str {
        match self {
            Self::Go => "allocate less, or raise GOGC; GODEBUG=gctrace=1 shows each collection",
            Self::Jvm => {
                "run with -Xlog:gc to see what starts each one; then a larger heap, or another collector"
            }
            Self::Node => {
                "allocate less, or raise --max-semi-space-size; --trace-gc shows each collection"
            }
            Self::Python => "keep fewer objects, or use gc.freeze or gc.set_threshold",
        }
    }

    /// What must be done to have its functions named.
    pub fn flags_for_names(self) -> Option<&'static str> {
        match self {
            Self::Jvm => Some(
                "java -XX:+PreserveFramePointer, and `jcmd PID Compiler.perfmap` once the code is hot",
            ),
            Self::Node => Some("node --perf-basic-prof --interpreted-frames-native-stack"),
            Self::Go | Self::Python => None,
        }
    }
}
