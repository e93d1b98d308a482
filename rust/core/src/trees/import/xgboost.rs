//! Importer for XGBoost's models, in JSON or UBJSON.
//!
//! XGBoost rounds a value to `f32` and sends it left if it is below the threshold, or right if its
//! integer part is in the split's set of categories. A node's cover is its sum of Hessians.

use rayon::prelude::*;
use serde_json::json;

use super::build::{RawNode, build_tree};
use super::fold_pipeline::map_splits;
use super::intervals::{at_most_in_f32, below_in_f32, union, with_missing};
use super::ubjson::{Value, to_index, with_document};
use super::{MAX_FEATURES, Objective, SavedModel, check_count, damaged, element};
use crate::models::link::Link;
use crate::trees::{Ensemble, Interval, Predicate, Split, Tree};
use crate::{Error, Result};

/// The first version that keeps a base probability away from 0 and 1.
const FIRST_CLAMPING: [usize; 2] = [3, 2];

/// Looks up an objective by name, for a model with `targets` targets.
pub fn objective(name: &str, targets: usize) -> Option<Objective> {
    Some(match name {
        // XGBoost keeps several of these from crossing: by sorting, or by a scale of its own.
        "reg:quantileerror" if targets > 1 => Objective { link: None, classifies: false },
        "reg:expectileerror" if targets > 1 => return None,
        "binary:logistic" | "binary:logitraw" => Objective::classification(Link::Logistic(1.0)),
        "binary:hinge" => Objective { link: None, classifies: true },
        "multi:softprob" | "multi:softmax" => Objective::classification(Link::Softmax),
        "reg:logistic" => Objective::regression(Link::Logistic(1.0)),
        "count:poisson" | "reg:gamma" | "reg:tweedie" | "survival:cox" | "survival:aft" => {
            Objective::regression(Link::Exponential(1.0))
        }
        "reg:squarederror"
        | "reg:linear"
        | "reg:normal"
        | "reg:squaredlogerror"
        | "reg:pseudohubererror"
        | "reg:absoluteerror"
        | "reg:quantileerror"
        | "reg:expectileerror"
        | "rank:pairwise"
        | "rank:ndcg"
        | "rank:map" => Objective::regression(Link::Identity),
        _ => return None,
    })
}

