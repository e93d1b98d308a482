//! Trees on target statistics as a [`Model`], and as a transform followed by trees.

use std::sync::{Arc, OnceLock};

use rayon::prelude::*;

use super::features::Features;
use super::{BinTable, Combination, Condition, Statistics};
use crate::data::matrix::{Matrix, Rows, Source};
use crate::models::model::Model;
use crate::models::transformed::{Argument, Derivation, Transformed};
use crate::runtime::job::Job;
use crate::trees::bins::TILE;
use crate::trees::predict::even_size;
use crate::trees::{Split, TreeModel};
use crate::{Result, require};

/// Up to this many rows, waking the workers takes longer than predicting.
const SERIAL_ROWS: usize = 64;

/// Trees, with the statistics that they read.
#[derive(Clone)]
pub struct StatisticsModel {
    pub(super) statistics: Arc<Statistics>,
    pub(super) trees: TreeModel,
    transformed: OnceLock<Transformed>,
}

impl StatisticsModel {
    /// Checks that the trees read the features of `statistics`.
    pub fn new(statistics: Arc<Statistics>, trees: TreeModel) -> Result<Self> {
        require!(statistics.features() == trees.inputs(), "The trees do not fit the statistics.");
        Ok(Self { statistics, trees, transformed: OnceLock::new() })
    }

    /// The splits that are part of its combinations, rather than of its trees.
    pub(crate) fn conditions(&self) -> impl Iterator<Item = &Split> {
        let combinations = self.statistics.combinations.iter();
        combinations.flat_map(|each| &each.conditions).map(|condition| &condition.split)
    }

    pub(super) fn require_width(&self, width: usize) -> Result<()> {
        let inputs = self.inputs();
        require!(width == inputs, "The rows have {width} columns, but the model reads {inputs}.");
        Ok(())
    }

    /// Makes each combination a derivation from its categories' hashes and its conditions' bits.
    fn as_transformed(&self) -> Transformed {
        let statistics = &*self.statistics;
        let condition_column =
            |condition: &Condition| statistics.column_of(condition.split.feature);
        let mut dependencies = statistics.columns_by_feature(true);
        let first_hash = dependencies.len();
        let first_bit = first_hash + statistics.categories.len();
        let (mut conditions, mut derivations) = (Vec::<Condition>::new(), Vec::new());
        let mut end = statistics.base_features();
        for Combination { categories, conditions: splits, table } in &statistics.combinations {
            let features = end..end + table.width();
            end = features.end;
            if dependencies[features.start].len() == 1 {
                continue;
            }
            let bits = splits.iter().map(|condition| {
                conditions.iter().position(|other| other == condition).unwrap_or_else(|| {
                    conditions.push(condition.clone());
                    conditions.len() - 1
                })
            });
            let hashes = categories.iter().map(|category| first_hash + category);
            let arguments = hashes.chain(bits.map(|bit| first_bit + bit)).map(Argument::Feature);
            let arguments: Vec<_> = arguments.collect();
            let function = Arc::new(TableLookup { inputs: arguments.len(), table: table.clone() });
            let features = features.collect();
            derivations.push(Derivation { arguments, features, function, is_product: false });
        }
        let hashes = statistics.categories.iter().map(|c| statistics.column_of(c.feature));
        let arguments = hashes.chain(conditions.iter().map(condition_column));
        dependencies.extend(arguments.map(|column| vec![column]));
        let transform = Arc::new(Transform { statistics: self.statistics.clone(), conditions });
        Transformed::new(transform, dependencies, derivations, Arc::new(self.trees.clone()))
            .expect("the parts were made to fit")
    }
}

impl Model for StatisticsModel {
    fn inputs(&self) -> usize {
        self.statistics.columns
    }

    fn outputs(&self) -> usize {
        self.trees.outputs()
    }

    fn predict(&self, rows: Matrix, job: &Job) -> Result<Vec<f64>> {
        self.predict_borrowed(rows.view(), job)
    }

