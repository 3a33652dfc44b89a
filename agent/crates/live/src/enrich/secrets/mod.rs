//! Masks passwords and tokens in command lines, before a trace holds them.
//!
//! Masking goes by pattern. An argument may be a whole shell script or a retitled process's line,
//! so each rule looks inside arguments as well as at them.

mod names;
#[cfg(test)]
mod tests;

use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use ktrail_trace::{Kind, Name};
use names::{Flag, Secrecy, is_header, is_token, program_flags, secrecy};

/// What stands in the place of a secret.
const MASK: &str = "[masked]";

/// Masks events, and counts the secrets for another thread to read.
#[derive(Clone, Default)]
pub struct Masker(Arc<AtomicU64>);

impl Masker {
    pub fn mask(&self, event: &mut Kind) {
        let count = match event {
            Kind::Program(program) => {
                let program = Arc::make_mut(program);
                mask_arguments(&mut program.args, program.cut)
            }
            Kind::Path(path) => mask_path(&mut path.path, path.cut),
            Kind::Exec { filename, .. } => mask_path(filename, false),
            _ => return,
        };
        self.0.fetch_add(count, Relaxed);
    }

    pub fn count(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// Masks the secrets in a command line, and returns how many there were. If the line `is_cut`, its
/// last argument may end in the middle of one.
pub fn mask_arguments(args: &mut [Name], is_cut: bool) -> u64 {
    let (mut line, mut masked, count) = (Line::default(), 0, args.len());
    for (index, arg) in args.iter_mut().enumerate() {
        let mut secrets = line.secrets_in(arg.bytes());
        secrets.extend(url_passwords(arg.bytes(), is_cut && index + 1 == count));
        masked += replace(arg, secrets);
    }
    masked
}

/// A quick test that rules out a secret in nearly every path.
#[inline]
pub fn may_be_in(path: &Name) -> bool {
    let bytes = path.bytes();
    let name = bytes.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    bytes.iter().any(|byte| b":= ".contains(byte)) || is_token(name)
}

/// Programs try their arguments as paths, so a path gets the rules of an argument. Returns how
/// many secrets it had.
pub fn mask_path(path: &mut Name, is_cut: bool) -> u64 {
    if may_be_in(path) { mask_arguments(std::slice::from_mut(path), is_cut) } else { 0 }
}

fn replace(text: &mut Name, mut secrets: Vec<Range<usize>>) -> u64 {
    secrets.retain(|secret| !secret.is_empty());
    if secrets.is_empty() {
        return 0;
    }
    secrets.sort_by_key(|secret| secret.start);
    let (mut kept, mut end, mut count) = (Vec::new(), None, 0);
    for secret in secrets {
        if end.is_none_or(|end| secret.start > end) {
            kept.extend_from_slice(&text.bytes()[end.unwrap_or(0)..secret.start]);
            kept.extend_from_slice(MASK.as_bytes());
            count += 1;
        }
        end = end.max(Some(secret.end));
    }
    kept.extend_from_slice(&text.bytes()[end.unwrap_or(0)..]);
    *text = Name::new(kept);
    count
}

/// What the words so far say of those to come.
#[derive(Default)]
struct Line {
    /// The short options that take a secret, of the latest program that is known to have any.
    flags: &'static [Flag],
    /// The option whose value the next word is.
    open: Option<Flag>,
    /// The next argument is a script, as after `sh -c`.
    before_script: bool,
    /// The next word is the name of a setting, as after `config set`.
    before_setting: bool,
}

impl Line {
    fn secrets_in(&mut self, arg: &[u8]) -> Vec<Range<usize>> {
        let is_script = self.before_script;
        self.before_script = matches!(arg, [b'-', b'c'] | [b'-', b'a'..=b'z', .., b'c']);
        let mut secrets = assignments(arg, is_script);
        if self.open.is_some() || !is_script && arg.starts_with(b"-") && !arg.contains(&b' ') {
            secrets.extend(self.word(arg, 0..arg.len()));
        } else {
            secrets.extend(words(arg).filter_map(|word| self.word(arg, word)));
        }
        secrets.extend(runs(arg).filter(|run| is_token(&arg[run.clone()])));
        secrets.extend(find(arg, b"PRIVATE KEY-----").map(|header| header.end..arg.len()));
        secrets
    }

    /// The secret in the next word, if that is an option with one attached, or an option's value.
    fn word(&mut self, text: &[u8], range: Range<usize>) -> Option<Range<usize>> {
        let word = &text[range.clone()];
        let is_option = matches!(word, [b'-', b'-', b'a'..=b'z', ..] | [b'-', _]);
        if let Some(flag) = self.open.take().filter(|_| !is_option) {
            return flag.secret_in(text, range);
        }
        if let Some(flags) = program_flags(word) {
            self.flags = flags;
        }
        let is_setting =
            std::mem::replace(&mut self.before_setting, word.eq_ignore_ascii_case(b"set"));
        for &flag in self.flags {
            match flag.value_in(word) {
                Some([]) => {
                    self.open = flag.takes_next_word.then_some(flag);
                    return None;
                }
                Some(value) => return flag.secret_in(text, range.end - value.len()..range.end),
                None => {}
            }
        }
        let name = word.rsplit(|&byte| byte == b':').next().filter(|_| is_setting).unwrap_or(word);
        if (is_setting || word.starts_with(b"-")) && name.iter().all(is_in_name) {
            self.open = secrecy(name).map(Flag::named);
        }
        None
    }
}

fn is_in_name(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-_.".contains(byte)
}

fn is_quote(byte: &u8) -> bool {
    b"'\"".contains(byte)
}

fn find(text: &[u8], part: &[u8]) -> Option<Range<usize>> {
    text.windows(part.len()).position(|window| window == part).map(|at| at..at + part.len())
}

/// The first place from `start` on whose byte `is_end`, or the end of the text.
fn until(text: &[u8], start: usize, is_end: impl Fn(&u8) -> bool) -> usize {
    text[start..].iter().position(is_end).map_or(text.len(), |len| start + len)
}

/// The stretches of bytes that names are made of.
fn runs(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = until(text, end, is_in_name);
        end = until(text, start, |byte| !is_in_name(byte));
        (start < end).then_some(start..end)
    })
}

