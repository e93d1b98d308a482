//! A model, taken apart into sums of trees or of linear terms and the formula that follows them.

use rayon::prelude::*;

use super::game::NARROW_PLAYERS;
use super::scan::{ScannedTrees, is_scannable};
use crate::Result;
use crate::data::matrix::{Matrix, Rows};
use crate::data::players::Players;
use crate::models::formula::{Formula, Register};
use crate::models::linear::{DerivedTerms, LinearModel};
use crate::models::link::Head;
use crate::models::model::Model;
use crate::models::transformed::Transformed;
use crate::runtime::job::Job;
use crate::trees::aligned::Aligned;
use crate::trees::derived::outcomes::{BLOCK_ROWS, BackgroundBlock, FeatureRows, Mask};
use crate::trees::derived::splits::FeaturePlayers;
use crate::trees::derived::walk::WalkedTrees;
use crate::trees::{Node, Tree, TreeModel};

/// The most patterns of one row: 64 MB for a block of references. Further trees are walked.
const MAX_PATTERNS: usize = 1 << 18;
/// The most mixes of two rows for the derived terms of linear models. Sampling predicts as many.
const MAX_MIXES: f64 = 256.0;

/// A sum, and where it reads and writes.
pub struct Part<T> {
    /// 0 if it reads the user's columns, and otherwise 1 plus the index of its transform.
    pub table: usize,
    pub first_margin: usize,
    pub sum: T,
}

/// Trees, laid out for finding their terms.
pub struct TreeSum {
    /// Predicts the margins.
    pub model: TreeModel,
    /// For each margin.
    pub scanned: Vec<ScannedTrees>,
    /// The trees with derived splits or long paths, and those beyond [`MAX_PATTERNS`].
    pub walked: Option<WalkedTrees>,
}

/// Linear terms, with the rank of each column's player; for a derived column, the rank after all.
pub struct LinearSum {
    pub model: LinearModel,
    ranks: Vec<usize>,
}

/// The parts of a model. A player that they use has a *rank*, which is 0 for the most used.
pub struct Parts {
    pub formula: Formula,
    pub trees: Vec<Part<TreeSum>>,
    pub linear: Vec<Part<LinearSum>>,
    /// The terms of the linear parts that have several players.
    pub derived: Vec<Part<DerivedTerms>>,
    /// The player of each rank.
    pub players: Vec<usize>,
    /// The rank of each player that has one.
    pub ranks: Vec<u16>,
    transforms: Vec<Transformed>,
}

/// Some rows, as the parts read them.
pub struct PartRows {
    /// The user's columns, and then the features of each transform.
    tables: Vec<Matrix>,
    /// For each linear part, each row's terms by rank and margin.
    pub terms: Vec<Matrix>,
}

/// Up to 128 references, prepared for the games of any row.
pub struct ReferenceBlock {
    pub rows: PartRows,
    /// For each reference, the patterns of all scanned trees.
    patterns: Aligned<u16>,
    /// For each part that is made of trees.
    pub walked: Vec<Option<BackgroundBlock>>,
    walked_bytes: usize,
}

/// The parts as they are found, before their players are ranked.
#[derive(Default)]
struct Found<'a> {
    formula: Formula,
    trees: Vec<Part<&'a TreeModel>>,
    linear: Vec<Part<&'a LinearModel>>,
    transforms: Vec<Transformed>,
}

impl<'a> Found<'a> {
    /// Adds a model that reads some table, and returns its outputs; None if it has other parts.
    fn add(&mut self, model: &'a dyn Model, table: usize) -> Option<Vec<Register>> {
        let first_margin = self.formula.margins();
        let head = if let Some(sum) = model.trees() {
            self.trees.push(Part { table, first_margin, sum });
            sum.head()
        } else if let Some(sum) = model.linear() {
            self.linear.push(Part { table, first_margin, sum });
            sum.head()
        } else if let Some(combination) = model.combination() {
            let members = combination.members().map(|member| self.add(member, table));
            let outputs = members.collect::<Option<Vec<_>>>()?;
            return Some(combination.append(&mut self.formula, &outputs));
        } else {
            let transformed = model.transformed().filter(|_| table == 0)?;
            self.transforms.push(transformed.clone());
            return self.add(transformed.last(), self.transforms.len());
        };
        let margins = self.formula.add_margins(head.margins());
        Some(self.formula.head(margins, head))
    }