/// Imports a model. A scikit-learn wrapper predicts with the trees up to the best iteration, and a
/// bare booster with all. If `wrapped` is `None`, whichever saved the file decides.
pub fn read(bytes: &[u8], wrapped: Option<bool>) -> Result<SavedModel> {
    with_document(bytes, |document| {
        let learner = document.get("learner")?;
        let name = learner.get("objective")?.get("name")?.text()?;
        let unknown = || Error::Unreadable(format!("XGBoost's objective {name} cannot be read."));
        let shape = learner.get("learner_model_param")?;
        let targets = to_index(shape.find("num_target").map_or(Ok(1.0), Value::number)?);
        let objective = objective(name, targets).ok_or_else(unknown)?;

        let booster = learner.get("gradient_booster")?;
        if booster.get("name")?.text()? == "gblinear" {
            return Err(Error::Unreadable("XGBoost's linear booster has no trees.".into()));
        }
        let model = booster.find("gbtree").unwrap_or(booster).get("model")?;
        let (trees, groups) = (model.list("trees"), model.numbers("tree_info")?);
        let sizes = model.get("gbtree_model_param")?;
        if trees.len() != groups.len() || trees.len() != sizes.count("num_trees")? {
            return Err(damaged("trees are missing"));
        }
        // Each output has a tree or an entry in a vector leaf, unless no round was trained.
        let max_outputs = match trees.first() {
            Some(first) if first.get("tree_param")?.count("size_leaf_vector")? > 1 => {
                first.numbers("leaf_weights")?.len().max(first.numbers("base_weights")?.len())
            }
            Some(_) => trees.len(),
            None => bytes.len(),
        };
        let outputs = check_count(shape.count("num_class")?.max(targets), max_outputs)?;
        let version: Vec<usize> = document.numbers("version")?.into_iter().map(to_index).collect();
        let link = objective.link.filter(|_| name != "binary:logitraw");
        let intercepts = intercepts(shape, outputs, link, &version)?;
        let attribute = |key| learner.find("attributes").and_then(|notes| notes.find(key));
        let mut used = trees.len();
        if let Some(best) = attribute("best_iteration")
            && wrapped.unwrap_or_else(|| attribute("scikit_learn").is_some())
        {
            let rounds = to_index(best.number()?) + 1;
            let even = (rounds * outputs).saturating_mul(sizes.count("num_parallel_tree")?);
            used =
                model.numbers("iteration_indptr")?.get(rounds).map_or(even, |&end| to_index(end));
        }
        let weights = [booster.numbers("weight_drop")?, model.numbers("weight_drop")?].concat();
        let trees = trees.par_iter().take(used).enumerate().map(|(index, source)| {
            let weight = if weights.is_empty() { 1.0 } else { element(&weights, index)? };
            tree(source, to_index(groups[index]), round_to_f32(weight))
        });

        let features = check_count(shape.count("num_feature")?, MAX_FEATURES)?;
        let texts = |key| match learner.list(key) {
            items if items.is_empty() || items.len() == features => {
                items.iter().map(|item| Ok(item.text()?.to_owned())).collect::<Result<Vec<_>>>()
            }
            _ => Err(damaged(format!("'{key}' does not match its features"))),
        };
        Ok(SavedModel {
            ensemble: Ensemble::new(features, intercepts, trees.collect::<Result<_>>()?)?,
            objective,
            names: texts("feature_names")?,
            notes: json!({
                "version": version,
                "feature_types": texts("feature_types")?,
                "scikit_learn": attribute("scikit_learn").map(Value::json),
                "targets": targets,
                "categories": model.find("cats").and_then(|cats| cats.find("enc")).map(Value::json),
            }),
        })
    })
}

/// The ensemble that treats `marker`, and the absent entries of a `sparse` matrix, as missing.
pub fn with_missing_marker(
    ensemble: &Ensemble,
    marker: Option<f32>,
    sparse: bool,
) -> Result<Ensemble> {
    let marked = marker.map(|marker| Interval {
        low: below_in_f32(marker).next_up(),
        high: at_most_in_f32(marker.into()),
    });
    let absent = sparse.then_some(Interval { low: 0.0, high: 0.0 });
    map_splits(ensemble, ensemble.features(), |split| {
        let mark = |predicate, marked| with_missing(&predicate, marked, split.missing_left);
        let predicate = marked.into_iter().chain(absent).fold(split.predicate.clone(), mark);
        Split { predicate, ..*split }
    })
}

/// JSON holds the shortest decimal of an `f32`, which is another number in `f64`.
fn round_to_f32(number: f64) -> f64 {
    f64::from(number as f32)
}

/// The base score is stored after the link, as one number or as one for each output.
fn intercepts(
    shape: &Value<'_>,
    outputs: usize,
    link: Option<Link>,
    version: &[usize],
) -> Result<Vec<f64>> {
    let min_probability = if version >= &FIRST_CLAMPING[..] { 1e-6 } else { 0.0 };
    let scores = shape.get("base_score")?.text()?.trim_matches(['[', ']']).split(',');
    let margins = scores.map(|score| {
        let score: f32 = score.trim().parse().map_err(damaged)?;
        Ok(f64::from(match link {
            Some(Link::Logistic(_)) => {
                -(1.0 / score.clamp(min_probability, 1.0 - min_probability) - 1.0).ln()
            }
            Some(Link::Exponential(_)) => score.ln(),
            _ => score,
        }))
    });
    match margins.collect::<Result<Vec<f64>>>()? {
        margins if margins.len() == outputs => Ok(margins),
        margins if margins.len() == 1 => Ok(vec![margins[0]; outputs]),
        _ => Err(damaged("its base scores do not match its outputs")),
    }
}

