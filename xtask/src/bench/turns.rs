//! Differences that are smaller than the machine's drift, from many short turns.

use std::fmt;

use anyhow::Result;

use super::measure::median;

/// Each turn's time for each of `N` contenders. The first is the untraced one.
pub struct Turns<const N: usize>(Vec<[f64; N]>);

/// A median, with its 95% confidence interval if there are six turns or more.
#[derive(Clone, Copy)]
pub struct Percent {
    pub median: f64,
    pub least: f64,
    most: f64,
}

impl<const N: usize> Turns<N> {
    pub fn take(turns: usize, mut time: impl FnMut(usize) -> Result<f64>) -> Result<Self> {
        let [taken] = Self::take_several(turns, |contender| Ok([time(contender)?]))?;
        Ok(taken)
    }

    /// Takes `M` times in each of a contender's turns. The order of the contenders is shuffled in
    /// each turn, so that none always follows another's writes.
    pub fn take_several<const M: usize>(
        turns: usize,
        mut times: impl FnMut(usize) -> Result<[f64; M]>,
    ) -> Result<[Self; M]> {
        let mut taken = std::array::from_fn(|_| Self(vec![[0.0; N]; turns]));
        for turn in 0..turns {
            let mut order = std::array::from_fn::<_, N, _>(|index| index);
            fastrand::shuffle(&mut order);
            for contender in order {
                for (figure, time) in taken.iter_mut().zip(times(contender)?) {
                    figure.0[turn][contender] = time;
                }
            }
        }
        Ok(taken)
    }

    pub fn time(&self, contender: usize) -> f64 {
        median(self.0.iter().map(|turn| turn[contender]))
    }

    /// The time that it takes beyond the untraced one.
    pub fn added(&self, contender: usize) -> f64 {
        median(self.0.iter().map(|turn| turn[contender] - turn[0]))
    }

    /// What `contender` adds, as a share of what `peer` adds in the same turn.
    pub fn share_of_added(&self, contender: usize, peer: usize) -> f64 {
        median(self.0.iter().map(|turn| (turn[contender] - turn[0]) / (turn[peer] - turn[0])))
    }

    pub fn time_added(&self, contender: usize) -> Percent {
        Percent::of(self.0.iter().map(|turn| turn[contender] / turn[0] - 1.0))
    }

    pub fn speed_lost(&self, contender: usize) -> Percent {
        Percent::of(self.0.iter().map(|turn| 1.0 - turn[0] / turn[contender]))
    }

    /// The speed that `contender` loses, as a share of what `peer` loses in the same turn.
    pub fn share_of_loss(&self, contender: usize, peer: usize) -> Percent {
        let lost = |turn: &[f64; N], index: usize| 1.0 - turn[0] / turn[index];
        Percent::of(self.0.iter().map(|turn| lost(turn, contender) / lost(turn, peer)))
    }
}

impl Percent {
    /// The count of turns below the true median is binomial, whatever their distribution.
    pub fn of(shares: impl Iterator<Item = f64>) -> Self {
        let mut percents = Vec::from_iter(shares.map(|share| 100.0 * share));
        percents.sort_by(f64::total_cmp);
        let count = percents.len() as f64;
        let outside = ((count - 1.0) / 2.0 - 0.98 * count.sqrt()) as usize;
        let (least, most) = (percents[outside], percents[percents.len() - 1 - outside]);
        Self { median: median(percents), least, most }
    }
}

impl fmt::Display for Percent {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:.1}% ({:.1} to {:.1})", self.median, self.least, self.most)
    }
}

#[test]
fn the_interval_has_the_ranks_of_the_sign_test() {
    for (turns, ranks) in [(6, (1, 6)), (20, (6, 15)), (40, (14, 27)), (100, (40, 61))] {
        let percent = Percent::of((1..=turns).rev().map(f64::from));
        assert_eq!((percent.least as u32 / 100, percent.most as u32 / 100), ranks);
    }
}