/// The end of the shell word at `start`, whose quoted and escaped parts may hold any byte.
fn word_end(text: &[u8], start: usize, outer_quote: Option<u8>) -> usize {
    let (mut at, mut quote) = (start, None);
    while let Some(&byte) = text.get(at) {
        match quote {
            _ if byte == b'\\' => at += 1,
            _ if Some(byte) == outer_quote => break,
            Some(open) => quote = (byte != open).then_some(open),
            None if is_quote(&byte) => quote = Some(byte),
            None if byte.is_ascii_whitespace() || b";&|".contains(&byte) => break,
            None => {}
        }
        at += 1;
    }
    at.min(text.len())
}

/// The words of a script. A quoted string may be a script too, as after `ssh HOST`, so the words
/// that begin inside one are given as well.
fn words(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let is_gap = |byte: &u8| byte.is_ascii_whitespace() || b";&|(".contains(byte);
    let starts =
        (0..text.len()).filter(move |&at| !is_gap(&text[at]) && (at == 0 || is_gap(&text[at - 1])));
    starts.map(|start| start..word_end(text, start, None))
}

/// The quote that is open at the end of `before`.
fn open_quote(before: &[u8]) -> Option<u8> {
    let step = |open, &byte| match open {
        None => Some(byte),
        Some(open) => (open != byte).then_some(open),
    };
    before.iter().filter(|byte| is_quote(byte)).fold(None, step)
}