    /// The linear terms of several players; None if they are unknown or take too many mixes.
    fn derived_terms(&self, players: &Players) -> Option<Vec<Part<DerivedTerms>>> {
        let mut parts = Vec::new();
        for &Part { table, first_margin, sum } in self.linear.iter().filter(|part| part.table > 0) {
            let found = DerivedTerms::of(sum, &self.transforms[table - 1], players).ok()?;
            parts.extend(found.into_iter().map(|sum| Part { table, first_margin, sum }));
        }
        let mixes = parts.iter().map(|part| (part.sum.players.len() as f64).exp2() - 2.0);
        (mixes.sum::<f64>() <= MAX_MIXES).then_some(parts)
    }

    /// How much each player is used.
    fn count_uses(&self, tables: &[FeaturePlayers], players: usize) -> Vec<f64> {
        let mut uses = vec![0.0; players];
        for Part { table, sum, .. } in &self.trees {
            for tree in sum.ensemble().trees() {
                let mut depths = vec![0; tree.nodes.len()];
                for (index, node) in tree.nodes.iter().enumerate() {
                    let Node::Split { split, children } = node else { continue };
                    let depth = depths[index] + 1;
                    children.iter().for_each(|&child| depths[child as usize] = depth);
                    // A split near the root is in the conditions of more terms.
                    for &player in tables[*table].of(split.feature as usize) {
                        uses[player] += f64::from(depth).powi(-4);
                    }
                }
            }
        }
        for Part { table, sum, .. } in &self.linear {
            for (column, _) in
                sum.unused_columns().iter().enumerate().filter(|(_, unused)| !**unused)
            {
                tables[*table].of(column).iter().for_each(|&p| uses[p] += f64::MIN_POSITIVE);
            }
        }
        uses
    }
}

impl Parts {
    /// Takes a model apart, if it is made of trees and linear terms that can be read.
    pub fn of(model: &dyn Model, players: &Players) -> Option<Self> {
        let mut found = Found::default();
        found.formula.outputs = found.add(model, 0)?;
        let transformed =
            found.transforms.iter().map(|t| FeaturePlayers::of_transformed(t, players));
        let tables: Vec<_> =
            [FeaturePlayers::of_columns(players)].into_iter().chain(transformed).collect();
        let (derived, uses) =
            (found.derived_terms(players)?, found.count_uses(&tables, players.count()));
        let mut ranked: Vec<_> =
            (0..players.count()).filter(|&player| uses[player] > 0.0).collect();
        ranked.sort_by(|&a, &b| uses[b].total_cmp(&uses[a]));
        let mut ranks = vec![0; players.count()];
        for (rank, &player) in ranked.iter().enumerate() {
            ranks[player] = u16::try_from(rank).ok()?;
        }

        let (mut trees, mut patterns) = (Vec::new(), 0);
        for &Part { table, first_margin, sum } in &found.trees {
            let (ensemble, features) = (sum.ensemble(), &tables[table]);
            let rank = |feature| match *features.of(feature) {
                [player] => Some(ranks[player]),
                _ => None,
            };
            let rank_of: Vec<_> = (0..ensemble.features()).map(rank).collect();
            let (scanned, walked): (Vec<&Tree>, _) = ensemble.trees().iter().partition(|tree| {
                let added = tree.nodes.len() / 2 * tree.outputs.len();
                let is_scanned = patterns + added <= MAX_PATTERNS && is_scannable(tree, &rank_of);
                patterns += if is_scanned { added } else { 0 };
                is_scanned
            });
            let scan = |output| {
                ScannedTrees::new(&scanned, output, &rank_of, ranked.len() <= NARROW_PLAYERS)
            };
            let sum = TreeSum {
                model: TreeModel::new(ensemble.clone(), Head::identity(ensemble.outputs())).ok()?,
                scanned: (0..ensemble.outputs()).map(scan).collect(),
                walked: (!walked.is_empty())
                    .then(|| WalkedTrees::new(walked, features))
                    .transpose()
                    .ok()?,
            };
            trees.push(Part { table, first_margin, sum });
        }
        let linear = found.linear.iter().map(|&Part { table, first_margin, sum }| {
            let ranks = (0..sum.inputs()).map(|column| match *tables[table].of(column) {
                [player] => ranks[player].into(),
                _ => ranked.len(),
            });
            Part {
                table,
                first_margin,
                sum: LinearSum { model: sum.clone(), ranks: ranks.collect() },
            }
        });
        let (linear, Found { formula, transforms, .. }) = (linear.collect(), found);
        Some(Self { formula, trees, linear, derived, players: ranked, ranks, transforms })
    }

    /// The scanned trees of all parts, each with its table and its margin.
    pub fn scanned(&self) -> impl Iterator<Item = (&ScannedTrees, usize, usize)> {
        self.trees.iter().flat_map(|part| {
            (part.sum.scanned.iter().zip(part.first_margin..))
                .map(|(trees, margin)| (trees, part.table, margin))
        })
    }

