//! The stacks of many programs that were recorded at once, and what must hold for them on any machine.

use crate::harness::*;

/// Each program's stacks, from the outside in and without kernel frames, with their samples.
pub struct Folded {
    stacks: Vec<(String, u64)>,
    pub printed: String,
}

impl Folded {
    /// Records the shell script `commands` in the folder, with `frequency` samples a second.
    pub fn record(lab: &Lab, frequency: u32) -> Self {
        let cache = format!("DEBUGINFOD_CACHE_PATH={}", lab.path("cache").display());
        let ran = lab.run(&format!(
            "env {cache} ktrail profile -F {frequency} -o trace.ktr -- sh -e commands"
        ));
        let folded = lab.run("ktrail export trace.ktr --format folded -o -").out;
        let stacks = folded.lines().map(|line| {
            let (stack, samples) = line.rsplit_once(' ').unwrap();
            let user = stack.split(';').filter(|frame| !frame.ends_with("_[k]"));
            (Vec::from_iter(user).join(";") + ";", samples.parse().unwrap())
        });
        Self { stacks: stacks.collect(), printed: ran.out + &ran.err }
    }

    pub fn of(&self, program: &str) -> Vec<&(String, u64)> {
        self.stacks.iter().filter(|it| it.0.starts_with(&format!("{program};"))).collect()
    }

    pub fn samples(&self, program: &str, matches: impl Fn(&str) -> bool) -> u64 {
        self.of(program).iter().filter(|it| matches(&it.0)).map(|it| it.1).sum()
    }

    /// Of the stacks that have `function`, which must be many, nearly all are whole and have `chain`.
    #[track_caller]
    pub fn assert_whole(&self, program: &str, function: &str, chain: &str) {
        let has_function = |stack: &str| stack.contains(&format!(";{function};"));
        let is_right = |it: &str| has_function(it) && it.contains(chain) && !it.contains("[cut]");
        let (all, right) = (self.samples(program, has_function), self.samples(program, is_right));
        assert!(all >= 5 && right * 10 >= all * 9, "{chain} in {:#?}", self.of(program));
    }

    #[track_caller]
    pub fn assert_none(&self, program: &str, text: &str) {
        let found = self.samples(program, |stack| stack.contains(text));
        assert!(found == 0 && !self.of(program).is_empty(), "{text} in {:#?}", self.of(program));
    }

    /// The modes of switches.go have run, each under its own name.
    pub fn assert_go_is_followed(&self) {
        let main = ";runtime.goexit;runtime.main;main.main";
        self.assert_whole("hot", "main.hot", &format!("{main};main.hot;"));
        let callers = "runtime.Callers;runtime.callers;runtime.systemstack;runtime.callers.func1";
        self.assert_whole(
            "system",
            "runtime.callers.func1",
            &format!("{main};main.system;{callers};"),
        );
        self.assert_whole("clock", "time.Now", &format!("{main};main.clock;time.Now;"));
        // On arm64, Go 1.19 does not find the vDSO of a recent kernel, and makes the call.
        let clocks = ["clock_gettime;", "[vdso", "runtime.walltime;"];
        let in_vdso = |stack: &str| clocks.iter().any(|it| stack.contains(it));
        let orphans = self.samples("clock", |stack| in_vdso(stack) && stack.contains("[cut]"));
        assert!(orphans * 10 < self.samples("clock", in_vdso), "{:#?}", self.of("clock"));
        self.assert_whole(
            "grow",
            "runtime.copystack",
            ";main.deep;runtime.morestack;runtime.newstack;",
        );
        for function in ["c_work", "main.callback"] {
            self.assert_whole("foreign", function, &format!("{main};main.foreign;"));
            self.assert_whole("foreign", function, ";through_c;");
        }
    }
}
