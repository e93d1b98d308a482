//! The samples are two-tree models of a made-up table with a category, saved by their libraries.

use proptest::prelude::*;
use proptest::sample::Index;

use super::intervals::{at_most_in_f32, below_in_f32, union, with_missing};
use super::{SavedModel, Source, catboost, fold_pipeline, lightgbm, xgboost};
use crate::Result;
use crate::trees::{Ensemble, Interval, Node, Predicate, Split, Tree};

type Importer = fn(&[u8]) -> Result<SavedModel>;

fn read_catboost(bytes: &[u8]) -> Result<SavedModel> {
    Ok(catboost::read(bytes)?.0)
}

const SAMPLES: [(&[u8], Importer); 7] = [
    (include_bytes!("samples/xgboost.json"), |bytes| xgboost::read(bytes, None)),
    (include_bytes!("samples/xgboost.ubj"), |bytes| xgboost::read(bytes, None)),
    (include_bytes!("samples/lightgbm.txt"), lightgbm::read),
    (include_bytes!("samples/symmetric.cbm"), read_catboost),
    (include_bytes!("samples/symmetric.json"), read_catboost),
    (include_bytes!("samples/uneven.cbm"), read_catboost),
    (include_bytes!("samples/uneven.json"), read_catboost),
];

#[test]
fn both_formats_of_a_model_give_the_same_splits() {
    let nodes = SAMPLES.map(|(bytes, read)| {
        let ensemble = read(bytes).unwrap().ensemble;
        ensemble.trees().iter().map(|tree| tree.nodes.clone()).collect::<Vec<_>>()
    });
    assert!(nodes.iter().all(|trees| trees.len() == 2 && trees[0].len() > 1));
    for first in [0, 3, 5] {
        assert_eq!(nodes[first], nodes[first + 1]);
    }
}

#[test]
fn deep_nesting_and_huge_counts_are_errors() {
    let nested = [b"{i\x01a".as_slice(), &[b'['; 100_000]].concat();
    let counted = b"{i\x01a[$D#L\x7f\xff\xff\xff\xff\xff\xff\xff".as_slice();
    for bytes in [&nested, counted, &[b'['; 100_000]] {
        assert!(xgboost::read(bytes, None).is_err());
    }
}

/// Small whole numbers, which collide often, and NaN.
fn value() -> impl Strategy<Value = f64> {
    prop_oneof![9 => (-6..6).prop_map(f64::from), 1 => Just(f64::NAN)]
}

fn split() -> impl Strategy<Value = Split> {
    let interval = (-6..6, 0..3)
        .prop_map(|(low, size)| Interval { low: f64::from(low), high: f64::from(low + size) });
    let predicate = prop_oneof![
        (-6..6).prop_map(|threshold: i32| Predicate::AtMost(threshold.into())),
        prop::collection::vec(interval, 0..4).prop_map(union),
    ];
    (predicate, any::<bool>()).prop_map(|(predicate, missing_left)| Split {
        feature: 0,
        predicate,
        missing_left,
    })
}

/// A tree for each split, which adds a bit of its own if the row goes left.
fn stumps(splits: Vec<Split>) -> Ensemble {
    let trees = splits.into_iter().zip(0..).map(|(split, bit)| Tree {
        nodes: vec![Node::Split { split, children: [1, 2] }, Node::Leaf(0), Node::Leaf(1)],
        covers: vec![2.0, 1.0, 1.0],
        values: vec![2f64.powi(bit), 0.0],
        outputs: 0..1,
    });
    Ensemble::new(1, vec![0.0], trees.collect()).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000,
        failure_persistence: None,
        rng_seed: prop::test_runner::RngSeed::Fixed(0),
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_mutated_file_is_an_error_or_a_model_that_predicts(
        sample in 0..SAMPLES.len(),
        edits in prop::collection::vec(
            (any::<Index>(), 0..4, prop_oneof![any::<u8>(), b'0'..=b'9', 0..4u8, Just(255)]),
            1..4,
        ),
    ) {
        let (mut bytes, read) = (SAMPLES[sample].0.to_vec(), SAMPLES[sample].1);
        for (index, kind, byte) in edits {
            let index = index.index(bytes.len());
            match kind {
                0 => bytes.insert(index, byte),
                1 => drop(bytes.remove(index)),
                _ => bytes[index] = byte,
            }
        }
        if let Ok(SavedModel { ensemble, .. }) = read(&bytes) {
            let margins = ensemble.margins(&vec![0.5; ensemble.features()]);
            prop_assert!(margins.iter().all(|margin| !margin.is_nan()));
        }
    }

    #[test]
    fn a_file_without_its_second_half_is_an_error(sample in 0..SAMPLES.len(), end: Index) {
        let (bytes, read) = SAMPLES[sample];
        prop_assert!(read(&bytes[..end.index(bytes.len() / 2)]).is_err());
    }

    #[test]
    fn a_widened_threshold_is_the_last_value_that_passes_in_f32(
        threshold in prop::num::f32::ANY.prop_filter("a number", |t| !t.is_nan() && *t > f32::MIN),
        excess in prop_oneof![Just(0.0), 0.0..1e-7],
    ) {
        let last = below_in_f32(threshold);
        prop_assert!((last as f32) < threshold && last.next_up() as f32 >= threshold);
        let bound = f64::from(threshold) * (1.0 + excess);
        let last = at_most_in_f32(bound);
        prop_assert!(f64::from(last as f32) <= bound);
        prop_assert!(bound == f64::INFINITY || f64::from(last.next_up() as f32) > bound);
    }

    #[test]
    fn marked_values_go_the_way_of_nan(split in split(), low in -6..6i32, value in value()) {
        let marked = Interval { low: low.into(), high: f64::from(low + 1) };
        let predicate = with_missing(&split.predicate, marked, split.missing_left);
        let seen = if (marked.low..=marked.high).contains(&value) { f64::NAN } else { value };
        prop_assert_eq!(Split { predicate, ..split }.goes_left(value), split.goes_left(seen));
    }

    #[test]
    fn folding_a_step_function_keeps_the_predictions(
        splits in prop::collection::vec(split(), 1..9),
        values in prop::collection::vec(value(), 2..20),
    ) {
        let starts: Vec<f64> = (0..values.len() - 1).map(|start| start as f64).collect();
        let ensemble = stumps(splits);
        let source = Source::steps(1, &starts, &values).unwrap();
        let folded = fold_pipeline(&ensemble, 2, &[source]).unwrap();
        for (&start, &value) in starts.iter().chain(&[f64::NAN]).zip(&values) {
            for raw in [start, (start + 1.0).next_down()] {
                prop_assert_eq!(folded.margins(&[0.0, raw]), ensemble.margins(&[value]));
            }
        }
    }
}
