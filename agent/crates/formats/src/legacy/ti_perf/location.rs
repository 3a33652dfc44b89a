//! A place in the source: a line, and the last 20 characters of two names at 6 bits each.

use std::fmt::{self, Write};

const ALPHABET: &[u8; 64] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ123456789./_";
const SLASH: u8 = 62;

/// Codes, padded on the left with slashes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tail([u8; 20]);

impl Tail {
    fn new(name: &[u8]) -> Self {
        let mut codes = [SLASH; 20];
        for (code, &byte) in codes.iter_mut().rev().zip(name.iter().rev()) {
            *code = match byte {
                b'a'..=b'z' => byte - b'a',
                b'A'..=b'Z' => byte - b'A' + 26,
                b'0' => b'O' - b'A' + 26,
                b'1'..=b'9' => byte - b'1' + 52,
                b'.' => 61,
                b'/' | b'\\' => SLASH,
                _ => 63,
            };
        }
        Self(codes)
    }
}

impl fmt::Display for Tail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut codes = self.0.iter().skip_while(|&&code| code == SLASH);
        codes.try_for_each(|&code| f.write_char(ALPHABET[usize::from(code)].into()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location {
    pub file: Tail,
    /// Modulo 4096.
    pub line: u32,
    pub function: Tail,
}

/// Some bits of one character, and the word and bit at which they lie.
struct Piece {
    character: usize,
    mask: u32,
    word: usize,
    shift: usize,
}

/// Where the 40 characters go, the file's first. Words 2 to 7 each hold five and the top of a
/// sixth, whose low bits share words 0 and 1 with the first two of each name.
fn layout() -> impl Iterator<Item = Piece> {
    const FIRST: [(usize, usize); 4] = [(0, 6), (1, 0), (20, 18), (21, 12)];
    const SPLIT: [(usize, usize, usize); 6] =
        [(14, 0, 24), (8, 0, 28), (2, 1, 0), (34, 1, 4), (28, 1, 8), (22, 1, 12)];
    let piece = |character, mask, word, shift| Piece { character, mask, word, shift };
    let sixes = (2..).zip(SPLIT).flat_map(move |(word, (split, low_word, low_shift))| {
        let whole = (1..6).map(move |at| piece(split + at, 0x3f, word, 30 - 6 * at));
        whole.chain([piece(split, 0x30, word, 26), piece(split, 0x0f, low_word, low_shift)])
    });
    sixes.chain(FIRST.map(|(character, shift)| piece(character, 0x3f, 0, shift)))
}

impl Location {
    pub fn new(file: &[u8], line: u32, function: &[u8]) -> Self {
        Self { file: Tail::new(file), line: line & 0xfff, function: Tail::new(function) }
    }

    pub fn decode(words: [u32; 8]) -> Self {
        let mut names = [[0; 20]; 2];
        layout().for_each(|Piece { character, mask, word, shift }| {
            names.as_flattened_mut()[character] |= (words[word] >> shift & mask) as u8;
        });
        Self { file: Tail(names[0]), line: words[1] >> 16 & 0xfff, function: Tail(names[1]) }
    }

    pub fn encode(&self) -> [u32; 8] {
        let (names, mut words) = ([self.file.0, self.function.0], [0; 8]);
        words[1] = 3 << 28 | self.line << 16;
        layout().for_each(|Piece { character, mask, word, shift }| {
            words[word] |= (u32::from(names.as_flattened()[character]) & mask) << shift;
        });
        words
    }
}
