//! A symmetric tree on combinations, and some rows as that tree sees them.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::sync::Arc;

use super::classes::{Classes, Refiner};
use super::features::Features;
use super::{BinTable, Condition, MULTIPLIER, Statistics};
use crate::data::players::Players;
use crate::trees::{Node, Split, Tree};

/// The deepest symmetric tree that CatBoost grows.
pub(in crate::trees) const MAX_DEPTH: usize = 16;

/// A tree with one split for each level. Sets of its players are bit masks.
pub(super) struct SymmetricTree {
    /// The index of each of its players among all.
    pub players: Vec<usize>,
    /// What its splits depend on, each with the set of its one player.
    arguments: Vec<(Argument, usize)>,
    /// From the leaves to the root. Level `i` sets bit `i` of a leaf's index if a row goes right.
    pub levels: Vec<Level>,
    /// For each leaf, a value for each of `outputs`.
    pub values: Vec<f64>,
    pub outputs: Range<usize>,
}

#[derive(PartialEq)]
enum Argument {
    /// The hash of a category.
    Hash(usize),
    Bit(Condition),
}

pub(super) struct Level {
    pub split: Split,
    pub players: usize,
    /// The table of a split on a statistic, and the statistic's index in it.
    pub statistic: Option<(Arc<BinTable>, usize)>,
    /// The key is linear in the arguments. These are their indices and factors.
    terms: Vec<(usize, u64)>,
}

impl SymmetricTree {
    /// Returns `None` for a tree that is not symmetric.
    pub fn new(tree: &Tree, statistics: &Statistics, players: &Players) -> Option<Self> {
        let (splits, leaves) = levels_and_leaves(tree)?;
        let mut symmetric = Self {
            players: Vec::new(),
            arguments: Vec::new(),
            levels: Vec::new(),
            values: leaves.into_iter().flat_map(|leaf| tree.leaf_values(leaf)).copied().collect(),
            outputs: tree.outputs.clone(),
        };
        splits.into_iter().try_for_each(|split| symmetric.push(split, statistics, players))?;
        Some(symmetric)
    }

    fn push(&mut self, split: &Split, statistics: &Statistics, players: &Players) -> Option<()> {
        let found = statistics.combination_of(split.feature);
        let arguments: Vec<_> = match found {
            None => vec![Argument::Bit(Condition { split: split.clone(), holds_left: false })],
            Some((combination, _)) => {
                let hashes = combination.categories.iter().copied().map(Argument::Hash);
                hashes.chain(combination.conditions.iter().cloned().map(Argument::Bit)).collect()
            }
        };
        let statistic = found.map(|(combination, index)| (combination.table.clone(), index));
        let mut level = Level { split: split.clone(), players: 0, statistic, terms: Vec::new() };
        let mut factor = MULTIPLIER;
        for argument in arguments.into_iter().rev() {
            let feature = match &argument {
                Argument::Hash(category) => statistics.categories[*category].feature,
                Argument::Bit(condition) => condition.split.feature,
            };
            let player = players.of_column()[statistics.column_of(feature)];
            let player = 1usize.checked_shl(intern(&mut self.players, player) as u32)?;
            factor = factor.wrapping_mul(MULTIPLIER);
            level.terms.push((intern(&mut self.arguments, (argument, player)), factor));
            level.players |= player;
        }
        self.levels.push(level);
        Some(())
    }

    /// Puts together the rows that agree in all its arguments.
    pub fn classes(&self, rows: &LabelledRows<'_>, refiner: &mut Refiner) -> Classes {
        let count = rows.features.len();
        let (mut classes, mut bits) = (Classes::single(count), Vec::new());
        let conditions = self.arguments.iter().filter_map(|(argument, _)| match argument {
            Argument::Bit(condition) => Some(condition),
            Argument::Hash(_) => None,
        });
        for conditions in conditions.collect::<Vec<_>>().chunks(8) {
            bits.clear();
            bits.resize(count, 0);
            conditions.iter().for_each(|condition| rows.features.append_bits(condition, &mut bits));
            classes = refiner.refine(&classes, &bits, 1 << conditions.len());
        }
        for (argument, _) in &self.arguments {
            if let Argument::Hash(category) = *argument {
                let labels = &rows.labels[category].0;
                classes = refiner.refine(&classes, &labels.of_row, labels.len());
            }
        }
        classes
    }
}

/// A symmetric tree's splits from the leaves to the root, and its leaves from the left.
pub(super) fn levels_and_leaves(tree: &Tree) -> Option<(Vec<&Split>, Vec<u32>)> {
    let (mut splits, mut nodes) = (Vec::new(), vec![0]);
    while let Node::Split { split, .. } = &tree.nodes[nodes[0] as usize] {
        let children = nodes.iter().map(|&node| match &tree.nodes[node as usize] {
            Node::Split { split: found, children } if found == split => Some(*children),
            _ => None,
        });
        nodes = children.collect::<Option<Vec<_>>>()?.into_flattened();
        splits.insert(0, split);
    }
    let leaves = nodes.iter().map(|&node| match tree.nodes[node as usize] {
        Node::Leaf(leaf) if splits.len() <= MAX_DEPTH => Some(leaf),
        _ => None,
    });
    let leaves = leaves.collect::<Option<_>>()?;
    Some((splits, leaves))
}

