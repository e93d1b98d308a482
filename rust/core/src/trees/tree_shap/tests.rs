//! Every kernel against enumeration of the coalitions.

use std::iter::repeat;
use std::sync::Arc;
use std::time::Instant;

use super::*;
use crate::data::background::Background;
use crate::data::matrix::Matrix;
use crate::models::link::Head;
use crate::runtime::job::Workers;
use crate::runtime::{rng, simd};
use crate::trees::random::EnsembleSpec;
use crate::trees::{Ensemble, Node, Predicate, Split};

/// A tree's expected outputs below `node` when only the `present` columns of a row are known.
fn by_cover(tree: &Tree, node: u32, row: &[f64], present: &[bool]) -> Vec<f64> {
    match &tree.nodes[node as usize] {
        Node::Leaf(leaf) => tree.leaf_values(*leaf).to_vec(),
        Node::Split { split, children } => {
            let feature = split.feature as usize;
            let [left, right] = children.map(|child| tree.covers[child as usize]);
            let fraction = match (present[feature], left + right) {
                (true, _) => f64::from(split.goes_left(row[feature])),
                (false, 0.0) => 0.5,
                (false, total) => left / total,
            };
            let [left, right] = children.map(|child| by_cover(tree, child, row, present));
            left.iter().zip(right).map(|(l, r)| fraction * l + (1.0 - fraction) * r).collect()
        }
    }
}

struct Case<'a> {
    ensemble: Arc<Ensemble>,
    players: Players,
    background: Option<Background<'a>>,
}

impl<'a> Case<'a> {
    fn new(ensemble: &Arc<Ensemble>, background: Option<Background<'a>>) -> Self {
        let players = Players::each_column(ensemble.features());
        Self { ensemble: ensemble.clone(), players, background }
    }

    /// The value of a coalition, by the definition.
    fn coalition_value(&self, row: &[f64], coalition: usize) -> Vec<f64> {
        let present: Vec<_> =
            self.players.of_column().iter().map(|p| coalition >> p & 1 == 1).collect();
        let mut sums = vec![0.0; self.ensemble.outputs()];
        let mut add = |first: usize, weight: f64, values: &[f64]| {
            sums[first..].iter_mut().zip(values).for_each(|(sum, value)| *sum += weight * value);
        };
        if let Some(background) = &self.background {
            for (other, &weight) in background.rows().iter().zip(background.weights()) {
                let masked: Vec<_> =
                    (0..row.len()).map(|c| if present[c] { row[c] } else { other[c] }).collect();
                add(0, weight, &self.ensemble.margins(&masked));
            }
        } else {
            add(0, 1.0, self.ensemble.intercepts());
            for tree in self.ensemble.trees() {
                add(tree.outputs.start, 1.0, &by_cover(tree, 0, row, &present));
            }
        }
        sums
    }

    /// A row's values and interaction values, by enumeration.
    fn enumerate(&self, row: &[f64]) -> [Vec<f64>; 2] {
        let (p, outputs) = (self.players.count(), self.ensemble.outputs());
        let coalition_values: Vec<_> =
            (0..1 << p).map(|coalition| self.coalition_value(row, coalition)).collect();
        let factorial = |n: usize| (1..=n).product::<usize>() as f64;
        // The Shapley value of the players in `subset`, as one, in the game of their joint effect.
        let index = |subset: usize, k: usize| -> f64 {
            let others = p - subset.count_ones() as usize;
            let term = |coalition: usize| {
                let size = (coalition & !subset).count_ones() as usize;
                let sign = (-1.0f64).powi((subset & !coalition).count_ones() as i32);
                sign * coalition_values[coalition][k] * factorial(size) * factorial(others - size)
            };
            (0..1 << p).map(term).sum::<f64>() / factorial(others + 1)
        };
        let half =
            |i: usize, j: usize, k| if i == j { 0.0 } else { index(1 << i | 1 << j, k) / 2.0 };
        let entry = |i: usize, j, k| match i == j {
            true => index(1 << i, k) - (0..p).map(|j| half(i, j, k)).sum::<f64>(),
            false => half(i, j, k),
        };
        let values = (0..p * outputs).map(|c| index(1 << (c / outputs), c % outputs));
        let pairs =
            (0..p * p * outputs).map(|c| entry(c / outputs / p, c / outputs % p, c % outputs));
        [values.collect(), pairs.collect()]
    }

    fn explainer(&self) -> Explainer {
        let head = Head::identity(self.ensemble.outputs());
        let model = TreeModel::new(self.ensemble.clone(), head).unwrap();
        let weights = self.background.as_ref().map(|background| background.weights().to_vec());
        Explainer::new(&model, self.players.clone(), weights).unwrap()
    }

