//! The names of C++ and Rust functions, as their source has them.

use std::fmt;

/// A short mangled name can stand for an enormous one.
const MAX_LEN: usize = 4096;

/// Without this check, a C function called `f` would be taken for the type `float`.
pub fn is_mangled(name: &[u8]) -> bool {
    name.starts_with(b"_Z") || is_rust(name)
}

pub fn is_rust(name: &[u8]) -> bool {
    let hashed = name.windows(20).any(|it| it.starts_with(b"17h") && it.ends_with(b"E"));
    (name.starts_with(b"_R") || name.starts_with(b"_ZN") && hashed)
        && str::from_utf8(name).is_ok_and(|name| rustc_demangle::try_demangle(name).is_ok())
}

/// A name that is not mangled, or is malformed, stays as it is.
pub fn demangled(name: &[u8]) -> String {
    let (raw, mut text) = (String::from_utf8_lossy(name), Bounded(String::new()));
    let result = if is_rust(name) {
        fmt::write(&mut text, format_args!("{:#}", rustc_demangle::demangle(&raw)))
    } else if let Some(Ok(symbol)) = is_mangled(name).then(|| cpp_demangle::Symbol::new(name)) {
        symbol.structured_demangle(&mut text, &Default::default())
    } else {
        Err(fmt::Error)
    };
    if result.is_err() && text.0.len() < MAX_LEN {
        return raw.into_owned();
    }
    thunk_target(&text.0).map(|target| format!("thunk to {target}")).unwrap_or(text.0)
}

/// The function in `{virtual override thunk({offset(-8)}, FUNCTION)}`.
fn thunk_target(name: &str) -> Option<&str> {
    let (_, rest) = name.strip_prefix("{virtual override thunk(")?.split_once("}, ")?;
    rest.strip_suffix(")}")
}

struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        (self.0.len() < MAX_LEN).then(|| self.0.push_str(text)).ok_or(fmt::Error)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_mangled_names_are_demangled() {
        let names = ["f", "Pi", "ZN3fooE", "_Z!", "_Z1fi", "_ZN3foo3bar17h0123456789abcdefE"];
        assert_eq!(
            names.map(|name| super::demangled(name.as_bytes())),
            ["f", "Pi", "ZN3fooE", "_Z!", "f(int)", "foo::bar"]
        );
        assert_eq!(super::demangled(b"_ZThn8_N3Job3runEv"), "thunk to Job::run()");
    }
}
