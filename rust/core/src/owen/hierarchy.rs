//! Nested groups of players.
//!
//! Players are given places in an order that keeps every group together, so a group is a range of
//! places and joins a coalition by setting a run of bits.

use std::ops::Range;
use std::sync::OnceLock;

use super::division::Division;
use crate::{Result, require};

/// A tree whose leaves are the players.
#[derive(Clone, Debug)]
pub struct Hierarchy {
    groups: Vec<Vec<usize>>,
    /// The places under each player, and then under each group.
    spans: Vec<Range<usize>>,
    /// The player at each place.
    order: Vec<usize>,
}

impl Hierarchy {
    /// Takes the members of each group: players, or earlier groups, which are numbered from
    /// `players` on. The last group holds everyone.
    pub fn new(players: usize, groups: Vec<Vec<usize>>) -> Result<Self> {
        let fault = "The hierarchy must be a tree that holds each feature once.";
        let mut sizes = vec![1; players];
        let mut taken = vec![false; players + groups.len()];
        for members in &groups {
            for &member in members {
                require!(member < sizes.len() && !taken[member], "{fault}");
                taken[member] = true;
            }
            require!(!members.is_empty(), "{fault}");
            sizes.push(members.iter().map(|&member| sizes[member]).sum());
        }
        require!(sizes.last() == Some(&players), "{fault}");
        let mut spans = vec![0..players; sizes.len()];
        for (group, members) in groups.iter().enumerate().rev() {
            let mut start = spans[players + group].start;
            for &member in members {
                spans[member] = start..start + sizes[member];
                start += sizes[member];
            }
        }
        let mut order = vec![0; players];
        (0..players).for_each(|player| order[spans[player].start] = player);
        Ok(Self { groups, spans, order })
    }

    /// The number of players.
    pub fn players(&self) -> usize {
        self.order.len()
    }

    /// The player at a place.
    pub(super) fn player(&self, place: usize) -> usize {
        self.order[place]
    }

    /// The tree that is left of it among some of the players.
    pub(super) fn among(&self, plays: &[bool]) -> Shape {
        let mut nodes: Vec<Node> = Vec::new();
        let mut stand_ins: Vec<Option<usize>> = Vec::with_capacity(self.spans.len());
        for (number, span) in self.spans.iter().cloned().enumerate() {
            let node = match number.checked_sub(self.players()) {
                None if plays[number] => Node { span, children: Vec::new(), players: 1, rows: 0.0 },
                None => {
                    stand_ins.push(None);
                    continue;
                }
                Some(group) => {
                    let children: Vec<_> =
                        self.groups[group].iter().filter_map(|&member| stand_ins[member]).collect();
                    if children.len() < 2 {
                        stand_ins.push(children.first().copied());
                        continue;
                    }
                    let subsets = 2f64.powi(children.len().min(512) as i32);
                    let below: f64 = children.iter().map(|&child| nodes[child].rows).sum();
                    let players = children.iter().map(|&child| nodes[child].players).sum();
                    Node { span, children, players, rows: subsets - 2.0 + subsets / 2.0 * below }
                }
            };
            stand_ins.push(Some(nodes.len()));
            nodes.push(node);
        }
        Shape { nodes, places: self.players(), division: OnceLock::new() }
    }
}

/// A player, or a group of at least two members.
pub(super) struct Node {
    /// Its places, which may include those of players that take no part.
    pub span: Range<usize>,
    pub children: Vec<usize>,
    pub players: usize,
    /// The model rows that divide its credit exactly, in one context.
    rows: f64,
}

/// The hierarchy of one small game. Children come before their parents.
pub(super) struct Shape {
    pub nodes: Vec<Node>,
    pub places: usize,
    division: OnceLock<Division>,
}

impl Shape {
    /// The number of players that take part.
    pub fn players(&self) -> usize {
        self.nodes.last().map_or(0, |root| root.players)
    }

    /// The model rows of the exact values.
    pub fn exact_rows(&self) -> f64 {
        self.nodes.last().map_or(0.0, |root| root.rows)
    }

    /// The model rows of one order and its reverse.
    pub fn order_rows(&self) -> usize {
        2 * self.players().saturating_sub(1)
    }

    /// The exact division, made on first use.
    pub fn division(&self) -> &Division {
        self.division.get_or_init(|| Division::whole(self))
    }
}
