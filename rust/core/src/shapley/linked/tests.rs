use std::sync::Arc;

use super::*;
use crate::models::combination::{Combination, Member, Step};
use crate::models::link::{Head, Link, Selection};
use crate::runtime::job::Workers;
use crate::runtime::simd;
use crate::shapley::BlackBoxExplainer;
use crate::trees::TreeModel;
use crate::trees::random::EnsembleSpec;

/// Asserts that the results equal those of calling the model on every coalition.
fn assert_enumerated(model: &dyn Model, [rows, others]: &[Matrix; 2], job: &Job) {
    let players = Players::each_column(model.inputs());
    let background = Background::new(others.view(), None).unwrap();
    let explainer = LinkedExplainer::new(model, &players, &background, job).unwrap().unwrap();
    let oracle = BlackBoxExplainer::new(model, players, &background, job).unwrap();
    for order in [Order::Values, Order::Interactions] {
        let expected = oracle.explain(model, rows.view(), order, job).unwrap();
        let base_values = expected.base_values.repeat(rows.view().len());
        let expected = [expected.values, base_values, expected.predictions].concat();
        let rows = LinkedRows { rows: rows.view(), offsets: None, loss: None };
        let actual = explainer.explain(rows, order, None, job).unwrap().explanation;
        let actual = [actual.values, actual.base_values, actual.predictions].concat();
        assert_eq!(actual.len(), expected.len());
        assert!(actual.iter().zip(expected).all(|(a, e)| (a - e).abs() < 1e-11));
    }
}

fn jobs() -> impl Iterator<Item = Job<'static>> + Clone {
    let job = |(_, level)| Job::quiet(Workers::new(Some(2)).unwrap().with_simd(level));
    simd::available().into_iter().map(job)
}

fn model(spec: EnsembleSpec, link: Link, rng: &mut rng::Rng) -> TreeModel {
    let selection = Selection::Outputs((0..spec.outputs).collect());
    let head = Head::new(spec.outputs, link, selection).unwrap();
    TreeModel::new(Arc::new(spec.ensemble(rng)), head).unwrap()
}

#[test]
fn values_and_interactions_equal_enumeration_at_every_simd_level() {
    for (seed, job) in (0..16).zip(jobs().cycle()) {
        let rng = &mut rng::stream(seed, &[]);
        let (outputs, depth) = (1 + seed as usize % 3, 1 + seed as usize / 2);
        let spec = EnsembleSpec { outputs, depth, ..EnsembleSpec::SMALL };
        let link = [Link::Logistic(0.5), Link::Softmax, Link::Softplus][outputs - 1];
        let model = model(spec, link, rng);
        assert_enumerated(&model, &[3, 140].map(|count| spec.rows(count, rng)), &job);
    }
}

#[test]
fn games_of_many_players_and_long_terms_equal_enumeration() {
    for (seed, job) in (0..).zip(jobs()) {
        let rng = &mut rng::stream(seed, &[]);
        for (features, trees, depth) in [(15, 150, 10), (18, 30, 7)] {
            let leaf_probability = 0.02;
            let spec =
                EnsembleSpec { features, trees, depth, leaf_probability, ..EnsembleSpec::SMALL };
            let model = model(spec, Link::Logistic(0.1), rng);
            assert_enumerated(&model, &[1, 3].map(|count| spec.rows(count, rng)), &job);
        }
    }
}

#[test]
fn calibrated_folds_equal_enumeration() {
    for (seed, job) in (0..12).zip(jobs().cycle()) {
        let (rng, spec) =
            (&mut rng::stream(seed, &[]), EnsembleSpec { features: 9, ..EnsembleSpec::SMALL });
        // Level stretches, slopes, and points closer than the cells of a grid.
        let x = vec![-2.0, -1.0, -0.9999, -0.9998, -0.9997, -0.9996, 0.0, 0.0, 0.5, 1.0, 2.0];
        let y = vec![0.0, 0.0, 0.1, 0.1, 0.2, 0.3, 0.3, 0.4, 0.4, 0.7, 1.0];
        let folds = [
            (Some(Step::Interpolation(vec![(x, y)])), Link::Identity),
            (None, Link::Logistic(90.0)),
            (None, Link::Logistic(1.0)),
        ];
        let members = folds.map(|(step, link)| {
            let scores =
                Member::new(Arc::new(model(spec, Link::Identity, rng)), Rows::new(&[-0.7], 1));
            let head = Head::new(1, link, Selection::Outputs(vec![0])).unwrap();
            let fold = Combination::new(vec![scores], vec![0.2], step, head).unwrap();
            Member::new(Arc::new(fold), Rows::new(&[1.0 / 3.0], 1))
        });
        let model = Combination::new(members.into(), vec![0.0], None, Head::identity(1)).unwrap();
        assert_enumerated(&model, &[3, 20].map(|count| spec.rows(count, rng)), &job);
    }
}
