//! Chooses the few functions that say where some time went, from the stacks that it has.

use foldhash::{HashMap, HashSet};
use ktrail_trace::{Frame, Level, Name, StackId, Symbols, is_c_library, is_python_interpreter};

use super::runtimes::{is_of_language, stands_for_unnamed_code};
use crate::tally::Tally;

pub type Stacks = Tally<StackId, 4096>;

/// A function stands for some time if it is on the stack for this share of it.
const MOST: f64 = 0.5;
/// Where no function has that, the largest is named if it has this share.
const NOTABLE: f64 = 0.15;
/// How many of the program's own functions are named.
const MAX_OWN: usize = 5;

/// Where some time went.
#[derive(Clone, Debug, Default)]
pub struct Site {
    /// Innermost first, with holes where a library's inner functions are left out.
    pub functions: Vec<Name>,
    /// The line at which the innermost of the program's own spent the most time.
    pub source: Option<Frame>,
    /// The share of the time that has the first of them on its stack.
    pub share: f64,
    /// One of the functions is the program's own.
    pub has_own_code: bool,
    /// Some of the code has no names, as that of a JIT compiler may not.
    pub has_unnamed_code: bool,
}

/// Whether the function is a shared library's, or a language's own.
fn is_library(level: &Level) -> bool {
    let file = level.object.file_name();
    let file = file.text();
    file.starts_with("lib") && file.contains(".so")
        || file == "[vdso]"
        || comes_with_language(level)
}

/// A Python installation's modules are its library, and the packages that were added to it.
fn comes_with_language(Level { frame, object, .. }: &Level) -> bool {
    let file = if object.is_python() { &frame.file } else { &object.path }.text();
    ["/lib/python3", "/lib64/python3", "<frozen "].iter().any(|part| file.contains(part))
        || !object.is_python() && is_of_language(&frame.function)
}

/// Of the user part, the functions that are named, and are not the C library's or an interpreter's.
pub fn telling(symbols: &Symbols, stack: StackId) -> Vec<Level<'_>> {
    let tells = |level: &Level| {
        level.is_named
            && !level.object.is_kernel()
            && !is_c_library(&level.object.path)
            && level.frame.function.bytes() != b"_start"
            && !level.frame.function.bytes().ends_with(b"@plt")
            && !stands_for_unnamed_code(&level.frame.function)
    };
    let mut levels = Vec::from_iter(symbols.levels(stack).filter(tells));
    if levels.iter().any(|level| level.object.is_python()) {
        levels.retain(|level| !is_python_interpreter(&level.object.path));
    }
    levels
}

pub fn own_function(symbols: &Symbols, stack: StackId) -> Option<Name> {
    telling(symbols, stack).into_iter().find(|level| !is_library(level)).map(|it| it.frame.function)
}

/// The innermost function that has most of the time, and its callers. If it is a library's, the
/// callers are the program's own.
pub fn site(symbols: &Symbols, stacks: &Stacks) -> Site {
    let ranked = stacks.ranked();
    let whole = ranked.iter().map(|it| it.1.ns as f64).sum::<f64>().max(1.0);
    let stacks = Vec::from_iter(ranked.iter().map(|it| (telling(symbols, it.0), it.1.ns as f64)));
    // For each function: its time, and that time weighted by its distance from the innermost frame.
    let mut totals: HashMap<&Name, (f64, f64)> = HashMap::default();
    for (levels, ns) in &stacks {
        let mut seen = HashSet::default();
        for (depth, level) in
            levels.iter().enumerate().filter(|it| seen.insert(&it.1.frame.function))
        {
            let total = totals.entry(&level.frame.function).or_default();
            *total = (total.0 + ns, total.1 + ns * depth as f64);
        }
    }
    let largest = totals.values().map(|total| total.0).fold(0.0, f64::max);
    let enough = (largest * 0.9).clamp(whole * NOTABLE, whole * MOST);
    let candidates = totals.iter().filter(|(_, total)| total.0 >= enough);
    let innermost =
        candidates.min_by(|a, b| (a.1.1 / a.1.0).total_cmp(&(b.1.1 / b.1.0)).then(a.0.cmp(b.0)));
    let unnamed = ranked.iter().filter(|it| {
        let mut levels = symbols
            .levels(it.0)
            .filter(|it| !it.object.is_kernel() && !is_c_library(&it.object.path));
        let own = levels.find(|it| {
            !is_of_language(&it.frame.function) || stands_for_unnamed_code(&it.frame.function)
        });
        own.is_some_and(|it| !it.is_named || stands_for_unnamed_code(&it.frame.function))
    });
    let has_unnamed_code = unnamed.map(|it| it.1.ns as f64).sum::<f64>() >= whole * MOST;
    let Some((&function, &(ns, _))) = innermost else {
        return Site { has_unnamed_code, ..Site::default() };
    };
    let (mut chains, mut lines) = (Tally::<_, 256>::default(), Tally::<_, 256>::default());
    for (levels, ns) in &stacks {
        if let Some(at) = levels.iter().position(|level| level.frame.function == *function) {
            let (names, own) = chain(&levels[at..]);
            chains.add(names, *ns as u64);
            lines.add((own.function.clone(), own.file.clone(), own.line), *ns as u64);
        }
    }
    let functions = chains.ranked().into_iter().next().map(|it| it.0).unwrap_or_default();
    let lines = lines.ranked().into_iter().map(|((function, file, line), _)| Frame {
        function,
        file,
        line,
    });
    let source = lines.take(1).find(|it| it.line > 0 && functions.contains(&it.function));
    // Every program has a `main`, so without its line that name tells nothing.
    let is_own = |level @ Level { frame, .. }: &Level| {
        !is_library(level)
            && functions.contains(&frame.function)
            && (frame.line > 0 || frame.function.bytes() != b"main")
    };
    let is_packaged = |level: &Level| level.frame.file.text().contains("-packages/");
    let has_own_code = stacks.iter().flat_map(|(levels, _)| levels).any(|level| {
        is_own(level) || is_packaged(level) && functions.contains(&level.frame.function)
    });
    Site { functions, source, has_own_code, share: ns / whole, has_unnamed_code }
}

/// Those of `stacks` that lack one of the two innermost functions of `site`. The first may be a library's.
pub fn elsewhere(symbols: &Symbols, stacks: &Stacks, site: &Site) -> Stacks {
    let mut others = Stacks::default();
    for (stack, sum) in stacks.ranked() {
        let lacks =
            |function: &Name| symbols.levels(stack).all(|it| it.frame.function != *function);
        if site.functions.iter().take(2).any(lacks) {
            others.add(stack, sum.ns);
        }
    }
    others
}

/// The names to show of some levels, and the innermost frame that is the program's own.
fn chain<'a>(levels: &'a [Level]) -> (Vec<Name>, &'a Frame) {
    let own = levels.iter().position(|level| !is_library(level));
    // A Python program may be installed as a package, and so have no code of its own.
    let is_shown =
        |level: &&Level| !comes_with_language(level) || own.is_none() && level.object.is_python();
    let own = own.unwrap_or(0);
    let callers = levels[own + 1..].iter().filter(is_shown);
    let shown = levels[own.saturating_sub(1)..=own].iter().chain(callers);
    let mut names = Vec::from_iter(shown.map(|level| level.frame.function.clone()));
    names.dedup();
    let main = names.iter().position(|name| name.bytes() == b"main");
    names.truncate(main.map_or(usize::MAX, |at| at + 1).min(MAX_OWN + usize::from(own > 0)));
    (names, &levels[own].frame)
}
