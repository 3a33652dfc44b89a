//! Stacks merged into a tree, for a flame graph. Each node has two weights, such as running and
//! waiting, or before and after.

use std::collections::BTreeMap;

use ktrail_trace::{Name, Symbols};

use crate::profile::Profile;

pub type Weights = [u64; 2];

#[derive(Debug)]
pub struct Flame {
    /// The first is the root.
    nodes: Vec<Node>,
}

#[derive(Debug, Default)]
struct Node {
    /// With all below it.
    weights: Weights,
    children: BTreeMap<Name, usize>,
}

/// One box of the graph.
pub struct Frame<'a> {
    /// 0 for a child of the root.
    pub depth: usize,
    pub name: &'a Name,
    pub weights: Weights,
}

impl Default for Flame {
    fn default() -> Self {
        Self { nodes: vec![Node::default()] }
    }
}

impl Flame {
    /// The weights are running and waiting. Each stack begins with its thread's name.
    pub fn of_profile(profile: &Profile, symbols: &Symbols) -> Self {
        let mut flame = Self::default();
        for entry in profile.entries() {
            let mut names = Vec::from_iter(symbols.levels(entry.stack).map(|it| it.frame.function));
            let missing = if names.is_empty() { "[no stack]" } else { "[cut]" };
            names.extend(symbols.is_cut(entry.stack).then(|| Name::new(missing)));
            names.push(entry.comm);
            flame.add(names.iter().rev(), [entry.weight.on_cpu_ns, entry.weight.off_cpu_ns]);
        }
        flame
    }

    /// `names` begins with the outermost.
    pub fn add<'a>(&mut self, names: impl IntoIterator<Item = &'a Name>, weights: Weights) {
        let (mut names, mut at) = (names.into_iter(), 0);
        loop {
            let (unused, node) = (self.nodes.len(), &mut self.nodes[at]);
            node.weights = [0, 1].map(|side| node.weights[side].saturating_add(weights[side]));
            let Some(name) = names.next() else { return };
            at = *node.children.entry(name.clone()).or_insert(unused);
            self.nodes.extend((at == unused).then(Node::default));
        }
    }

    pub fn total(&self) -> Weights {
        self.nodes[0].weights
    }

    /// How many frames it has.
    pub fn size(&self) -> usize {
        self.nodes.len() - 1
    }

    /// At most `most` frames: those with the largest share of either weight. Each is followed by
    /// those below it.
    pub fn frames(&self, most: usize) -> Vec<Frame<'_>> {
        let total = self.total();
        let share = |node: &Node| {
            let share = |side: usize| node.weights[side] as f64 / total[side].max(1) as f64;
            share(0).max(share(1))
        };
        let mut shares = Vec::from_iter(self.nodes[1..].iter().map(share));
        shares.sort_by(|a, b| b.total_cmp(a));
        let too_small = shares.get(most).copied().unwrap_or(0.0);
        let below = |at: usize, depth: usize| {
            self.nodes[at].children.iter().rev().map(move |(name, &at)| (depth, name, at))
        };
        let (mut frames, mut pending) = (Vec::new(), Vec::from_iter(below(0, 0)));
        while let Some((depth, name, at)) = pending.pop() {
            if share(&self.nodes[at]) > too_small {
                frames.push(Frame { depth, name, weights: self.nodes[at].weights });
                pending.extend(below(at, depth + 1));
            }
        }
        frames
    }

    /// Each stack, outermost first, with the weights that are its own and not its callees'.
    pub fn stacks(&self) -> Vec<(Vec<&Name>, Weights)> {
        let (mut stacks, mut callers): (Vec<(Vec<&Name>, Weights)>, Vec<usize>) = <_>::default();
        for Frame { depth, name, weights } in self.frames(usize::MAX) {
            callers.truncate(depth);
            let mut names = Vec::new();
            if let Some(&caller) = callers.last() {
                let (outer, own) = &mut stacks[caller];
                *own = [0, 1].map(|side| own[side].saturating_sub(weights[side]));
                names.clone_from(outer);
            }
            names.push(name);
            callers.push(stacks.len());
            stacks.push((names, weights));
        }
        stacks.retain(|stack| stack.1 != [0, 0]);
        stacks
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_frames_of_either_weight_are_kept_under_their_callers() {
        let mut flame = Flame::default();
        let stacks = [("main parse", [90, 0]), ("main log", [10, 0]), ("main read", [0, 5])];
        for (stack, weights) in stacks {
            flame.add(&Vec::from_iter(stack.split(' ').map(Name::new)), weights);
        }
        let kept = flame.frames(3).into_iter().map(|it| format!("{} {}", it.depth, it.name));
        assert_eq!(Vec::from_iter(kept), ["0 main", "1 parse", "1 read"]);
        let own = flame.stacks().into_iter().map(|(names, weights)| (names.len(), weights));
        assert_eq!(Vec::from_iter(own), [(2, [10, 0]), (2, [90, 0]), (2, [0, 5])]);
    }
}