    fn explain(
        &self,
        with: &Explainer,
        rows: Rows,
        interactions: bool,
        workers: Workers,
    ) -> (Vec<f64>, ModelOutputs) {
        let order = if interactions { Order::Interactions } else { Order::Values };
        let width = order.cells(self.players.count()) * self.ensemble.outputs();
        let mut values = vec![0.0; rows.len() * width];
        let background = self.background.as_ref().map(|background| background.rows().into());
        let totals =
            with.explain(rows.into(), background, order, &mut values, &Job::quiet(workers));
        (values, totals.unwrap())
    }
}

#[track_caller]
fn assert_close(found: &[f64], expected: &[f64], what: &str) {
    assert_eq!(found.len(), expected.len(), "{what}");
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!((found - expected).abs() < 1e-11, "{what}: {found} for {expected} at {index}");
    }
}

/// Cost factors that force each kernel in turn.
const FORCING: [[f64; 4]; 4] =
    [[1.0, 1e9, 1e9, 1e9], [1e9, 1.0, 1e9, 1e9], [1e9, 1e9, 1.0, 1e9], [1e9, 1e9, 1e9, 1.0]];
const MIXING: [[f64; 4]; 3] = [[1.0, 1.0, 1.0, 8.0], [1.0, 1.0, 1.0, 0.2], COST_FACTORS];

const SMALL: EnsembleSpec = EnsembleSpec::SMALL;

#[test]
fn every_kernel_equals_enumeration_at_every_level() {
    let specs = [
        (SMALL, 6),
        (EnsembleSpec { features: 1, ..SMALL }, 1),
        (EnsembleSpec { depth: 0, ..SMALL }, 2),
        (EnsembleSpec { outputs: 3, features: 9, ..SMALL }, 4),
        (EnsembleSpec { symmetric: true, leaf_probability: 0.0, outputs: 2, ..SMALL }, 6),
        (EnsembleSpec { depth: 14, leaf_probability: 0.35, trees: 4, features: 9, ..SMALL }, 9),
    ];
    for ((spec, players), seed) in specs.into_iter().zip(0..) {
        let rng = &mut rng::stream(seed, &[]);
        let ensemble = Arc::new(spec.ensemble(rng));
        let (rows, others) = (spec.rows(300, rng), spec.rows(270, rng));
        let weights: Vec<_> = (0..270).map(|row| f64::from(row % 5)).collect();
        let backgrounds =
            [Some(&weights[..]), None].map(|w| Background::new(others.view(), w).ok());
        for background in backgrounds.into_iter().chain([None]) {
            let players = Players::new((0..spec.features).map(|c| c % players).collect()).unwrap();
            let case = Case { ensemble: ensemble.clone(), players, background };
            let calls = [(false, 1), (false, 2), (false, 300), (true, 1), (true, 300)];
            let checked = [0, 1, 77, 299].map(|row| (row, case.enumerate(rows.row(row))));
            let all_factors = || FORCING.into_iter().chain(MIXING);
            let levels = simd::available().into_iter();
            for ((level, simd), cost_factors) in levels.flat_map(|l| repeat(l).zip(all_factors())) {
                let explainer = Explainer { cost_factors, ..case.explainer() };
                for (interactions, count) in calls {
                    let what = format!("{spec:?} {level} {cost_factors:?} {interactions} {count}");
                    let (first_rows, workers) =
                        (rows.view().slice(0..count), threads(2).with_simd(simd));
                    let (values, totals) =
                        case.explain(&explainer, first_rows, interactions, workers);
                    assert_close(&totals.base_values, &case.coalition_value(rows.row(0), 0), &what);
                    for (row, expected) in checked.iter().filter(|(row, _)| *row < count) {
                        let expected = &expected[usize::from(interactions)];
                        assert_close(Rows::new(&values, expected.len()).row(*row), expected, &what);
                        let predicted = Rows::new(&totals.predictions, spec.outputs).row(*row);
                        assert_close(predicted, &ensemble.margins(rows.row(*row)), &what);
                    }
                }
            }
        }
    }
}

fn threads(count: usize) -> Workers {
    Workers::new(Some(count)).unwrap()
}

/// A mixed ensemble, with and without a background, and 1,500 rows.
fn mixed(check: impl Fn(&Case, Rows)) {
    let deep = EnsembleSpec { depth: 9, leaf_probability: 0.25, ..SMALL };
    let spec = EnsembleSpec { trees: 40, features: 14, outputs: 2, ..deep };
    let rng = &mut rng::stream(7, &[]);
    let (ensemble, rows, others) =
        (Arc::new(spec.ensemble(rng)), spec.rows(1500, rng), spec.rows(40, rng));
    for background in [None, Background::new(others.view(), None).ok()] {
        check(&Case::new(&ensemble, background), rows.view());
    }
}