/// The values in `NAME=value`, `"name": "value"`, `Header: value` and SQL's `PASSWORD 'value'`.
fn assignments(text: &[u8], is_script: bool) -> Vec<Range<usize>> {
    let value = |name: Range<usize>| {
        let (before, word) = (&text[..name.start], &text[name.clone()]);
        let after_spaces = |at| until(text, at, |byte| *byte != b' ');
        // Otherwise the whole argument is this assignment, and its value may hold any byte.
        let is_inner = || is_script || before.iter().any(|byte| b" \t\n?&;{('\"".contains(byte));
        let is_query_key = word == b"key" && matches!(before.last(), Some(b'?' | b'&'));
        let secrecy = || if is_query_key { Some(Secrecy::Likely) } else { secrecy(word) };
        let next = after_spaces(name.end);
        let value = match &text[name.end..] {
            [b'=', ..] if is_inner() => {
                name.end + 1..word_end(text, name.end + 1, open_quote(before))
            }
            [b'=', ..] => name.end + 1..text.len(),
            [b'"' | b'\'', b':', ..] | [b'\\', b'"', b':', ..] => {
                quoted(text, after_spaces(until(text, name.end, |byte| *byte == b':') + 1))?
            }
            [b':', next, ..] if *next == b' ' || is_header(word) => {
                let start = after_spaces(name.end + 1);
                let quote = open_quote(before).filter(|_| is_inner());
                let end = until(text, start, |&byte| Some(byte) == quote || byte == b'\n');
                start + scheme_len(&text[start..end])..end
            }
            [b' ', ..]
                if word == b"Bearer" && before.last().is_none_or(|byte| b"='\"".contains(byte)) =>
            {
                return Some(next..word_end(text, next, open_quote(before)));
            }
            [b' ', ..] if word.eq_ignore_ascii_case(b"by") => {
                return quoted(text, next)
                    .filter(|_| before.to_ascii_lowercase().ends_with(b"identified "));
            }
            [b' ', ..] if text.get(next) == Some(&b'=') => quoted(text, after_spaces(next + 1))?,
            [b' ', ..] if word.eq_ignore_ascii_case(b"password") => quoted(text, next)?,
            _ => return None,
        };
        secrecy()?.covers(&text[value.clone()]).then_some(value)
    };
    runs(text).filter_map(value).collect()
}

/// The length of the word, such as `Bearer `, that an HTTP credential begins with.
fn scheme_len(value: &[u8]) -> usize {
    let has = |scheme: &&str| {
        value.get(..scheme.len()).is_some_and(|it| it.eq_ignore_ascii_case(scheme.as_bytes()))
    };
    ["bearer ", "basic ", "token "].into_iter().find(has).map_or(0, str::len)
}

/// What lies between the quotes of the string at `start`. A script may have escaped them.
fn quoted(text: &[u8], start: usize) -> Option<Range<usize>> {
    let opening = start + usize::from(text.get(start) == Some(&b'\\'));
    let quote = *text.get(opening).filter(|byte| is_quote(byte))?;
    let is_closing =
        |&at: &usize| text[at] == quote && (text[at - 1] == b'\\') == (opening > start);
    let closing = (opening + 1..text.len()).find(is_closing);
    Some(opening + 1..closing.map_or(text.len(), |closing| closing - (opening - start)))
}

/// The credentials in `scheme://user:password@host`, `https://token@host` and Go's
/// `user:password@tcp(host)`. A URL that was made into a path has only one slash.
fn url_passwords(text: &[u8], is_cut: bool) -> Vec<Range<usize>> {
    const SHORTEST_BARE_TOKEN: usize = 20;
    let (mut passwords, mut from) = (Vec::new(), 0);
    while let Some(separator) = find(&text[from..], b":/") {
        let has_both_slashes = text.get(from + separator.end) == Some(&b'/');
        from += separator.end + usize::from(has_both_slashes);
        let word = &text[from..until(text, from, u8::is_ascii_whitespace)];
        let url = &word[..find(word, b"://").map_or(word.len(), |next| next.start)];
        let (colon, first_at_sign) =
            (until(url, 0, |byte| b":/?[".contains(byte)), until(url, 0, |&byte| byte == b'@'));
        if url.get(colon) != Some(&b':') {
            let is_token = (SHORTEST_BARE_TOKEN..colon).contains(&first_at_sign);
            passwords.extend(is_token.then_some(from..from + first_at_sign));
            continue;
        }
        // People leave `/`, `#` and `@` unescaped in passwords. So only a port rules one out, or
        // the path in `git@host:path/name@tag`.
        let digits = until(url, colon + 1, |byte| !byte.is_ascii_digit());
        let is_port = digits > colon + 1 && matches!(url.get(digits), Some(b'/' | b'?' | b','));
        let at_sign = url.iter().rposition(|&byte| byte == b'@');
        let end = at_sign.or((is_cut && from + url.len() == text.len()).then_some(url.len()));
        let is_path = |end| first_at_sign < colon && url[colon..end].contains(&b'/');
        let end = end.filter(|&end| end > colon && !is_port && !is_path(end));
        passwords.extend(end.map(|end| from + colon + 1..from + end));
    }
    if let Some(host) = find(text, b"@tcp(") {
        let user = text[..host.start].iter().rposition(|byte| b" =".contains(byte)).unwrap_or(0);
        passwords.push(until(text, user, |&byte| byte == b':') + 1..host.start);
    }
    passwords
}
