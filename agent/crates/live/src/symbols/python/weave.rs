//! Merges a list of Python frames with a list of native frames. Both are innermost first.

use ktrail_trace::{LocationId, Stack};

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// It runs Python frames.
    Eval,
    /// It is the interpreter's. Outside a Python frame it says only that one function called another.
    Plumbing,
    Other,
}

pub struct Native {
    pub location: LocationId,
    pub sp: u64,
    pub purpose: Purpose,
}

/// The Python frames that one native call of the interpreter runs.
pub struct Call {
    pub frames: Vec<LocationId>,
    /// An address in the native frame of that call, from 3.11 on. It finds the frame also in a stripped
    /// interpreter's rare paths, which no symbol covers.
    pub anchor: Option<u64>,
}

impl Call {
    /// The index of the frame that runs it.
    fn host(&self, natives: &[Native]) -> Option<usize> {
        let holds = |pair: &[Native]| {
            self.anchor.is_some_and(|anchor| (pair[0].sp..pair[1].sp).contains(&anchor))
        };
        let first_eval = || natives.iter().position(|native| native.purpose == Purpose::Eval);
        natives.windows(2).position(holds).or_else(first_eval)
    }
}

/// Adds both lists to `stack`, whose `cut` is that of the native frames. `calls_are_cut` if the
/// outer Python frames are missing.
pub fn weave(mut natives: &[Native], calls: &[Call], calls_are_cut: bool, stack: &mut Stack) {
    let is_eval = |native: &Native| native.purpose == Purpose::Eval;
    // An interpreter that has just been called, or is about to return, has no Python frame.
    if let [innermost, rest @ ..] = natives
        && is_eval(innermost)
        && !(stack.cut || calls_are_cut)
        && rest.iter().filter(|native| is_eval(native)).count() == calls.len()
        && calls.first().is_some_and(|call| call.anchor.is_none())
    {
        stack.locations.push(innermost.location);
        natives = rest;
    }
    let (mut has_python, is_whole) = (false, !stack.cut);
    let mut add = |natives: &[Native], frames: &[LocationId]| {
        let kept = natives.iter().filter(|it| !has_python || it.purpose == Purpose::Other);
        stack.locations.extend(kept.map(|native| native.location).chain(frames.iter().copied()));
        has_python |= !frames.is_empty();
    };
    for (index, call) in calls.iter().enumerate() {
        let (inner, outer) = match call.host(natives) {
            Some(host) => (&natives[..host], &natives[host + 1..]),
            // The native frames end before they reach it.
            None if !is_whole => (natives, &[][..]),
            // Its native frame went unrecognised, so the frames that remain are outside the last call.
            None if index > 0 => (&[][..], natives),
            None => {
                let is_interpreter = |native: &Native| native.purpose != Purpose::Other;
                natives.split_at(natives.iter().position(is_interpreter).unwrap_or(0))
            }
        };
        add(inner, &call.frames);
        natives = outer;
    }
    // What is left would pass for the callers of the last Python frame.
    if calls_are_cut {
        stack.cut = true;
    } else if let Some((root, rest)) = natives.split_last() {
        add(rest, &[root.location]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Frames are letters. `E` is the interpreter's loop, `p` its plumbing, and a Python frame is a
    /// digit. A call's anchor is the index of its native frame.
    fn woven(natives: &str, calls: &[(&str, Option<u64>)], cuts: (bool, bool)) -> String {
        let id = |letter: char| LocationId(letter.into());
        let native = |(index, letter)| {
            let purpose = match letter {
                'E' => Purpose::Eval,
                'p' => Purpose::Plumbing,
                _ => Purpose::Other,
            };
            Native { location: id(letter), sp: 100 * index as u64, purpose }
        };
        let natives = Vec::from_iter(natives.chars().enumerate().map(native));
        let calls = Vec::from_iter(calls.iter().map(|&(frames, host)| Call {
            frames: frames.chars().map(id).collect(),
            anchor: host.map(|host| 100 * host + 50),
        }));
        let mut stack = Stack { locations: Vec::new(), cut: cuts.0 };
        weave(&natives, &calls, cuts.1, &mut stack);
        let letters = stack.locations.iter().filter_map(|id| char::from_u32(id.0));
        letters.chain(stack.cut.then_some('…')).collect()
    }

    const WHOLE: (bool, bool) = (false, false);

    #[test]
    fn plumbing_stays_only_below_the_innermost_python_frame() {
        assert_eq!(woven("cpEpxpEpp", &[("12", None), ("3", None)], WHOLE), "cp12x3p");
    }

    #[test]
    fn an_anchor_finds_a_frame_that_no_symbol_covers() {
        assert_eq!(woven("cppxEm", &[("1", Some(2)), ("2", Some(4))], WHOLE), "cp1x2m");
    }

    #[test]
    fn an_interpreter_that_has_no_frame_yet_takes_none_from_its_caller() {
        assert_eq!(woven("ExEm", &[("1", None)], WHOLE), "Ex1m");
        assert_eq!(woven("ExEm", &[("1", Some(2))], WHOLE), "Ex1m");
    }

    #[test]
    fn python_frames_go_on_where_the_native_ones_are_cut() {
        assert_eq!(woven("cEx", &[("1", None), ("2", None)], (true, false)), "c1x2…");
    }

    #[test]
    fn nothing_follows_python_frames_that_are_cut() {
        assert_eq!(woven("cExEm", &[("1", None)], (false, true)), "c1…");
    }

    #[test]
    fn python_frames_are_never_put_outside_the_root() {
        assert_eq!(woven("cpEpm", &[("1", None), ("2", None)], WHOLE), "cp12m");
        assert_eq!(woven("cppm", &[("1", None)], WHOLE), "c1m");
    }
}
