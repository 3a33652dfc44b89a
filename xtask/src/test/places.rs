//! Where each test runs, as `tests/places.txt` says.

use anyhow::{Context, Result, anyhow, ensure};
use clap::ValueEnum;

use super::runner::Test;
use crate::kernels::Kernel;

pub const PLACES: &str = include_str!("../../../tests/places.txt");

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Place {
    /// On this machine, beside other tests.
    Shared,
    /// On this machine, while nothing else runs.
    Alone,
    Vm(Kernel),
    /// In the whole Debian of `cargo xtask system`.
    System,
    /// In `cargo xtask vm -k 6.12-arm64`, whose build is optimised.
    Arm64Suite,
}

struct Rule<'a> {
    place: Place,
    /// The tests make sense in no other VM than those that such rules list.
    is_exclusive: bool,
    /// The rule holds for the tests whose names begin with this.
    prefix: &'a str,
}

pub struct Places<'a>(Vec<Rule<'a>>);

impl<'a> Places<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let mut rules = Vec::new();
        for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let (places, prefix) =
                line.rsplit_once(' ').with_context(|| format!("'{line}' has no place"))?;
            let is_exclusive = places.starts_with("only ");
            for word in places.split_whitespace().skip(is_exclusive.into()) {
                let place = match word {
                    "alone" => Place::Alone,
                    "system" => Place::System,
                    "arm64-suite" => Place::Arm64Suite,
                    kernel => Place::Vm(Kernel::from_str(kernel, false).map_err(|e| anyhow!(e))?),
                };
                rules.push(Rule { place, is_exclusive, prefix });
            }
        }
        Ok(Self(rules))
    }

    /// Refuses a line that matches none of `tests`, so that renaming a test cannot drop it from a VM.
    pub fn check(&self, tests: &[Test]) -> Result<()> {
        for Rule { prefix, .. } in &self.0 {
            let matches = tests.iter().any(|test| test.name.starts_with(prefix));
            ensure!(matches, "tests/places.txt names {prefix}, which is no test");
        }
        Ok(())
    }

    fn of(&self, test: &Test) -> impl Iterator<Item = &Rule<'a>> {
        self.0.iter().filter(|rule| test.name.starts_with(rule.prefix))
    }

    pub fn is_only_elsewhere(&self, test: &Test, kernel: Kernel) -> bool {
        let places = Vec::from_iter(self.of(test).filter(|it| it.is_exclusive).map(|it| it.place));
        let here = if kernel == Kernel::Arm64 { Place::Arm64Suite } else { Place::Vm(kernel) };
        !places.is_empty() && !places.contains(&here)
    }

    pub fn runs(&self, test: &Test, place: Place) -> bool {
        let is_listed = |place| self.of(test).any(|rule| rule.place == place);
        match place {
            Place::Shared => !test.needs_vm && !is_listed(Place::Alone),
            Place::Alone => !test.needs_vm && is_listed(Place::Alone),
            Place::Vm(Kernel::Lts612) if self.of(test).all(|rule| rule.place == Place::Alone) => {
                test.needs_vm
            }
            Place::Vm(_) | Place::System | Place::Arm64Suite => is_listed(place),
        }
    }
}

/// The other tests need tools that a VM lacks.
pub fn can_run_in_vm(test: &Test) -> bool {
    test.name.starts_with("suite::") && !test.name.contains("::host::")
        || test.name.starts_with("files::architectures::")
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: Place = Place::Vm(Kernel::Lts61);
    const NEW: Place = Place::Vm(Kernel::Lts612);

    fn test(name: &str, needs_vm: bool) -> Test {
        Test { name: name.into(), program: "".into(), folder: "".into(), needs_vm }
    }

    #[test]
    fn every_test_runs_somewhere_and_none_that_needs_a_vm_runs_here() {
        let cases: [(_, &[Place]); 6] = [
            (test("plain", false), &[Place::Shared]),
            (test("timed::here", false), &[Place::Alone]),
            (test("timed::everywhere", false), &[Place::Alone, OLD, NEW]),
            (test("timed::machine", true), &[NEW]),
            (test("old::machine", true), &[OLD]),
            (test("old::plain", false), &[Place::Shared, OLD]),
        ];
        let text = "# A comment\n\nalone timed::\n6.1 6.12  timed::every\n6.1 old::\n";
        let places = Places::parse(text).unwrap();
        for (test, expected) in cases {
            let mut found = vec![Place::Shared, Place::Alone, OLD, NEW];
            found.retain(|&place| places.runs(&test, place));
            assert_eq!(found, expected, "{}", test.name);
        }
    }

    #[test]
    fn a_line_that_names_no_test_or_no_place_is_refused() {
        for text in ["6.1 renamed", "5.4 kept", "kept"] {
            let checked =
                Places::parse(text).and_then(|places| places.check(&[test("kept", false)]));
            assert!(checked.is_err(), "{text}");
        }
    }
}
