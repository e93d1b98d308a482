//! CatBoost's binary (.cbm) format: a FlatBuffers table after a header.

use std::collections::HashMap;

use serde_json::Value;

use super::super::build::{RawNode, build_tree};
use super::super::flatbuffers::Table;
use super::super::{check_count, damaged, element};
use super::counters::{Counter, CounterKind, EMPTY, KINDS, Statistic};
use super::{Feature, Kind, RawModel, above_borders, symmetric, text_features};
use crate::trees::Tree;
use crate::trees::statistics::Condition;
use crate::{Error, Result};

// The fields of the table of trees.
const DIMENSION: usize = 0;
const SPLITS: usize = 1;
const SIZES: usize = 2;
const CATEGORIES: usize = 4;
const NUMERIC: usize = 5;
const ONE_HOT: usize = 6;
const STATISTICS: usize = 7;
const VALUES: usize = 8;
const WEIGHTS: usize = 9;
const STEPS: usize = 10;
const LEAVES: usize = 11;
const TEXTS: usize = 12;
const SCALE: usize = 14;
const BIAS: usize = 15;
const BIASES: usize = 16;
const EMBEDDINGS: usize = 18;
/// Text, features estimated from text, and embeddings.
const UNREADABLE: [usize; 3] = [TEXTS, 13, EMBEDDINGS];

/// The treatment of NaN under which it is above every border.
const AS_TRUE: u8 = 2;

/// The root table, and the parts that follow it.
fn open(bytes: &[u8]) -> Result<(Table<'_>, &[u8])> {
    let mut rest = bytes.get(4..).unwrap_or_default();
    let root = Table::size_prefixed(&mut rest)?;
    if root.text(0)? != "FlabuffersModel_v1" {
        return Err(damaged("its format is unknown"));
    }
    Ok((root, rest))
}

/// The features, the tables of single categories, and the metadata.
pub(super) fn describe(bytes: &[u8]) -> Result<(Vec<Feature>, Vec<Counter>, Value)> {
    let (root, rest) = open(bytes)?;
    let model = root.table(1)?;
    let features = Features::read(model, &mut Budget(bytes.len()))?;
    let mut counters = Vec::new();
    for table in counter_tables(model, rest)? {
        let subject = Subject::read(table.table(0)?)?;
        if subject.categories.len() == 1 {
            counters.push(features.counter(&subject, table)?);
        }
    }
    Ok((features.all, counters, info(root)?))
}

fn info(root: Table<'_>) -> Result<Value> {
    const USED: [&str; 5] = [
        "params",
        "loss_function",
        "class_params",
        "multiclass_params",
        "binclass_probability_threshold",
    ];
    let mut info = serde_json::Map::new();
    for pair in root.tables(2)? {
        let key = pair.text(0)?;
        if USED.contains(&key) && !info.contains_key(key) {
            let text = pair.text(1)?;
            info.insert(key.into(), serde_json::from_str(text).map_err(damaged)?);
        }
    }
    Ok(Value::Object(info))
}

pub(super) fn read(buffer: &[u8]) -> Result<RawModel> {
    let (root, rest) = open(buffer)?;
    let model = root.table(1)?;
    for field in UNREADABLE {
        if !model.tables(field)?.is_empty() {
            return Err(text_features());
        }
    }
    let outputs = check_count(read_u32(model, DIMENSION)? as usize, buffer.len())?;
    let mut bias = model.vector(BIASES, f64::from_le_bytes)?;
    if bias.is_empty() {
        bias = vec![model.scalar(BIAS)?.map_or(0.0, f64::from_le_bytes); outputs];
    }
    if bias.len() != outputs {
        return Err(damaged("its biases do not match its outputs"));
    }
    let budget = &mut Budget(2 * buffer.len());
    let mut features = Features::read(model, budget)?;
    let (mut counters, mut indices) = (Vec::new(), HashMap::new());
    for table in counter_tables(model, rest)? {
        let subject = Subject::read(table.table(0)?)?;
        counters.push(features.counter(&subject, table)?);
        indices.insert(subject, counters.len() - 1);
    }
    let statistics = model.tables(STATISTICS)?.into_iter();
    let statistics = statistics.map(|table| statistic(table, &indices, budget));
    let statistics = statistics.collect::<Result<Vec<_>>>()?;
    features.conditions.extend(above_borders(&statistics));
    Ok(RawModel {
        trees: trees(model, &features.conditions, outputs)?,
        features: features.all,
        counters,
        statistics,
        scale: model.scalar(SCALE)?.map_or(1.0, f64::from_le_bytes),
        bias,
        info: info(root)?,
    })
}

fn read_u32(table: Table<'_>, field: usize) -> Result<u32> {
    Ok(table.scalar(field)?.map_or(u32::MAX, u32::from_le_bytes))
}

