//! Dividing a group's credit among its members, from the top of the hierarchy down.
//!
//! A claim is what a group adds to one context. The group's members play a Shapley game in that
//! context, whose terms are their own claims. No coalition comes up twice.

use super::hierarchy::Shape;

/// The numbers of the two coalitions whose worths are known beforehand.
pub(super) const NOBODY: usize = 0;
pub(super) const EVERYONE: usize = 1;

/// A node's right to `weight` times the difference in worth between two coalitions.
#[derive(Clone, Copy)]
pub(super) struct Claim {
    pub node: usize,
    pub with: usize,
    pub without: usize,
    pub weight: f64,
}

/// Coalitions, and the claims that are not split any further.
pub(super) struct Division {
    words: usize,
    /// For each coalition, a bit for each place.
    bits: Vec<u64>,
    pub settled: Vec<Claim>,
}

impl Division {
    /// The start, and the claim to everything, if anyone plays.
    pub fn start(shape: &Shape) -> (Self, Option<Claim>) {
        let words = shape.places.div_ceil(64);
        let root = shape.nodes.len().checked_sub(1);
        let claim = root.map(|node| Claim { node, with: EVERYONE, without: NOBODY, weight: 1.0 });
        // No coalition is built on `EVERYONE`, so it needs no bits.
        (Self { words, bits: vec![0; 2 * words], settled: Vec::new() }, claim)
    }

    /// Splits every claim down to the players.
    pub fn whole(shape: &Shape) -> Self {
        let (mut division, root) = Self::start(shape);
        let mut open = Vec::from_iter(root);
        while let Some(claim) = open.pop() {
            division.split(shape, claim, None, &mut open);
        }
        division
    }

    /// The number of coalitions.
    pub fn coalitions(&self) -> usize {
        self.bits.len() / self.words
    }

    /// The places in a coalition.
    pub fn places(&self, coalition: usize) -> impl Iterator<Item = usize> {
        let words = self.bits[coalition * self.words..][..self.words].iter().enumerate();
        words.flat_map(|(at, &word)| {
            let rests =
                std::iter::successors(Some(word), |&rest| Some(rest & rest.wrapping_sub(1)));
            rests
                .take_while(|&rest| rest != 0)
                .map(move |rest| at * 64 + rest.trailing_zeros() as usize)
        })
    }

    /// Settles a player's claim, or adds the claims of a group's members to `open`.
    ///
    /// With `siblings`, a member has one claim, with the others all present or all absent; what
    /// that leaves over stays with the group.
    pub fn split(
        &mut self,
        shape: &Shape,
        claim: Claim,
        siblings: Option<bool>,
        open: &mut Vec<Claim>,
    ) {
        let children = &shape.nodes[claim.node].children;
        if children.is_empty() || siblings.is_some() {
            self.settled.push(claim);
        }
        let (count, first) = (children.len(), self.coalitions());
        let all = (1usize << count) - 1;
        let number = |subset: usize| match subset {
            0 => claim.without,
            _ if subset == all => claim.with,
            _ => first + subset - 1,
        };
        for subset in 1..all {
            let smaller = number(subset & (subset - 1)) * self.words;
            self.bits.extend_from_within(smaller..smaller + self.words);
            let bits = &mut self.bits[number(subset) * self.words..];
            for place in shape.nodes[children[subset.trailing_zeros() as usize]].span.clone() {
                bits[place / 64] |= 1 << (place % 64);
            }
        }
        for subset in 0..all {
            let size = subset.count_ones() as usize;
            let share = match siblings {
                None => (0..size).fold(1.0 / count as f64, |share, taken| {
                    share * (taken + 1) as f64 / (count - 1 - taken) as f64
                }),
                Some(present) if size == if present { count - 1 } else { 0 } => 1.0,
                Some(_) => continue,
            };
            for (at, &node) in children.iter().enumerate().filter(|(at, _)| subset >> at & 1 == 0) {
                let (with, without) = (number(subset | 1 << at), number(subset));
                let weight = claim.weight * share;
                open.push(Claim { node, with, without, weight });
                if siblings.is_some() {
                    self.settled.push(Claim { node: claim.node, with, without, weight: -weight });
                }
            }
        }
    }
}
