//! Reduces a model to the trees that read some columns, for methods that edit only those.
//!
//! The other trees add the same to all variants of a row, which becomes the row's offset. A tree
//! of depth 6 reads at most 6 columns, so a wide table leaves few trees for each.

use std::sync::Arc;

use super::{Statistics, StatisticsModel};
use crate::Result;
use crate::data::matrix::{Matrix, Rows};
use crate::models::link::Head;
use crate::models::model::Model;
use crate::models::offset::OffsetModel;
use crate::runtime::job::Job;
use crate::trees::perturb::splits;
use crate::trees::{Ensemble, Node, Tree, TreeModel};

/// Building a tree takes about as long as predicting this many rows for each of its nodes.
const BREAK_EVEN_ROWS: usize = 16;

/// A model with some rows, and their margins.
pub struct Reducer<'a> {
    model: &'a StatisticsModel,
    rows: Rows<'a>,
    margins: Vec<f64>,
    /// The columns that each tree reads, directly or through statistics.
    columns_by_tree: Vec<Vec<usize>>,
}

impl<'a> Reducer<'a> {
    /// Whether a reduced model saves time, if it predicts this many variants.
    pub fn is_worthwhile(model: &StatisticsModel, variants: usize) -> bool {
        let trees = model.trees.ensemble().trees();
        let nodes: usize = trees.iter().map(|tree| tree.nodes.len()).sum();
        variants.saturating_mul(trees.len()) > BREAK_EVEN_ROWS * nodes
    }

    /// Predicts the margins of the rows.
    pub fn new(model: &'a StatisticsModel, rows: Rows<'a>, job: &Job) -> Result<Self> {
        let (ensemble, columns) =
            (model.trees.ensemble(), model.statistics.columns_by_feature(true));
        let columns_of = |tree| {
            let features = splits(std::slice::from_ref(tree)).map(|split| split.feature as usize);
            let features = super::sorted_set(features.collect());
            features.into_iter().flat_map(|feature| &columns[feature]).copied().collect()
        };
        let whole = margin_model(model.statistics.clone(), ensemble.clone())?;
        Ok(Self {
            model,
            rows,
            margins: whole.predict_borrowed(rows, job)?,
            columns_by_tree: ensemble.trees().iter().map(columns_of).collect(),
        })
    }

    /// The outputs of the rows as they are.
    pub fn outputs(&self) -> Vec<f64> {
        crate::effects::to_outputs(self.model.trees.head(), self.margins.clone())
    }

    /// The reduced model, and the rows followed by their offsets, which it reads.
    pub fn reduce(&self, columns: &[usize], job: &Job) -> Result<(OffsetModel, Matrix)> {
        let head = self.model.trees.head();
        let trees = self.model.trees.ensemble().trees().iter().zip(&self.columns_by_tree);
        let reading = trees.filter(|(_, read)| read.iter().any(|column| columns.contains(column)));
        let mut trees: Vec<_> = reading.map(|(tree, _)| tree.clone()).collect();
        let statistics = drop_unread(&self.model.statistics, &mut trees);
        let ensemble = Ensemble::new(statistics.features(), vec![0.0; head.margins()], trees)?;
        let part = margin_model(statistics.into(), ensemble.into())?;

        let reduced = part.predict_borrowed(self.rows, job)?;
        let mut offsets = self.margins.iter().zip(reduced).map(|(whole, reduced)| whole - reduced);
        let width = self.rows.width() + head.margins();
        let mut cells = Vec::with_capacity(self.rows.len() * width);
        for row in self.rows.iter() {
            cells.extend(row);
            cells.extend(offsets.by_ref().take(head.margins()));
        }
        Ok((OffsetModel::new(Arc::new(part), head.clone())?, Matrix::new(cells, width)))
    }
}

fn margin_model(statistics: Arc<Statistics>, ensemble: Arc<Ensemble>) -> Result<StatisticsModel> {
    let head = Head::identity(ensemble.outputs());
    StatisticsModel::new(statistics, TreeModel::new(ensemble, head)?)
}

/// Keeps the combinations that some trees read, and renumbers those trees' features.
fn drop_unread(statistics: &Statistics, trees: &mut [Tree]) -> Statistics {
    let mut is_read = vec![false; statistics.features()];
    splits(trees).for_each(|split| is_read[split.feature as usize] = true);
    let mut numbers: Vec<_> = (0..statistics.base_features() as u32).collect();
    let (mut combinations, mut next) = (Vec::new(), numbers.len() as u32);
    for combination in &statistics.combinations {
        let width = combination.table.width();
        let is_kept = is_read[numbers.len()..][..width].contains(&true);
        numbers.extend((next..).take(width));
        if is_kept {
            combinations.push(combination.clone());
            next += width as u32;
        }
    }
    for node in trees.iter_mut().flat_map(|tree| &mut tree.nodes) {
        if let Node::Split { split, .. } = node {
            split.feature = numbers[split.feature as usize];
        }
    }
    let (integers, categories) = (statistics.integers.clone(), statistics.categories.clone());
    Statistics { columns: statistics.columns, integers, categories, combinations }
}
