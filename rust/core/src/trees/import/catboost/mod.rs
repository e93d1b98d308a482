//! Importer for CatBoost's models, in its binary format or in JSON.
//!
//! CatBoost rounds a number to `f32` and sends it right if it is above the border. It identifies a
//! category by the [`hash`] of its text, so that hash is the value of a categorical feature here.
//! The last split of a symmetric tree is its root, as CatBoost's own SHAP values assume. Target
//! [statistics](crate::trees::statistics) are further features, after the model's columns.

mod binary;
mod counters;
mod json;

use std::collections::{BTreeSet, HashMap};

use serde_json::{Value, json};

use self::counters::{Counter, MAX_GUESSED_CONDITIONS, Statistic};
use super::build::{RawNode, build_tree};
use super::intervals::{at_most_in_f32, union};
use super::{MAX_FEATURES, Objective, SavedModel, check_count, damaged};
use crate::models::link::Link;
use crate::trees::statistics::{Category, Combination, Condition, MAX_DEPTH, Statistics};
use crate::trees::{Ensemble, Interval, Node, Predicate, Split, Tree};
use crate::{Error, Result};

/// While a file is read, its statistics are the features from this index on.
const FIRST_STATISTIC: u32 = 1 << 31;
/// The maximum number of bins in all tables, for each byte of a file.
const BINS_PER_BYTE: usize = 16;

/// Looks up the objective of a loss function. Unlisted ones have the identity link.
pub fn objective(loss: &str) -> Objective {
    match loss {
        "Logloss" | "CrossEntropy" | "Focal" | "MultiClassOneVsAll" | "MultiLogloss"
        | "MultiCrossEntropy" => Objective::classification(Link::Logistic(1.0)),
        "MultiClass" => Objective::classification(Link::Softmax),
        "Poisson" | "Tweedie" => Objective::regression(Link::Exponential(1.0)),
        "RMSEWithUncertainty" => Objective { link: None, classifies: false },
        _ => Objective::regression(Link::Identity),
    }
}

/// Reads a model in either format. Its columns are the features that the model lists, which after
/// `drop_unused_features` are not all the columns that it was fitted on.
pub fn read(bytes: &[u8]) -> Result<(SavedModel, Statistics)> {
    let RawModel { mut features, counters, statistics, mut trees, scale, bias, info } =
        if bytes.starts_with(b"CBM1") { binary::read(bytes)? } else { json::read(bytes)? };
    let notes = notes(&mut features, &counters, &info)?;
    let position = |column: u32| features.partition_point(|f| f.column < column) as u32;

    // Statistics of one table become neighbours, and so do tables of the same categories.
    let mut order: Vec<_> = (0..statistics.len()).collect();
    order.sort_by_key(|&i| (&counters[statistics[i].counter].categories, statistics[i].counter));
    let mut feature_of_statistic = vec![0; order.len()];
    order.iter().zip(features.len() as u32..).for_each(|(&i, f)| feature_of_statistic[i] = f);
    let statistics: Vec<_> = order.iter().map(|&index| &statistics[index]).collect();
    let budget = BINS_PER_BYTE * bytes.len();
    let statistics = tabulate(&statistics, &counters, features.len(), position, budget)?;

    let has_gaps = features.last().is_some_and(|last| last.column as usize >= features.len());
    for tree in &mut trees {
        tree.values.iter_mut().for_each(|value| *value *= scale);
        for node in &mut tree.nodes {
            let Node::Split { split: Split { feature, .. }, .. } = node else { continue };
            match feature.checked_sub(FIRST_STATISTIC) {
                Some(statistic) => *feature = feature_of_statistic[statistic as usize],
                None if has_gaps => *feature = position(*feature),
                None => {}
            }
        }
    }
    let saved = SavedModel {
        ensemble: Ensemble::new(statistics.features(), bias, trees)?,
        objective: objective(notes["loss"].as_str().unwrap_or_default()),
        names: features.into_iter().map(|feature| feature.name).collect(),
        notes,
    };
    Ok((saved, statistics))
}

/// The notes of a model in the binary format, even if its trees cannot be read.
pub fn describe(bytes: &[u8]) -> Result<Value> {
    let (mut features, counters, info) = binary::describe(bytes)?;
    notes(&mut features, &counters, &info)
}

/// Makes a combination for each run of statistics of one table. `position` renumbers the columns.
fn tabulate(
    statistics: &[&Statistic],
    counters: &[Counter],
    columns: usize,
    position: impl Fn(u32) -> u32,
    mut budget: usize,
) -> Result<Statistics> {
    let (mut all, mut indices) = (Statistics::none(columns), HashMap::new());
    for statistics in statistics.chunk_by(|a, b| a.counter == b.counter) {
        let counter = &counters[statistics[0].counter];
        let table = counter.bin_table(statistics, &mut budget)?.into();
        let categories = counter.categories.iter().map(|&column| {
            *indices.entry(column).or_insert_with(|| {
                all.categories.push(Category { feature: position(column), steps: None });
                all.categories.len() - 1
            })
        });
        let (categories, mut conditions) = (categories.collect(), counter.conditions.clone());
        conditions.iter_mut().for_each(|c| c.split.feature = position(c.split.feature));
        all.combinations.push(Combination { categories, conditions, table });
    }
    Ok(all)
}

