//! CatBoost's models, in its binary format or in JSON.
//!
//! CatBoost rounds a number to `f32` and sends it right if it is above the border. It knows a
//! category by the [`hash`] of its text, which is therefore the value of such a feature here. A
//! symmetric tree asks its last question first, as CatBoost's own Shapley values assume.

mod binary;
mod json;

use serde_json::{Value, json};

use super::grow::{Found, grow};
use super::sets::{at_most_in_f32, union};
use super::{Objective, Saved, damaged, declared};
use crate::link::Link;
use crate::trees::{Ensemble, Interval, Split, Test, Tree};
use crate::{Error, Result};

/// The deepest symmetric tree that CatBoost grows.
const MOST_DEPTH: usize = 16;

/// The meaning of a loss function's name. Those that are not listed have no link.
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

/// The number by which CatBoost knows a category.
pub fn hash(label: &[u8]) -> i32 {
    naive_cityhash::cityhash64(label) as i32
}

/// Reads a model in either format.
pub fn read(bytes: &[u8]) -> Result<Saved> {
    let Parts { mut features, mut trees, scale, bias, info } = match bytes.strip_prefix(b"CBM1") {
        Some(rest) => binary::read(rest.get(4..).unwrap_or_default())?,
        None => json::read(bytes)?,
    };
    features.sort_by_key(|feature| feature.place);
    if features.iter().enumerate().any(|(place, feature)| feature.place as usize != place) {
        return Err(damaged("features are missing"));
    }
    trees.iter_mut().flat_map(|tree| &mut tree.values).for_each(|value| *value *= scale);
    let categories = features.iter().filter(|feature| feature.hashes.is_some());
    let categories: Vec<Value> = categories.map(|own| json!([own.place, own.hashes])).collect();
    let loss = info["params"]["loss_function"]["type"].as_str().unwrap_or_default();
    Ok(Saved {
        ensemble: Ensemble::new(declared(features.len())?, bias, trees)?,
        objective: objective(loss),
        names: features.into_iter().map(|feature| feature.name).collect(),
        notes: json!({
            "loss": loss,
            "classes": info["class_params"]["class_names"],
            "threshold": info["binclass_probability_threshold"],
            "categories": categories,
        }),
    })
}

/// What both formats hold.
struct Parts {
    features: Vec<Feature>,
    trees: Vec<Tree>,
    scale: f64,
    bias: Vec<f64>,
    /// Its metadata, by key.
    info: Value,
}

struct Feature {
    /// Its place among all features.
    place: u32,
    name: String,
    missing_left: bool,
    /// For a category, the hashes that splits ask about.
    hashes: Option<Vec<i32>>,
}

/// A split, and whether it sends left what CatBoost sends right.
#[derive(Clone)]
struct Question(Split, bool);

impl Feature {
    fn above(&self, border: f32) -> Question {
        let test = Test::AtMost(at_most_in_f32(border.into()));
        Question(Split { feature: self.place, test, missing_left: self.missing_left }, false)
    }

    fn equal_to(&self, hash: i32) -> Question {
        let test = union(vec![Interval { low: hash.into(), high: hash.into() }]);
        Question(Split { feature: self.place, test, missing_left: false }, true)
    }
}

impl Question {
    fn branch<Id>(&self, no: Id, yes: Id) -> Found<Id> {
        Found::Branch(self.0.clone(), if self.1 { [yes, no] } else { [no, yes] })
    }
}

/// A tree in which the answer to question `i` is bit `i` of a leaf's number. It takes its leaves'
/// values and covers from the front of the given lists.
fn symmetric(
    questions: &[Question],
    outputs: usize,
    values: &mut &[f64],
    covers: &mut &[f64],
) -> Result<Tree> {
    if questions.len() > MOST_DEPTH {
        return Err(damaged("a tree is too deep"));
    }
    let leaves = 1 << questions.len();
    let (values, covers) = (values.split_off(..leaves * outputs), covers.split_off(..leaves));
    let (values, covers) = values.zip(covers).ok_or_else(|| damaged("leaves are missing"))?;
    grow(
        (questions.len(), 0),
        2 * leaves - 1,
        0..outputs,
        |(unasked, leaf): (usize, usize), own| {
            Ok(match unasked.checked_sub(1) {
                Some(bit) => questions[bit].branch((bit, leaf), (bit, leaf | 1 << bit)),
                None => {
                    own.extend(&values[leaf * outputs..][..outputs]);
                    Found::Leaf(covers[leaf])
                }
            })
        },
    )
}

fn derived_features() -> Error {
    Error::Unreadable(
        "This CatBoost model splits on target statistics of its categories, or on text or \
         embeddings. One fitted with a large enough one_hot_max_size can be read."
            .into(),
    )
}