    fn predict_borrowed(&self, rows: Rows<'_>, job: &Job) -> Result<Vec<f64>> {
        self.require_width(rows.width())?;
        let simd = job.simd();
        map_blocks(&self.statistics, rows, self.outputs(), job, |features, outputs| {
            self.trees.predict_into(features, simd, outputs);
        })
    }

    fn transformed(&self) -> Option<&Transformed> {
        Some(self.transformed.get_or_init(|| self.as_transformed()))
    }

    fn statistics(&self) -> Option<&StatisticsModel> {
        Some(self)
    }
}

/// Has `write` turn the features of each block of rows into `width` outputs for each row.
fn map_blocks(
    statistics: &Statistics,
    rows: Rows<'_>,
    width: usize,
    job: &Job,
    write: impl Fn(Source<'_>, &mut [f64]) + Sync,
) -> Result<Vec<f64>> {
    let (rows, simd, threads) = (Source::from(rows), job.simd(), job.threads());
    let mut outputs = vec![0.0; rows.len() * width];
    let map_block = |features: &mut Features, rows, outputs: &mut [f64]| {
        features.compute(statistics, rows, simd);
        features.with_source(|features| write(features, outputs));
    };
    match rows.len() {
        0 => {}
        1..=SERIAL_ROWS => map_block(&mut Features::default(), rows, &mut outputs),
        count => job.watched(|watch| {
            let max_rows = statistics.block_rows();
            let size = even_size(count, max_rows, TILE.min(max_rows), threads);
            let blocks = rows.par_blocks(size).zip(outputs.par_chunks_mut(size * width));
            blocks
                .filter(|_| !watch.stopped())
                .for_each_init(Features::default, |features, (rows, outputs)| {
                    map_block(features, rows, outputs)
                });
        })?,
    }
    Ok(outputs)
}

/// Gives the trees' features, then the hash of each category and the bit of each condition.
struct Transform {
    statistics: Arc<Statistics>,
    conditions: Vec<Condition>,
}

impl Model for Transform {
    fn inputs(&self) -> usize {
        self.statistics.columns
    }

    fn outputs(&self) -> usize {
        self.statistics.features() + self.statistics.categories.len() + self.conditions.len()
    }

    fn predict(&self, rows: Matrix, job: &Job) -> Result<Vec<f64>> {
        let width = self.outputs();
        map_blocks(&self.statistics, rows.view(), width, job, |features, outputs| {
            let mut buffer = Vec::new();
            for (features, outputs) in features.blocks(TILE).zip(outputs.chunks_mut(TILE * width)) {
                for (row, outputs) in
                    features.rows(&mut buffer).iter().zip(outputs.chunks_mut(width))
                {
                    let categories = self.statistics.categories.iter();
                    let hashes = categories.map(|c| f64::from(c.hash(row[c.feature as usize])));
                    let holds = |c: &Condition| f64::from(c.holds(row[c.split.feature as usize]));
                    let arguments = hashes.chain(self.conditions.iter().map(holds));
                    let (copied, rest) = outputs.split_at_mut(row.len());
                    copied.copy_from_slice(row);
                    rest.iter_mut().zip(arguments).for_each(|(output, value)| *output = value);
                }
            }
        })
    }
}

/// Gives the bins of one combination for rows of hashes and bits.
struct TableLookup {
    inputs: usize,
    table: Arc<BinTable>,
}

impl Model for TableLookup {
    fn inputs(&self) -> usize {
        self.inputs
    }

    fn outputs(&self) -> usize {
        self.table.width()
    }

    fn predict(&self, rows: Matrix, _: &Job) -> Result<Vec<f64>> {
        let mut outputs = Vec::with_capacity(rows.view().len() * self.outputs());
        for row in rows.view().iter() {
            let bins = self.table.bins(row.iter().map(|&value| value as i32));
            outputs.extend(bins.iter().map(|&bin| f64::from(bin)));
        }
        Ok(outputs)
    }
}