#[test]
fn values_are_the_same_bits_on_any_threads_and_in_any_call() {
    mixed(|case, rows| {
        let used = case.explainer();
        for count in [1, 3, 5, 200, 1500, 300, 3] {
            let interactions = matches!(count, 5 | 300);
            let rows = rows.slice(0..count);
            let (first, _) = case.explain(&case.explainer(), rows, interactions, threads(1));
            for count in [2, 7] {
                assert!(case.explain(&used, rows, interactions, threads(count)).0 == first);
            }
        }
    });
}

#[test]
fn sparse_tables_equal_traversal_on_long_paths_and_in_any_blocks() {
    // Such paths have more patterns than the hash table has slots, and take both leaf kernels.
    let deep = EnsembleSpec { depth: 20, leaf_probability: 0.42, ..SMALL };
    let spec = EnsembleSpec { trees: 8, features: 30, outputs: 2, ..deep };
    let rng = &mut rng::stream(3, &[]);
    let (ensemble, rows, others) =
        (Arc::new(spec.ensemble(rng)), spec.rows(20_000, rng), spec.rows(70_000, rng));
    let weights: Vec<_> = (0..60).map(|row| f64::from(row % 5)).collect();
    let weighted = Background::new(others.view().slice(0..60), Some(&weights)).ok();
    // The whole background is counted in two batches.
    let whole = Background::new(others.view(), None).ok();
    for (background, count) in [(None, 20_000), (weighted, 20_000), (whole, 8)] {
        let (case, rows) = (Case::new(&ensemble, background), rows.view().slice(0..count));
        let explain = |cost_factors, rows, workers| {
            case.explain(&Explainer { cost_factors, ..case.explainer() }, rows, false, workers).0
        };
        let checked = rows.slice(count.saturating_sub(300)..count);
        let expected = explain(FORCING[3], checked, threads(2));
        for cost_factors in [FORCING[2], COST_FACTORS] {
            let values = explain(cost_factors, rows, threads(1));
            assert_close(&values[values.len() - expected.len()..], &expected, "sparse");
            assert!(explain(cost_factors, rows, threads(7)) == values);
        }
        for (level, simd) in simd::available() {
            let last = rows.slice(count.saturating_sub(2100)..count);
            let values = explain(FORCING[2], last, threads(2).with_simd(simd));
            assert_close(&values[values.len() - expected.len()..], &expected, level);
        }
    }
}

#[test]
fn many_stages_give_the_same_values_whether_or_not_they_are_kept() {
    mixed(|case, rows| {
        let (expected, totals) = case.explain(&case.explainer(), rows, false, threads(2));
        for cached in [0, 300_000, 1 << 30] {
            let cache = StageCache::new(MemoryLimits { stage: 100_000, cached });
            let explainer =
                Explainer { cache, cost_factors: [0.1, 1.0, 1.0, 1.0], ..case.explainer() };
            let (first, first_totals) = case.explain(&explainer, rows, false, threads(2));
            assert_close(&first, &expected, "stages");
            assert_eq!(first_totals.predictions, totals.predictions);
            assert!(case.explain(&explainer, rows, false, threads(2)).0 == first);
        }
    });
}

#[test]
fn progress_comes_to_the_rows_over_all_stages() {
    mixed(|case, rows| {
        let reported = std::cell::Cell::new(0.0);
        let monitor = |units| {
            reported.set(reported.get() + units);
            Ok(())
        };
        let job = Job::new(threads(2), &monitor);
        let cache = StageCache::new(MemoryLimits { stage: 20_000, cached: 0 });
        let mut values = vec![0.0; rows.len() * 14 * 2];
        let background = case.background.as_ref().map(|background| background.rows().into());
        Explainer { cache, ..case.explainer() }
            .explain(rows.into(), background, Order::Values, &mut values, &job)
            .unwrap();
        assert!((reported.get() + job.unreported() - 1500.0).abs() < 1e-6);
    });
}

/// One tree that is 1 if every `stride`th of its columns is above ½, and else 0.
fn conjunction(players: usize, stride: usize, fraction: f64) -> Arc<Ensemble> {
    let (mut nodes, mut covers) = (Vec::new(), Vec::new());
    for player in 0..players {
        let feature = (player * stride) as u32;
        let split = Split { feature, predicate: Predicate::AtMost(0.5), missing_left: true };
        let (here, cover) = (nodes.len() as u32, fraction.powi(player as i32));
        nodes.extend([Node::Split { split, children: [here + 1, here + 2] }, Node::Leaf(0)]);
        covers.extend([cover, cover * (1.0 - fraction)]);
    }
    nodes.push(Node::Leaf(1));
    covers.push(fraction.powi(players as i32));
    let tree = Tree { nodes, covers, values: vec![0.0, 1.0], outputs: 0..1 };
    Arc::new(Ensemble::new(players * stride, vec![0.0], vec![tree]).unwrap())
}

