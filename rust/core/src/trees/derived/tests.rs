//! The values against enumeration with the model's predictions.

use std::sync::Arc;

use rand::RngExt;

use super::*;
use crate::data::background::{Background, normalized_weights};
use crate::models::link::Head;
use crate::models::transformed::{Argument, Derivation};
use crate::runtime::job::Workers;
use crate::runtime::rng;
use crate::shapley::BlackBoxExplainer;
use crate::trees::Ensemble;
use crate::trees::random::EnsembleSpec;

struct Function(usize, usize, fn(&[f64]) -> Vec<f64>);

impl Model for Function {
    fn inputs(&self) -> usize {
        self.0
    }

    fn outputs(&self) -> usize {
        self.1
    }

    fn predict(&self, rows: Matrix, _: &Job) -> Result<Vec<f64>> {
        Ok(rows.view().iter().flat_map(self.2).collect())
    }
}

fn pair(x: &[f64]) -> Vec<f64> {
    vec![x[0] - x[1], x[0] * x[1]]
}

fn condition(x: &[f64]) -> Vec<f64> {
    vec![if x[0] == 1.0 { x[1] } else { x[2] }]
}

/// Input 5 is unused, and the last feature is only an argument.
fn transform(x: &[f64]) -> Vec<f64> {
    let (is_positive, both) = (f64::from(x[4] > 0.0), pair(x));
    let chosen = condition(&[is_positive, x[1], x[2]])[0];
    vec![x[0], both[0], -x[2], chosen, x[3], both[1], 0.25, is_positive]
}

fn transformed(trees: Ensemble) -> Transformed {
    let inputs: [&[usize]; 8] = [&[0], &[0, 1], &[2], &[1, 2, 4], &[3], &[0, 1], &[], &[4]];
    let derivations = vec![
        Derivation {
            arguments: vec![Argument::Input(0), Argument::Input(1)],
            features: vec![1, 5],
            function: Arc::new(Function(2, 2, pair)),
            is_product: false,
        },
        Derivation {
            arguments: vec![Argument::Feature(7), Argument::Input(1), Argument::Input(2)],
            features: vec![3],
            function: Arc::new(Function(3, 1, condition)),
            is_product: false,
        },
    ];
    let head = Head::identity(trees.outputs());
    let last = Arc::new(TreeModel::new(trees.into(), head).unwrap());
    let transform = Arc::new(Function(6, 8, transform));
    Transformed::new(transform, inputs.map(Vec::from).into(), derivations, last).unwrap()
}

#[test]
fn values_and_interactions_equal_enumeration() {
    let job = Job::quiet(Workers::new(Some(2)).unwrap());
    let groupings = [vec![0, 1, 2, 3, 4, 5], vec![0, 0, 1, 2, 3, 4], vec![2, 1, 0, 3, 0, 3]];
    for seed in 0..12 {
        let rng = &mut rng::stream(seed, &[]);
        let (outputs, depth) = (1 + seed as usize % 2, 1 + seed as usize / 2);
        let spec = EnsembleSpec { features: 7, outputs, depth, ..EnsembleSpec::SMALL };
        let model = transformed(spec.ensemble(rng));
        let [count, others] = if seed % 4 == 0 { [70, 5] } else { [3, 140] };
        let [rows, others] = [count, others].map(|n| EnsembleSpec::SMALL.rows(n, rng));
        let (rows, others) = (rows.view(), others.view());
        let weights: Vec<_> = others.iter().map(|_| rng.random_range(0.0..1.0)).collect();
        let weights = (seed >= 6).then_some(&weights[..]);
        let players = Players::new(groupings[seed as usize % 3].clone()).unwrap();
        let normalized = normalized_weights(others.len(), weights).unwrap();
        let explainer = Explainer::new(&model, players.clone(), Some(normalized)).unwrap();
        let background = Background::new(others, weights).unwrap();
        let oracle = BlackBoxExplainer::new(&model, players, &background, &job).unwrap();
        for order in [Order::Values, Order::Interactions] {
            let expected = oracle.explain(&model, rows, order, &job).unwrap();
            let mut values = vec![0.0; expected.values.len()];
            let actual =
                explainer.explain(rows.into(), Some(others.into()), order, &mut values, &job);
            let ModelOutputs { base_values, predictions } = actual.unwrap();
            let actual = [values, base_values, predictions].concat();
            let expected = [expected.values, expected.base_values, expected.predictions].concat();
            assert_eq!(actual.len(), expected.len());
            assert!(actual.iter().zip(expected).all(|(a, e)| (a - e).abs() < 1e-11), "seed {seed}");
        }
    }
}

#[test]
fn derived_splits_need_a_background_unless_their_inputs_are_one_player() {
    let is_explained = |features, players: &[usize]| {
        let spec = EnsembleSpec { features, ..EnsembleSpec::SMALL };
        let model = transformed(spec.ensemble(&mut rng::stream(0, &[])));
        Explainer::new(&model, Players::new(players.to_vec()).unwrap(), None).is_ok()
    };
    assert!(!is_explained(6, &[0, 1, 2, 3, 4, 5]));
    assert!(is_explained(6, &[0, 0, 0, 1, 0, 2]));
    // The seventh feature is constant, so it is not known whose it is.
    assert!(!is_explained(7, &[0, 0, 0, 1, 0, 2]));
}
