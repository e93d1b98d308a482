//! CatBoost's JSON format.

use std::collections::HashMap;

use super::super::build::{RawNode, build_tree};
use super::super::ubjson::{Value, with_document};
use super::super::{check_count, damaged};
use super::counters::{Counter, EMPTY, KINDS, Statistic};
use super::{Feature, Kind, RawModel, above_borders, symmetric, text_features};
use crate::trees::Tree;
use crate::trees::statistics::Condition;
use crate::{Error, Result};

/// Features by an index within their kind, which survives dropping other features.
type Features = HashMap<usize, Feature>;

pub(super) fn read(bytes: &[u8]) -> Result<RawModel> {
    with_document(bytes, |document| {
        let described = document.get("features_info")?;
        let unreadable = ["text_features", "estimated_features", "embedding_features"];
        if unreadable.iter().any(|key| !described.list(key).is_empty()) {
            return Err(text_features());
        }
        let features = |key, kind| {
            let listed = described.list(key).iter();
            let numbered = listed.map(|f| Ok((f.count("feature_index")?, feature(f, kind)?)));
            numbered.collect::<Result<Features>>()
        };
        let numeric = features("float_features", Kind::Numeric)?;
        let categories = features("categorical_features", Kind::Category)?;
        let (counters, statistics) = statistics(document, &numeric, &categories)?;
        // Splits on statistics are numbered after all borders of numbers and all one-hot labels.
        let lengths = |key, list| described.list(key).iter().map(move |f| f.list(list).len());
        let earlier = lengths("float_features", "borders");
        let earlier: usize = earlier.chain(lengths("categorical_features", "values")).sum();
        let on_statistics: Vec<_> = above_borders(&statistics).collect();
        let condition = |split: &Value<'_>| match split.get("split_type")?.text()? {
            "FloatFeature" => above(split, &numeric),
            "OneHotFeature" => equal_to(split, &categories),
            _ => {
                let index = split.count("split_index")?.checked_sub(earlier);
                index
                    .and_then(|index| on_statistics.get(index).cloned())
                    .ok_or_else(unknown_feature)
            }
        };

        let [scale, bias] = document.list("scale_and_bias") else {
            return Err(damaged("it lacks 'scale_and_bias'"));
        };
        let bias = numbers_of(bias)?;
        let outputs = check_count(bias.len(), bytes.len())?;
        let trees = match document.find("trees") {
            Some(_) => {
                document.list("trees").iter().map(|t| nested(t, outputs, &condition)).collect()
            }
            None => document.get("oblivious_trees").and_then(|_| {
                let trees = document.list("oblivious_trees").iter().map(|tree| {
                    let levels =
                        tree.list("splits").iter().map(condition).collect::<Result<Vec<_>>>()?;
                    let (values, covers) =
                        (tree.numbers("leaf_values")?, tree.numbers("leaf_weights")?);
                    let mut unread = &values[..];
                    let tree = symmetric(&levels, outputs, &mut unread, &mut &covers[..])?;
                    unread.is_empty().then_some(tree).ok_or_else(|| damaged("splits are missing"))
                });
                trees.collect()
            }),
        };
        Ok(RawModel {
            trees: trees?,
            features: numeric.into_values().chain(categories.into_values()).collect(),
            counters,
            statistics,
            scale: scale.number()?,
            bias,
            info: document.find("model_info").map(Value::json).unwrap_or_default(),
        })
    })
}

fn feature(source: &Value<'_>, kind: Kind) -> Result<Feature> {
    let text = |key| source.find(key).map_or(Ok(""), Value::text);
    let has_nans = source.find("has_nans").map_or(Ok(0.0), Value::number)? != 0.0;
    let hashes: Vec<i32> = source.numbers("values")?.into_iter().map(|hash| hash as i32).collect();
    let (column, name) = (source.count("flat_feature_index")? as u32, text("feature_id")?.into());
    let missing_right = has_nans && text("nan_value_treatment")? == "AsTrue";
    Ok(Feature { hashes, ..Feature::new(column, name, kind, !missing_right) })
}

fn unknown_feature() -> Error {
    damaged("a split has an unknown feature")
}