    /// The number of values that are held for a row with this many columns.
    pub fn row_cells(&self, columns: usize) -> usize {
        let features: usize = self.transforms.iter().map(|t| t.dependencies().len()).sum();
        let margins: usize = self.linear.iter().map(|part| part.sum.model.head().margins()).sum();
        let mixes = self.derived.iter().map(|part| part.sum.outputs() << part.sum.players.len());
        columns + features + margins * (self.players.len() + 1) + BLOCK_ROWS * mixes.sum::<usize>()
    }

    /// Calls the transforms and the curves, on this thread.
    pub fn read(&self, rows: Rows<'_>, job: &Job) -> Result<PartRows> {
        let mut tables = vec![rows.select(0..rows.len())];
        for transformed in &self.transforms {
            tables.push(transformed.features(rows, job)?);
        }
        let terms = self.linear.iter().map(|Part { table, sum, .. }| {
            let features = first_columns(&tables[*table], sum.model.inputs());
            sum.model.grouped_terms(features.view(), &sum.ranks, self.players.len() + 1)
        });
        Ok(PartRows { terms: terms.collect::<Result<_>>()?, tables })
    }

    /// The margins of some rows.
    pub fn margins(&self, rows: &PartRows, job: &Job) -> Result<Matrix> {
        let mut margins = Matrix::zeros(rows.len(), self.formula.margins());
        for Part { table, first_margin, sum } in &self.trees {
            let features = first_columns(&rows.tables[*table], sum.model.inputs());
            let found = sum.model.predict_rows(features.view(), job)?;
            for (row, found) in found.chunks_exact(sum.model.outputs()).enumerate() {
                margins.row_mut(row)[*first_margin..][..found.len()].copy_from_slice(found);
            }
        }
        (0..rows.len()).for_each(|row| self.write_linear_margins(rows, row, margins.row_mut(row)));
        Ok(margins)
    }

    /// Writes those of a row's margins that are sums of linear terms.
    pub fn write_linear_margins(&self, rows: &PartRows, row: usize, margins: &mut [f64]) {
        for (part, terms) in self.linear.iter().zip(&rows.terms) {
            let intercepts = part.sum.model.intercepts();
            let terms = Rows::new(terms.row(row), intercepts.len());
            for (k, intercept) in intercepts.iter().enumerate() {
                margins[part.first_margin + k] = intercept + terms.column(k).sum::<f64>();
            }
        }
    }

    /// Prepares a block of references.
    pub fn prepare(&self, references: Rows<'_>, job: &Job) -> Result<ReferenceBlock> {
        let rows = self.read(references, job)?;
        let width: usize = self.scanned().map(|(trees, ..)| trees.len()).sum();
        let mut patterns = Aligned::zeros(width * rows.len());
        let write = |(row, mut patterns): (usize, &mut [u16])| {
            for (trees, table, _) in self.scanned() {
                let own = patterns.split_off_mut(..trees.len()).expect("the lengths were summed");
                trees.write_patterns(rows.features(table).features.row(row), own);
            }
        };
        job.parallel(|| patterns.par_chunks_mut(width.max(1)).enumerate().for_each(write));
        let walked = self.trees.iter().map(|Part { table, sum, .. }| {
            sum.walked
                .as_ref()
                .map(|trees| BackgroundBlock::new(trees.splits(), rows.features(*table)))
        });
        let walked_parts = self.trees.iter().filter(|part| part.sum.walked.is_some());
        let trees = walked_parts.flat_map(|part| part.sum.model.ensemble().trees());
        let walked_bytes = trees.map(|tree| tree.nodes.len() / 2 * size_of::<Mask>()).sum();
        Ok(ReferenceBlock { walked: walked.collect(), walked_bytes, patterns, rows })
    }
}

impl PartRows {
    pub fn len(&self) -> usize {
        self.tables[0].view().len()
    }

    pub fn features(&self, table: usize) -> FeatureRows<'_> {
        FeatureRows { inputs: self.tables[0].view(), features: self.tables[table].view() }
    }
}

impl ReferenceBlock {
    /// The patterns of one reference.
    pub fn patterns(&self, reference: usize) -> &[u16] {
        let width = self.patterns.len() / self.rows.len();
        &self.patterns[reference * width..][..width]
    }

    /// About the memory that it holds.
    pub fn bytes(&self) -> usize {
        let matrices = self.rows.tables.iter().chain(&self.rows.terms);
        let cells: usize = matrices.map(|matrix| size_of_val(matrix.view().cells())).sum();
        cells + size_of_val(&self.patterns[..]) + self.walked_bytes
    }
}

/// A transform may return more features than its model reads.
fn first_columns(table: &Matrix, width: usize) -> Matrix {
    Matrix::new(table.view().iter().flat_map(|row| &row[..width]).copied().collect(), width)
}
