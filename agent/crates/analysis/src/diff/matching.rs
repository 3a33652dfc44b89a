//! Finds the same file, address, lock, thread or program in two runs, though its name has changed.

use std::{collections::BTreeMap, net::SocketAddr};

use crate::why::Identity;

/// The kernel chooses ports from here up, for a program that asks for any.
const FIRST_EPHEMERAL_PORT: u16 = 32768;
/// A temporary file's name has a few fixed characters, and then at least six random ones.
const MIN_RANDOM_NAME: usize = 8;

/// What things must share to be taken for the same, from the strictest test to the loosest.
const TESTS: [fn(&Identity) -> Option<String>; 5] = [
    |it| Some(it.name.to_string()),
    |it| Some(format!("{} {:?}", without_numbers(&it.name.text()), it.alias)),
    |it| Some(without_numbers(last_part(&it.name.text()))),
    |it| Some(shape(last_part(&it.name.text()))),
    |it| it.alias.as_ref().map(ToString::to_string),
];

/// Sets of things that are the same in both runs. One side is empty for what only the other run has.
pub fn pair<'a, T>(runs: [&'a [T]; 2], identity: fn(&T) -> &Identity) -> Vec<[Vec<&'a T>; 2]> {
    let (mut pairs, mut left) = (Vec::new(), runs.map(Vec::from_iter));
    let group = |left: [Vec<&'a T>; 2], test: fn(&Identity) -> Option<String>| {
        let mut groups: BTreeMap<_, [Vec<&T>; 2]> = BTreeMap::new();
        for (side, things) in left.into_iter().enumerate() {
            for thing in things {
                let key = test(identity(thing)).ok_or(side);
                groups.entry((&identity(thing).class, key)).or_default()[side].push(thing);
            }
        }
        groups.into_values()
    };
    for test in TESTS {
        for mut sides in group(std::mem::take(&mut left), test) {
            if sides.iter().any(Vec::is_empty) {
                left.iter_mut().zip(&mut sides).for_each(|(left, side)| left.append(side));
            } else {
                pairs.push(sides);
            }
        }
    }
    // A thousand new files of one pattern are one change.
    pairs.extend(group(left, |it| match it.name.text().rsplit_once('/') {
        Some((folder, file)) => Some(without_numbers(folder) + &shape(file)),
        None => Some(it.name.to_string()),
    }));
    pairs
}

fn last_part(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Each run of digits, or number in hex, becomes `#`. An address keeps a port that somebody chose,
/// or else its host.
fn without_numbers(name: &str) -> String {
    if let Ok(address) = name.parse::<SocketAddr>() {
        let is_chosen = address.port() < FIRST_EPHEMERAL_PORT;
        return if is_chosen { format!(":{}", address.port()) } else { address.ip().to_string() };
    }
    let words = name.split_inclusive(|it: char| !it.is_ascii_alphanumeric());
    let mut masked = String::new();
    for word in words {
        let letters = word.trim_end_matches(|it: char| !it.is_ascii_alphanumeric());
        let is_hex = letters.contains(|it: char| it.is_ascii_digit())
            && letters.trim_start_matches("0x").chars().all(|it| it.is_ascii_hexdigit());
        for it in word.chars() {
            match it.is_ascii_digit() || is_hex && it.is_ascii_alphanumeric() {
                true if masked.ends_with('#') => {}
                true => masked.push('#'),
                false => masked.push(it),
            }
        }
    }
    masked
}

/// What the names that one call of mkstemp makes have in common: their start, length and ending.
fn shape(name: &str) -> String {
    let is_ending = |(_, ending): &(&str, &str)| ending.len() <= 4;
    let (stem, ending) = name.rsplit_once('.').filter(is_ending).unwrap_or((name, ""));
    match stem.chars().count() {
        length @ MIN_RANDOM_NAME.. if name.parse::<SocketAddr>().is_err() => {
            format!("{} {length} {ending}", String::from_iter(stem.chars().take(2)))
        }
        _ => without_numbers(name),
    }
}

#[cfg(test)]
mod tests {
    use ktrail_trace::Name;

    use super::*;

    fn is_same(before: &str, after: &str) -> bool {
        let run = |name| [Identity { name: Name::new(name), ..Identity::default() }];
        pair([&run(before), &run(after)], |it| it).len() == 1
    }

    #[test]
    fn names_match_across_ids_ports_and_temporary_parts() {
        for (before, after) in [
            ("/tmp/tmpx_k3/ledger.db", "/tmp/tmpqqwe/ledger.db"),
            ("/tmp/ccAbQxZp.s", "/tmp/ccr9Tm0w.s"),
            ("/tmp/tmp.AbQxZpLLwe", "/tmp/tmp.r9Tm0wQQQa"),
            ("/pg/pg_wal/00000001000000000000000A", "/pg/pg_wal/000000010000000000000010"),
            ("127.0.0.1:40112", "127.0.0.1:51877"),
            ("10.0.0.4:5432", "10.0.1.9:5432"),
            ("mutex 0x7f12ab00", "mutex 0x55fe0c40"),
            ("worker-3", "worker-12"),
        ] {
            assert!(is_same(before, after), "{before} {after}");
        }
    }

    #[test]
    fn other_names_stay_apart() {
        for (before, after) in [
            ("/srv/accounts.db", "/srv/payments.db"),
            ("/srv/a.db", "/srv/a.db-wal"),
            ("10.0.0.4:5432", "10.0.0.4:6379"),
            ("gzip", "xz"),
        ] {
            assert!(!is_same(before, after), "{before} {after}");
        }
    }

    #[test]
    fn an_exact_name_is_matched_before_a_similar_one() {
        let run = |names: [&str; 2]| {
            names.map(|name| Identity { name: Name::new(name), ..Identity::default() })
        };
        let runs = [run(["shard1", "shard2"]), run(["shard2", "shard7"])];
        let pairs = pair([&runs[0], &runs[1]], |it| it).into_iter();
        let names = pairs.map(|sides| sides.map(|side| side[0].name.to_string()).join(" "));
        assert_eq!(Vec::from_iter(names), ["shard2 shard2", "shard1 shard7"]);
    }
}