/// A number whose default is zero.
fn read_count(table: Table<'_>, field: usize) -> Result<u32> {
    Ok(table.scalar(field)?.map_or(0, u32::from_le_bytes))
}

/// Tables can share their parts, so a small file could expand to any size.
struct Budget(usize);

impl Budget {
    fn spend(&mut self, size: usize) -> Result<()> {
        self.0 = self.0.checked_sub(size).ok_or_else(|| damaged("its features overlap"))?;
        Ok(())
    }
}

#[derive(Default)]
struct Features {
    all: Vec<Feature>,
    /// Positions in `all`, by an index within each kind that survives dropping other features.
    numeric: HashMap<u32, usize>,
    categories: HashMap<u32, usize>,
    /// What splits refer to by index: borders, then one-hot labels.
    conditions: Vec<Condition>,
}

impl Features {
    fn read(model: Table<'_>, budget: &mut Budget) -> Result<Self> {
        let mut features = Self::default();
        let Self { all, numeric, categories, conditions } = &mut features;
        for table in model.tables(NUMERIC)? {
            let missing_right =
                table.scalar(0)? == Some([1]) && table.scalar(5)? == Some([AS_TRUE]);
            let (column, name) = (read_u32(table, 2)?, table.text(4)?.to_owned());
            let borders = table.vector(3, f32::from_le_bytes)?;
            budget.spend(name.len() + borders.len())?;
            let feature = Feature::new(column, name, Kind::Numeric, !missing_right);
            conditions.extend(borders.into_iter().map(|border| feature.above(border)));
            numeric.insert(read_u32(table, 1)?, all.len());
            all.push(feature);
        }
        let kinds =
            [(CATEGORIES, Kind::Category), (TEXTS, Kind::Text), (EMBEDDINGS, Kind::Embedding)];
        for (field, kind) in kinds {
            for table in model.tables(field)? {
                let (column, name) = (read_u32(table, 1)?, table.text(2)?.to_owned());
                budget.spend(name.len())?;
                if field == CATEGORIES {
                    categories.insert(read_u32(table, 0)?, all.len());
                }
                all.push(Feature::new(column, name, kind, false));
            }
        }
        for table in model.tables(ONE_HOT)? {
            let feature = &mut all[position(categories, read_u32(table, 0)?)?];
            let hashes = table.vector(1, i32::from_le_bytes)?;
            budget.spend(hashes.len())?;
            conditions.extend(hashes.iter().map(|&hash| feature.equal_to(hash)));
            feature.hashes = hashes;
        }
        Ok(features)
    }

    fn counter(&self, subject: &Subject, table: Table<'_>) -> Result<Counter> {
        let category = |index| position(&self.categories, index).map(|at| &self.all[at]);
        let borders = subject.borders.iter().map(|&(index, border)| {
            Ok(self.all[position(&self.numeric, index)?].above(f32::from_bits(border)))
        });
        let labels =
            subject.labels.iter().map(|&(index, hash)| Ok(category(index)?.equal_to(hash as i32)));
        let kind = element(&KINDS, subject.kind.into())?.1;
        let width = match kind {
            CounterKind::Borders | CounterKind::Buckets => read_count(table, 4)? as usize,
            CounterKind::Mean => 2,
            CounterKind::Frequency => 1,
        };
        // A bucket is a key and then a 32-bit index into the counts, without padding.
        let bucket = |bucket: &[u8; 12]| {
            let [a, b, c, d, e, f, g, h, index @ ..] = *bucket;
            (u64::from_le_bytes([a, b, c, d, e, f, g, h]), u32::from_le_bytes(index) as usize)
        };
        let buckets = table.bytes_of(1)?.as_chunks().0.iter().map(bucket);
        let words = table.bytes_of(2)?.as_chunks::<4>().0;
        let (mut keys, mut counts) = (Vec::new(), Vec::new());
        for (key, index) in buckets.filter(|&(key, _)| key != EMPTY) {
            let entry = words.get(index * width..).and_then(|rest| rest.get(..width));
            let entry = entry.filter(|_| counts.len() < words.len());
            let entry = entry.ok_or_else(|| damaged("counts are missing"))?;
            counts.extend(entry.iter().enumerate().map(|(field, &word)| match (kind, field) {
                (CounterKind::Mean, 0) => f64::from(f32::from_le_bytes(word)),
                _ => f64::from(i32::from_le_bytes(word)),
            }));
            keys.push(key);
        }
        let categories = subject.categories.iter().map(|&index| Ok(category(index)?.column));
        Ok(Counter {
            categories: categories.collect::<Result<_>>()?,
            conditions: borders.chain(labels).collect::<Result<_>>()?,
            denominator: read_count(table, 3)? as f32,
            kind,
            keys,
            counts,
            width,
        })
    }
}

fn position(positions: &HashMap<u32, usize>, index: u32) -> Result<usize> {
    positions.get(&index).copied().ok_or_else(|| damaged("features are missing"))
}

