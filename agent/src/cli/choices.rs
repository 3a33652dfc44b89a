//! The words by which flags name the analyses' enums, with their help.

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use ktrail_analysis::{profile::By, syscalls::Grouping};

pub fn grouping() -> impl TypedValueParser<Value = Grouping> {
    one_of([
        (PossibleValue::new("thread"), Grouping::Thread),
        (PossibleValue::new("process"), Grouping::Process),
        (PossibleValue::new("cgroup"), Grouping::Cgroup),
        (PossibleValue::new("syscall"), Grouping::Syscall),
    ])
}

pub fn profile_rows() -> impl TypedValueParser<Value = By> {
    let (own_row, no_row) = (
        "An inlined function has a row of its own",
        "An inlined function counts for the one that holds it",
    );
    one_of([
        (PossibleValue::new("function").help(own_row), By::Function),
        (PossibleValue::new("symbol").help(no_row), By::Symbol),
        (PossibleValue::new("line"), By::Line),
        (PossibleValue::new("module"), By::Module),
    ])
}

fn one_of<T: Copy + Send + Sync + 'static, const N: usize>(
    choices: [(PossibleValue, T); N],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(choices.clone().map(|(word, _)| word)).try_map(move |given| {
        let choice = choices.iter().find(|(word, _)| word.matches(&given, true));
        choice.map(|&(_, value)| value).ok_or("it is none of the possible values")
    })
}