#[test]
fn long_paths_divide_a_conjunction_equally_and_unused_players_get_nothing() {
    for (players, stride, count) in
        [(18, 2, 5000), (32, 1, 2100), (70, 1, 40), (200, 200, 40), (1500, 1, 1)]
    {
        let (ensemble, width) = (conjunction(players, stride, 0.99), players * stride);
        let rows = Matrix::new(vec![1.0; count * width], width);
        // The first background row passes no player, and the second every one.
        let others = Matrix::new([vec![0.0; width], vec![1.0; width]].concat(), width);
        let (by_cover, pair) = (0.99f64.powi(players as i32), Background::new(others.view(), None));
        for (background, base) in [(None, by_cover), (pair.ok(), 0.5)] {
            let case = Case::new(&ensemble, background);
            for cost_factors in [[1.0; 4], [1e9, 1e-9, 1e9, 1.0], FORCING[2]] {
                let explainer = Explainer { cost_factors, ..case.explainer() };
                let (values, _) = case.explain(&explainer, rows.view(), false, threads(2));
                for (entry, value) in values.iter().enumerate() {
                    let error = value * players as f64 / (1.0 - base) - 1.0;
                    let is_right =
                        if entry % stride == 0 { error.abs() < 1e-11 } else { *value == 0.0 };
                    assert!(is_right, "{players}: {value}");
                }
            }
        }
    }
}

#[test]
fn interactions_on_a_long_path_have_their_closed_form() {
    // Each of 70 players is needed, so with fraction c a pair interacts by (1 − c)²·∫ u⁶⁸ dt.
    let (rows, zeros) = (Matrix::new(vec![1.0; 70], 70), Matrix::zeros(1, 70));
    for (background, fraction) in [(None, 0.5), (Background::new(zeros.view(), None).ok(), 0.0)] {
        let case = Case::new(&conjunction(70, 1, 0.5), background);
        let (values, _) = case.explain(&case.explainer(), rows.view(), true, threads(2));
        let half = (1.0 - fraction) * (1.0 - f64::powi(fraction, 69)) / 69.0 / 2.0;
        let pairs: Vec<_> =
            (0..4900).filter(|entry| entry % 71 != 0).map(|entry| values[entry]).collect();
        assert_close(&pairs, &[half; 4830], "pairs");
    }
}

/// See [`cost_model`](super::cost_model).
#[test]
#[ignore = "prints timings for refitting the cost model"]
fn refit_cost_model() {
    let mut log_ratios = [const { Vec::new() }; 4];
    println!(
        "depth  rows background pairs | ns per estimated cycle: full table, long leaf, sparse table, traversal"
    );
    for bits in 0..16 {
        let [deep, many, interventional, interactions] = [8, 4, 2, 1].map(|bit| bits & bit != 0);
        let (depth, count) = (if deep { 8 } else { 4 }, if many { 4096 } else { 256 });
        let spec = EnsembleSpec { features: 20, trees: 2560 >> depth, depth, ..SMALL };
        let rng = &mut rng::stream(0, &[]);
        let (rows, others) = (spec.rows(count, rng), spec.rows(100, rng));
        let ensemble = spec.ensemble(rng).recompute_covers(rows.view(), &Job::quiet(threads(1)));
        let background = Background::new(others.view(), None).ok().filter(|_| interventional);
        let case = Case::new(&Arc::new(ensemble.unwrap()), background);
        let ratios = [0, 1, 2, 3].map(|kernel| {
            if kernel == 2 && !(many || interventional || interactions) {
                return f64::NAN;
            }
            let ratio = |_| {
                let explainer = Explainer { cost_factors: FORCING[kernel], ..case.explainer() };
                let start = Instant::now();
                case.explain(&explainer, rows.view(), interactions, threads(1));
                start.elapsed().as_nanos() as f64 / explainer.cache.total_cost()
            };
            (0..5).map(ratio).fold(f64::INFINITY, f64::min)
        });
        assert!(!ratios.iter().any(|&ratio| ratio < 1e-4), "a kernel could not be forced");
        println!("{depth:5} {count:5} {interventional:10} {interactions:5} | {ratios:.2?}");
        for (logs, ratio) in log_ratios.iter_mut().zip(ratios).filter(|(_, r)| !r.is_nan()) {
            logs.push((ratio / ratios[3]).ln());
        }
    }
    let factors = log_ratios.map(|logs| (logs.iter().sum::<f64>() / logs.len() as f64).exp());
    println!("COST_FACTORS = {factors:.2?}");
}
