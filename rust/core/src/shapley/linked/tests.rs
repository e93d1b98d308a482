use std::sync::Arc;

use super::*;
use crate::models::link::{Head, Link, Selection};
use crate::runtime::job::Workers;
use crate::runtime::simd;
use crate::shapley::BlackBoxExplainer;
use crate::trees::TreeModel;
use crate::trees::random::EnsembleSpec;

#[test]
fn values_and_interactions_equal_enumeration_at_every_simd_level() {
    for (seed, (_, level)) in (0..16).zip(simd::available().into_iter().cycle()) {
        let job = Job::quiet(Workers::new(Some(2)).unwrap().with_simd(level));
        let rng = &mut rng::stream(seed, &[]);
        let (outputs, depth) = (1 + seed as usize % 3, 1 + seed as usize / 2);
        let spec = EnsembleSpec { outputs, depth, ..EnsembleSpec::SMALL };
        let link = [Link::Logistic(0.5), Link::Softmax, Link::Softplus][outputs - 1];
        let head = Head::new(outputs, link, Selection::Outputs((0..outputs).collect())).unwrap();
        let model = TreeModel::new(Arc::new(spec.ensemble(rng)), head).unwrap();
        let [rows, others] = [3, 140].map(|count| spec.rows(count, rng));
        let players = Players::each_column(spec.features);
        let background = Background::new(others.view(), None).unwrap();
        let explainer = LinkedExplainer::new(&model, &players, &background, &job).unwrap().unwrap();
        let oracle = BlackBoxExplainer::new(&model, players, &background, &job).unwrap();
        for order in [Order::Values, Order::Interactions] {
            let expected = oracle.explain(&model, rows.view(), order, &job).unwrap();
            let rows = LinkedRows { rows: rows.view(), offsets: None, loss: None };
            let actual = explainer.explain(rows, order, None, &job).unwrap().explanation;
            let actual = [actual.values, actual.base_values, actual.predictions].concat();
            let expected =
                [expected.values, expected.base_values.repeat(3), expected.predictions].concat();
            assert_eq!(actual.len(), expected.len());
            assert!(actual.iter().zip(expected).all(|(a, e)| (a - e).abs() < 1e-11), "seed {seed}");
        }
    }
}