fn above(source: &Value<'_>, numeric: &Features) -> Result<Condition> {
    let feature = numeric.get(&source.count("float_feature_index")?).ok_or_else(unknown_feature)?;
    Ok(feature.above(source.get("border")?.number()? as f32))
}

fn category<'a>(source: &Value<'_>, categories: &'a Features) -> Result<&'a Feature> {
    categories.get(&source.count("cat_feature_index")?).ok_or_else(unknown_feature)
}

fn equal_to(source: &Value<'_>, categories: &Features) -> Result<Condition> {
    Ok(category(source, categories)?.equal_to(source.get("value")?.number()? as i32))
}

/// The statistics, and the tables that they name.
fn statistics(
    document: &Value<'_>,
    numeric: &Features,
    categories: &Features,
) -> Result<(Vec<Counter>, Vec<Statistic>)> {
    let (mut counters, mut statistics, mut indices) = (Vec::new(), Vec::new(), HashMap::new());
    for source in document.get("features_info")?.list("ctrs") {
        let name = source.get("identifier")?.text()?;
        let index = *indices.entry(name).or_insert(counters.len());
        if index == counters.len() {
            let table = document.get("ctr_data")?.get(name)?;
            counters.push(counter(source, table, numeric, categories)?);
        }
        let number = |key| Result::Ok(source.get(key)?.number()? as f32);
        statistics.push(Statistic {
            counter: index,
            class: source.count("target_border_idx")?,
            prior: [number("prior_numerator")?, number("prior_denomerator")?],
            shift: number("shift")?,
            scale: number("scale")?,
            borders: source.numbers("borders")?.into_iter().map(|border| border as f32).collect(),
        });
    }
    Ok((counters, statistics))
}

fn counter(
    statistic: &Value<'_>,
    table: &Value<'_>,
    numeric: &Features,
    categories: &Features,
) -> Result<Counter> {
    let (mut columns, mut conditions) = (Vec::new(), Vec::new());
    for element in statistic.list("elements") {
        match element.get("combination_element")?.text()? {
            "cat_feature_value" => columns.push(category(element, categories)?.column),
            "float_feature" => conditions.push(above(element, numeric)?),
            _ => conditions.push(equal_to(element, categories)?),
        }
    }
    // One flat list holds each key, as text, followed by its counts.
    let width = table.count("hash_stride")?.saturating_sub(1);
    let (mut keys, mut counts) = (Vec::new(), Vec::new());
    for entry in table.list("hash_map").chunks(width + 1) {
        let key = entry[0].text()?.parse().map_err(damaged)?;
        if key != EMPTY {
            keys.push(key);
            counts.extend(entry[1..].iter().map(Value::number).collect::<Result<Vec<_>>>()?);
        }
    }
    let name = statistic.get("ctr_type")?.text()?;
    let kind = KINDS.iter().find(|kind| kind.0 == name);
    Ok(Counter {
        kind: kind.ok_or_else(|| damaged("a statistic is of an unknown type"))?.1,
        denominator: table.get("counter_denominator")?.number()? as f32,
        categories: columns,
        conditions,
        keys,
        counts,
        width,
    })
}

/// One number, or a list of them.
fn numbers_of(source: &Value<'_>) -> Result<Vec<f64>> {
    match source {
        Value::List(items) => items.iter().map(Value::number).collect(),
        only => Ok(vec![only.number()?]),
    }
}

fn nested(
    root: &Value<'_>,
    outputs: usize,
    condition: &impl Fn(&Value<'_>) -> Result<Condition>,
) -> Result<Tree> {
    fn count(node: &Value<'_>) -> usize {
        1 + ["left", "right"].iter().filter_map(|side| node.find(side)).map(count).sum::<usize>()
    }
    build_tree(root, count(root), 0..outputs, |node, values| {
        if let Some(split) = node.find("split") {
            return Ok(condition(split)?.node(node.get("left")?, node.get("right")?));
        }
        let leaf = numbers_of(node.get("value")?)?;
        if leaf.len() != outputs {
            return Err(damaged("a leaf does not match the outputs"));
        }
        values.extend(leaf);
        Ok(RawNode::Leaf(node.get("weight")?.number()?))
    })
}
