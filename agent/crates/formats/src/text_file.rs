//! Small files of lines that people write.

use std::io::{self, Read};

/// Reads all of it, unless it is larger than `most_mib`. It is UTF-8, or what its byte-order mark
/// says. Bytes that are invalid show as U+FFFD.
pub fn read(input: impl Read, most_mib: u64) -> io::Result<String> {
    let (mut bytes, most) = (Vec::new(), most_mib << 20);
    if input.take(most + 1).read_to_end(&mut bytes)? as u64 > most {
        return Err(io::Error::other(format!("it is larger than the limit of {most_mib} MiB")));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// The lines that are neither blank nor `#` comments, trimmed, with their numbers.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text.lines().flat_map(|line| line.split('\r')).map(str::trim);
    (1..).zip(lines).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}