fn tree(source: &Value<'_>, group: usize, weight: f64) -> Result<Tree> {
    let (left, right) = (source.numbers("left_children")?, source.numbers("right_children")?);
    let (features, numbers) =
        (source.numbers("split_indices")?, source.numbers("split_conditions")?);
    let (missing_left, covers) = (source.numbers("default_left")?, source.numbers("sum_hessian")?);
    let sets = category_sets(source)?;
    let width = source.get("tree_param")?.count("size_leaf_vector")?.max(1);
    let vectors = source.numbers("leaf_weights")?;
    if width > 1 && (vectors.is_empty() || covers.is_empty()) {
        let reason = "XGBoost before 3.2 saves no node weights for trees with vector leaves.";
        return Err(Error::Unreadable(reason.into()));
    }
    build_tree(0, left.len(), group..group + width, |node, values| {
        if element(&left, node)? == -1.0 {
            if width == 1 {
                values.push(weight * round_to_f32(element(&numbers, node)?));
            } else {
                let vector = vectors.chunks_exact(width).nth(to_index(element(&right, node)?));
                let vector = vector.filter(|_| values.len() < vectors.len());
                let vector = vector.ok_or_else(|| damaged("a leaf has no value"))?;
                values.extend(vector.iter().map(|&value| weight * round_to_f32(value)));
            }
            return Ok(RawNode::Leaf(round_to_f32(element(&covers, node)?)));
        }
        let (left, right) = (to_index(left[node]), to_index(element(&right, node)?));
        let (feature, missing_left) =
            (to_index(element(&features, node)?) as u32, element(&missing_left, node)? != 0.0);
        if let Ok(found) = sets.binary_search_by_key(&node, |set| set.0) {
            let (predicate, missing_left) = (sets[found].1.clone(), !missing_left);
            return Ok(RawNode::Split(Split { feature, predicate, missing_left }, [right, left]));
        }
        let predicate = match element(&numbers, node)? as f32 {
            f32::NEG_INFINITY => union(Vec::new()),
            threshold => Predicate::AtMost(below_in_f32(threshold)),
        };
        Ok(RawNode::Split(Split { feature, predicate, missing_left }, [left, right]))
    })
}

/// The nodes that split on categories, ascending, each with the values that it sends right.
fn category_sets(source: &Value<'_>) -> Result<Vec<(usize, Predicate)>> {
    let (nodes, codes) = (source.numbers("categories_nodes")?, source.numbers("categories")?);
    let mut rest = &codes[..];
    let sets = nodes.iter().zip(source.numbers("categories_sizes")?).map(|(&node, size)| {
        let set =
            rest.split_off(..to_index(size)).ok_or_else(|| damaged("categories are missing"))?;
        let intervals = set.chunk_by(|&code, &next| code + 1.0 == next).map(|run| Interval {
            low: below_in_f32(run[0] as f32).next_up(),
            high: below_in_f32(run[run.len() - 1] as f32 + 1.0),
        });
        Ok((to_index(node), union(intervals.collect())))
    });
    let mut sets = sets.collect::<Result<Vec<_>>>()?;
    sets.sort_by_key(|set| set.0);
    let marked = source.numbers("split_type")?.into_iter().enumerate().filter(|kind| kind.1 != 0.0);
    let listed = |node| sets.binary_search_by_key(&node, |set| set.0).is_ok();
    let left = source.numbers("left_children")?;
    // A split that was pruned to a leaf keeps its type.
    if marked.into_iter().any(|(node, _)| !listed(node) && left.get(node) != Some(&-1.0)) {
        return Err(damaged("categories are missing"));
    }
    Ok(sets)
}
