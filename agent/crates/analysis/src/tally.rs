//! Sums by key, in bounded memory.

use std::{cmp::Reverse, hash::Hash};

use foldhash::HashMap;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sum {
    pub ns: u64,
    pub count: u64,
}

impl Sum {
    pub fn add(&mut self, other: Self) {
        self.ns = self.ns.saturating_add(other.ns);
        self.count += other.count;
    }
}

/// When it has `MOST` keys, the smaller half goes into `rest`. The total stays exact.
#[derive(Clone, Debug)]
pub struct Tally<K, const MOST: usize> {
    sums: HashMap<K, Sum>,
    pub rest: Sum,
}

impl<K, const MOST: usize> Default for Tally<K, MOST> {
    fn default() -> Self {
        Self { sums: HashMap::default(), rest: Sum::default() }
    }
}

impl<K: Clone + Hash + Ord, const MOST: usize> Tally<K, MOST> {
    #[inline]
    pub fn add(&mut self, key: K, ns: u64) {
        self.add_sum(key, Sum { ns, count: 1 });
    }

    #[inline]
    fn add_sum(&mut self, key: K, sum: Sum) {
        if self.sums.len() >= MOST {
            for (key, sum) in self.ranked().split_off(MOST / 2) {
                self.sums.remove(&key);
                self.rest.add(sum);
            }
        }
        self.sums.entry(key).or_default().add(sum);
    }

    pub fn merge(&mut self, other: &Self) {
        other.sums.iter().for_each(|(key, sum)| self.add_sum(key.clone(), *sum));
        self.rest.add(other.rest);
    }

    /// The same keys, with `scale` applied to each time.
    pub fn scaled(&self, scale: impl Fn(u64) -> u64) -> Self {
        let scaled = |sum: &Sum| Sum { ns: scale(sum.ns), ..*sum };
        let sums = self.sums.iter().map(|(key, sum)| (key.clone(), scaled(sum)));
        Self { sums: sums.collect(), rest: scaled(&self.rest) }
    }

    pub fn get(&self, key: &K) -> Sum {
        self.sums.get(key).copied().unwrap_or_default()
    }

    /// The most time first.
    pub fn ranked(&self) -> Vec<(K, Sum)> {
        let mut sums: Vec<_> = self.sums.iter().map(|(key, sum)| (key.clone(), *sum)).collect();
        sums.sort_by(|a, b| (Reverse(a.1.ns), &a.0).cmp(&(Reverse(b.1.ns), &b.0)));
        sums
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_large_key_and_the_total_survive_a_crowd() {
        let mut tally = super::Tally::<u64, 8>::default();
        for key in 1..=100 {
            tally.add(0, 10);
            tally.add(key, 1);
        }
        let ranked = tally.ranked();
        assert!(ranked.len() <= 8 && ranked[0].0 == 0 && ranked[0].1.ns == 1000);
        assert_eq!(ranked.iter().map(|entry| entry.1.ns).sum::<u64>() + tally.rest.ns, 1100);
    }
}