fn intern<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    items.iter().position(|known| *known == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}

/// The features of some rows, and for each category their classes by label and those labels' hashes.
pub(super) struct LabelledRows<'a> {
    features: &'a Features,
    labels: Vec<(Classes, Vec<i32>)>,
}

impl<'a> LabelledRows<'a> {
    pub fn new(statistics: &Statistics, features: &'a Features) -> Self {
        let labels = statistics.categories.iter().map(|category| {
            let hash = |row: u32| category.hash(features.value(category.feature, row));
            let classes = Classes::of_keys((0..features.len() as u32).map(|row| hash(row) as u64));
            let hashes = classes.firsts.iter().copied().map(hash).collect();
            (classes, hashes)
        });
        Self { features, labels: labels.collect() }
    }
}

/// Some of those rows, reduced to the arguments of one tree.
pub(super) struct Side<'a> {
    tree: &'a SymmetricTree,
    /// For each argument, the code in each row and the value of each code.
    arguments: Vec<(Vec<u32>, &'a [i32])>,
    /// The leaf of each row.
    pub leaves: Vec<u32>,
    /// For each set of players, the rows that agree in its arguments.
    classes: Vec<OnceCell<Classes>>,
    refiner: &'a RefCell<Refiner>,
}

impl<'a> Side<'a> {
    pub fn new(
        tree: &'a SymmetricTree,
        all: &'a LabelledRows<'_>,
        rows: &[u32],
        refiner: &'a RefCell<Refiner>,
    ) -> Self {
        let holds = |split: &Split, left, row| {
            u32::from(split.goes_left(all.features.value(split.feature, row)) == left)
        };
        let arguments = tree.arguments.iter().map(|(argument, _)| match argument {
            Argument::Hash(category) => {
                let (labels, hashes) = &all.labels[*category];
                (rows.iter().map(|&row| labels.of_row[row as usize]).collect(), &hashes[..])
            }
            Argument::Bit(Condition { split, holds_left }) => {
                (rows.iter().map(|&row| holds(split, *holds_left, row)).collect(), &[0, 1][..])
            }
        });
        let mut leaves = vec![0; rows.len()];
        for (bit, Level { split, .. }) in tree.levels.iter().enumerate() {
            let rows = leaves.iter_mut().zip(rows);
            rows.for_each(|(leaf, &row)| *leaf |= holds(split, false, row) << bit);
        }
        let classes = (0..1 << tree.players.len()).map(|_| OnceCell::new()).collect();
        Self { tree, arguments: arguments.collect(), leaves, classes, refiner }
    }

    /// Puts together the rows that agree in the arguments of some players.
    pub fn classes(&self, players: usize) -> &Classes {
        // A single row is in one class, whatever the players.
        let players = if self.leaves.len() == 1 { 0 } else { players };
        self.classes[players].get_or_init(|| {
            if players.count_ones() <= 1 {
                let arguments = self.tree.arguments.iter().zip(&self.arguments);
                return arguments
                    .filter(|((_, player), _)| *player == players)
                    .fold(Classes::single(self.leaves.len()), |classes, (_, (codes, values))| {
                        self.refine(&classes, codes, values.len())
                    });
            }
            let members = (0..usize::BITS).map(|bit| 1 << bit).filter(|bit| players & bit != 0);
            let last = members.min_by_key(|&bit| self.classes(bit).len()).unwrap_or(players);
            let (others, last) = (self.classes(players ^ last), self.classes(last));
            self.refine(others, &last.of_row, last.len())
        })
    }

    /// Puts together the rows that agree in some players' arguments and in some bits of their leaves.
    pub fn classes_with_levels(&self, players: usize, levels: u32) -> Classes {
        if self.leaves.len() == 1 {
            return Classes::single(1);
        }
        // Closing the gaps between the bits keeps the refiner's slots in the cache.
        let (mut packed, mut count) = (vec![0; 1 << self.tree.levels.len()], 1);
        for level in 0..self.tree.levels.len() {
            let bit = count * (levels >> level & 1);
            let (clear, set) = packed.split_at_mut(1 << level);
            set.iter_mut().zip(&*clear).for_each(|(set, clear)| *set = clear + bit);
            count += bit;
        }
        let codes: Vec<_> = self.leaves.iter().map(|&leaf| packed[leaf as usize]).collect();
        self.refine(self.classes(players), &codes, count as usize)
    }

    /// For each class of some players, their terms of a level's key.
    pub fn partial_keys(&self, level: &Level, players: usize) -> Vec<u64> {
        let firsts = &self.classes(players).firsts;
        let mut keys = vec![0u64; firsts.len()];
        for &(argument, factor) in &level.terms {
            if self.tree.arguments[argument].1 & players != 0 {
                let (codes, values) = &self.arguments[argument];
                for (key, &row) in keys.iter_mut().zip(firsts) {
                    let value = values[codes[row as usize] as usize];
                    *key = key.wrapping_add(factor.wrapping_mul(value as u64));
                }
            }
        }
        keys
    }

    fn refine(&self, classes: &Classes, codes: &[u32], count: usize) -> Classes {
        self.refiner.borrow_mut().refine(classes, codes, count)
    }
}
