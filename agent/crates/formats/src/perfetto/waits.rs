//! What a slice says of a wait.

use ktrail_trace::{Name, Thread};

/// The name and the arguments of the thread's present wait. None if the trace says nothing of it.
pub fn describe(thread: &Thread) -> Option<(String, Vec<(&'static str, Name)>)> {
    let waiting = thread.waiting.as_ref();
    let why = waiting.and_then(|waiting| waiting.reason.as_deref());
    let call = thread.call().map(|call| Name::new(call.syscall.to_string()));
    let file = thread.resource().map(|resource| resource.label());
    let file = file.or_else(|| thread.call()?.named_path());
    let reason = why.map(|why| Name::new(why.reason.words()));
    let watched = waiting.and_then(|waiting| waiting.watched.as_ref()).map(|watched| {
        let labels = Vec::from_iter(watched.resources.iter().map(|it| it.label().bytes().to_vec()));
        Name::new(labels.join(&b", "[..]))
    });
    let words = [(" in ", &call), (" on ", &file), (" for ", &reason)].into_iter();
    let words =
        String::from_iter(words.filter_map(|(word, it)| Some(format!("{word}{}", it.as_ref()?))));
    let arguments = [
        ("syscall", call),
        ("file", file),
        ("reason", reason),
        ("subject", why.map(|why| why.subject.clone()).filter(|it| !it.is_empty())),
        ("holder", why.and_then(|why| why.holder.as_ref()).map(|it| Name::new(it.to_string()))),
        ("watching", watched),
    ];
    let arguments = arguments.into_iter().filter_map(|(name, value)| Some((name, value?)));
    (!words.is_empty()).then(|| (format!("waiting{words}"), arguments.collect()))
}