/// What a table counts, by which a statistic finds it.
#[derive(PartialEq, Eq, Hash)]
struct Subject {
    categories: Vec<u32>,
    /// The index of a feature, with the bits of a border or of a label's hash.
    borders: Vec<(u32, u32)>,
    labels: Vec<(u32, u32)>,
    kind: u8,
    /// Tells apart the ways to divide the target into classes, and the models in a sum.
    variant: u32,
}

impl Subject {
    fn read(table: Table<'_>) -> Result<Self> {
        let combination = table.table(0)?;
        let pair = |bytes| {
            let both = u64::from_le_bytes(bytes);
            (both as u32, (both >> 32) as u32)
        };
        Ok(Self {
            categories: combination.vector(0, u32::from_le_bytes)?,
            borders: combination.vector(1, pair)?,
            labels: combination.vector(2, pair)?,
            kind: table.scalar(1)?.map_or(0, u8::from_le_bytes),
            variant: read_count(table, 2)?,
        })
    }
}

/// The tables of counts, which follow the trees of a model that has statistics.
fn counter_tables<'a>(model: Table<'_>, mut rest: &'a [u8]) -> Result<Vec<Table<'a>>> {
    if model.tables(STATISTICS)?.is_empty() {
        return Ok(Vec::new());
    }
    let count = rest.split_off(..4).and_then(<[u8]>::first_chunk);
    let count = u32::from_le_bytes(*count.ok_or_else(|| damaged("it ends too early"))?);
    (0..count).map(|_| Table::size_prefixed(&mut rest)).collect()
}

fn statistic(
    table: Table<'_>,
    counters: &HashMap<Subject, usize>,
    budget: &mut Budget,
) -> Result<Statistic> {
    let (formula, borders) = (table.table(0)?, table.vector(1, f32::from_le_bytes)?);
    let subject = Subject::read(formula.table(0)?)?;
    let Subject { categories, borders: conditions, labels, .. } = &subject;
    budget.spend(borders.len() + categories.len() + conditions.len() + labels.len())?;
    let number =
        |field, default| Result::Ok(formula.scalar(field)?.map_or(default, f32::from_le_bytes));
    Ok(Statistic {
        counter: *counters.get(&subject).ok_or_else(|| damaged("a table of counts is missing"))?,
        class: read_count(formula, 1)? as usize,
        prior: [number(2, 0.0)?, number(3, 1.0)?],
        shift: number(4, 0.0)?,
        scale: number(5, 1.0)?,
        borders,
    })
}

fn trees(model: Table<'_>, conditions: &[Condition], outputs: usize) -> Result<Vec<Tree>> {
    let numbers = |field| model.vector(field, |bytes| u32::from_le_bytes(bytes) as usize);
    let (splits, sizes, leaves) = (numbers(SPLITS)?, numbers(SIZES)?, numbers(LEAVES)?);
    let values = model.vector(VALUES, f64::from_le_bytes)?;
    let covers = model.vector(WEIGHTS, f64::from_le_bytes)?;
    let steps = model.vector(STEPS, |[a, b, c, d]| [[a, b], [c, d]].map(u16::from_le_bytes))?;
    if covers.is_empty() && !values.is_empty() {
        return Err(Error::Unreadable("This CatBoost model has no weights for its leaves.".into()));
    }
    if sizes.iter().sum::<usize>() != splits.len() || covers.len() * outputs != values.len() {
        return Err(damaged("its trees do not match their sizes"));
    }
    let condition = |node: usize| {
        conditions.get(element(&splits, node)?).ok_or_else(|| damaged("a split has no question"))
    };
    let (mut unread_values, mut unread_covers, mut end) = (&values[..], &covers[..], 0);
    let mut unseen_leaves = covers.len();
    let trees = sizes.iter().map(|size| {
        let nodes = end..end + size;
        end = nodes.end;
        if steps.is_empty() {
            let levels = nodes.map(|node| condition(node).cloned()).collect::<Result<Vec<_>>>()?;
            return symmetric(&levels, outputs, &mut unread_values, &mut unread_covers);
        }
        // A step of zero ends the path, at the leaf that the node itself holds.
        build_tree((nodes.start, false), 2 * size + 1, 0..outputs, |(node, ended), leaf_values| {
            let sides = element(&steps, node)?;
            if !ended && sides != [0, 0] {
                let [no, yes] = sides.map(|step| (node + usize::from(step), step == 0));
                return Ok(condition(node)?.node(no, yes));
            }
            let first = element(&leaves, node)?;
            let leaf = values.get(first..first + outputs).filter(|_| unseen_leaves > 0);
            leaf_values.extend(leaf.ok_or_else(|| damaged("a leaf has no value"))?);
            unseen_leaves -= 1;
            Ok(RawNode::Leaf(covers[first / outputs]))
        })
    });
    trees.collect()
}