/// Puts the features in the order of their columns, and lists them beside the metadata.
fn notes(features: &mut [Feature], counters: &[Counter], info: &Value) -> Result<Value> {
    features.sort_by_key(|feature| feature.column);
    if !features.is_sorted_by(|a, b| a.column < b.column) {
        return Err(damaged("two features have one column"));
    }
    check_count(features.last().map_or(1, |last| last.column as usize + 1), MAX_FEATURES)?;
    for (index, counter) in counters.iter().enumerate() {
        for column in &counter.categories {
            let feature = &mut features[features.partition_point(|f| f.column < *column)];
            let best = feature.counter.map(|best| counters[best].conditions.len());
            let is_better = counter.conditions.len() < best.unwrap_or(MAX_GUESSED_CONDITIONS + 1);
            if counter.categories.len() == 1 && is_better {
                feature.counter = Some(index);
            }
            feature.has_statistics = true;
        }
    }
    let features = features.iter().map(|feature| {
        let counted = feature.counter.map(|index| counters[index].hashes()).unwrap_or_default();
        let hashes: BTreeSet<_> = feature.hashes.iter().chain(&counted).collect();
        json!({
            "column": feature.column,
            "name": feature.name,
            "kind": feature.kind.name(),
            "hashes": hashes,
            "has_all_hashes": !counted.is_empty(),
            "has_statistics": feature.has_statistics,
        })
    });
    // A sum of models has no training parameters, and states its loss apart.
    let losses = [&info["params"]["loss_function"], &info["loss_function"]];
    let classes = ["class_params", "multiclass_params"].iter().find_map(|key| info.get(key));
    Ok(json!({
        "loss": losses.iter().find_map(|loss| loss["type"].as_str()).unwrap_or_default(),
        "variance_power": losses.iter().find_map(|loss| loss["params"].get("variance_power")),
        "classes": classes,
        "threshold": info["binclass_probability_threshold"],
        "features": features.collect::<Value>(),
    }))
}

struct RawModel {
    features: Vec<Feature>,
    counters: Vec<Counter>,
    statistics: Vec<Statistic>,
    trees: Vec<Tree>,
    scale: f64,
    bias: Vec<f64>,
    info: Value,
}

struct Feature {
    /// Its index among the columns that the model was fitted on.
    column: u32,
    name: String,
    kind: Kind,
    missing_left: bool,
    /// For a category, the hashes of the labels that one-hot splits name.
    hashes: Vec<i32>,
    /// The table from which the hashes of all its labels are easiest to recover, if any.
    counter: Option<usize>,
    has_statistics: bool,
}

#[derive(Clone, Copy)]
enum Kind {
    Numeric,
    Category,
    Text,
    Embedding,
}

impl Kind {
    fn name(self) -> &'static str {
        match self {
            Self::Numeric => "number",
            Self::Category => "category",
            Self::Text => "text",
            Self::Embedding => "embedding",
        }
    }
}

impl Feature {
    fn new(column: u32, name: String, kind: Kind, missing_left: bool) -> Self {
        Self {
            column,
            name,
            kind,
            missing_left,
            hashes: Vec::new(),
            counter: None,
            has_statistics: false,
        }
    }

    fn above(&self, border: f32) -> Condition {
        let predicate = Predicate::AtMost(at_most_in_f32(border.into()));
        let split = Split { feature: self.column, predicate, missing_left: self.missing_left };
        Condition { split, holds_left: false }
    }

    fn equal_to(&self, hash: i32) -> Condition {
        let predicate = union(vec![Interval { low: hash.into(), high: hash.into() }]);
        let split = Split { feature: self.column, predicate, missing_left: false };
        Condition { split, holds_left: true }
    }
}

impl Condition {
    fn node<Id>(&self, no: Id, yes: Id) -> RawNode<Id> {
        RawNode::Split(self.split.clone(), if self.holds_left { [yes, no] } else { [no, yes] })
    }
}

/// For each border of each statistic in turn, the condition that the statistic is above it.
fn above_borders(statistics: &[Statistic]) -> impl Iterator<Item = Condition> {
    statistics.iter().zip(FIRST_STATISTIC..).flat_map(|(statistic, feature)| {
        (0..statistic.borders.len()).map(move |bin| {
            let predicate = Predicate::AtMost(bin as f64);
            Condition { split: Split { feature, predicate, missing_left: true }, holds_left: false }
        })
    })
}

/// Builds a symmetric tree, in which condition `i` gives bit `i` of a leaf's index. Consumes its
/// leaves' values and covers from the front of the given lists.
fn symmetric(
    conditions: &[Condition],
    outputs: usize,
    values: &mut &[f64],
    covers: &mut &[f64],
) -> Result<Tree> {
    if conditions.len() > MAX_DEPTH {
        return Err(damaged("a tree is too deep"));
    }
    let leaves = 1 << conditions.len();
    let (values, covers) = (values.split_off(..leaves * outputs), covers.split_off(..leaves));
    let (values, covers) = values.zip(covers).ok_or_else(|| damaged("leaves are missing"))?;
    let root = (conditions.len(), 0usize);
    build_tree(root, 2 * leaves - 1, 0..outputs, |(remaining, leaf), leaf_values| {
        if let Some(bit) = remaining.checked_sub(1) {
            return Ok(conditions[bit].node((bit, leaf), (bit, leaf | 1 << bit)));
        }
        leaf_values.extend(&values[leaf * outputs..][..outputs]);
        Ok(RawNode::Leaf(covers[leaf]))
    })
}

fn text_features() -> Error {
    Error::Unreadable("This CatBoost model has text or embedding features.".into())
}
