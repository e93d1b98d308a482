//! Counterfactual explanations: the nearest rows with another prediction (Wachter et al. 2017).
//!
//! A change costs its size in median absolute deviations of the background, or 1 for another level,
//! plus a constant for each changed feature. One [`search`] serves all models. It sweeps one
//! feature at a time: [exactly](tree_evaluator) for trees, and by [`line_search`] for other models.
//! The original model then [verifies](verify) each solution. A row costs at most its budget.

mod domain;
mod evaluator;
mod feature;
mod goal;
mod groups;
mod line_search;
mod neighbours;
mod precision;
mod search;
mod strategy;
mod task;
mod tree_evaluator;
mod verify;

use rayon::prelude::*;

pub use self::feature::Constraints;
use self::feature::Feature;
use self::goal::GoalDistance;
pub use self::goal::{Goal, Scale, Scorer};
use self::groups::Groups;
use self::neighbours::Neighbours;
use self::search::PlausibleSet;
use self::strategy::{Solutions, Strategy};
use self::task::Task;
use crate::data::matrix::{Matrix, Rows, same};
use crate::runtime::batching::predict;
use crate::runtime::job::Job;
use crate::trees::perturb::sweep::BinnedTrees;
use crate::{Result, data::one_hot, require};

/// The max rows that are searched together.
const BLOCK_ROWS: usize = 1024;
/// The max values in those rows.
const BLOCK_VALUES: usize = 1 << 15;
/// Blocks are this many times larger for trees, whose searches hold nothing between model calls.
/// Verifying a block takes several calls, and one on a frame of categories can take 30 ms.
const TREE_BLOCK_FACTOR: usize = 4;
/// The max combinations of values in a given group, beyond one for each of its columns.
const MAX_COMBINATIONS: usize = 1024;
/// The relative rounding error between a model and its native copy.
const ROUNDING: f64 = 1e-4;

/// The options of the search.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The max solutions for a row.
    pub count: usize,
    /// The max model rows for a row's search.
    pub budget: usize,
    /// What each changed feature costs, beyond its distance.
    pub sparsity: f64,
    /// The min plausibility of a solution, unless its row has less itself.
    pub plausibility: f64,
    /// The seed of all random choices.
    pub seed: u64,
}

/// The allowed changes and their costs, with the background for plausibility.
pub struct SearchSpace {
    features: Vec<Feature>,
    groups: Groups,
    neighbours: Neighbours,
}

/// The rows to explain, and the desired outcome.
#[derive(Clone, Copy)]
pub struct Query<'a> {
    /// The rows.
    pub rows: Rows<'a>,
    /// The key of each row's random stream.
    pub keys: &'a [u64],
    /// The desired outcome; `None` for the other class of a binary classifier.
    pub goal: Option<Goal>,
    /// The model used in the search: a fast native copy where there is one.
    pub search_model: Scorer<'a>,
    /// The original model, used to confirm each solution.
    pub verify_model: Scorer<'a>,
}

/// For each row, `count` solutions from the cheapest on. One that is not found is the row itself.
#[derive(Debug, Default)]
pub struct Counterfactuals {
    /// Each row's goal.
    pub goals: Vec<Goal>,
    /// Rows × `count` × features.
    pub values: Vec<f64>,
    /// The cost of each; NaN if it is not found.
    pub costs: Vec<f64>,
    /// The plausibility of each; NaN if it is not found.
    pub plausibilities: Vec<f64>,
}

impl SearchSpace {
    /// Completes each feature's constraints from a background.
    ///
    /// The columns of each of the disjoint `groups` change together, as do the one-hot columns that
    /// the background shows.
    pub fn new(
        constraints: Vec<Constraints>,
        mut groups: Vec<Vec<usize>>,
        background: Rows<'_>,
        job: &Job,
    ) -> Result<Self> {
        require!(!background.is_empty(), "The background has no rows. Pass at least one.");
        require!(constraints.len() == background.width(), "Each column needs its rules.");
        let mut is_grouped = vec![false; constraints.len()];
        for &column in groups.iter().flatten() {
            require!(is_grouped.get(column) == Some(&false), "The groups do not fit the columns.");
            is_grouped[column] = true;
        }
        let is_candidate = |&i: &usize| constraints[i].may_be_one_hot && !is_grouped[i];
        let candidates: Vec<_> = (0..constraints.len()).filter(is_candidate).collect();
        groups.retain(|columns| columns.len() > 1);
        let one_hot = job.watched(|watch| one_hot::find(background, &candidates, watch))?;
        let (given, mut groups) =
            (&groups, Groups::new([&groups[..], &one_hot].concat(), background));
        for columns in given {
            let count = columns.iter().find_map(|&i| groups.code_count(i)).unwrap_or(0);
            require!(
                count <= MAX_COMBINATIONS + columns.len(),
                "A group of {} columns has {count} combinations of values in the background, over \
                 {MAX_COMBINATIONS} more than one-hot columns have. Leave such columns out of groups.",
                columns.len()
            );
        }
        is_grouped.fill(false);
        groups.columns().for_each(|column| is_grouped[column] = true);
        let feature = |(i, c)| Feature::new(c, background.column(i), is_grouped[i]);
        let features: Vec<_> =
            job.watched(|_| constraints.into_par_iter().enumerate().map(feature).collect())?;
        let neighbours = Neighbours::new(background, &features, &mut groups, job);
        Ok(Self { features, groups, neighbours })
    }

    /// For each feature, the change that costs 1.
    pub fn scales(&self) -> Vec<f64> {
        self.features.iter().map(|feature| feature.scale).collect()
    }

    /// Finds the counterfactuals of all rows, with one unit of progress for each.
    pub fn explain(&self, query: Query, options: Options, job: &Job) -> Result<Counterfactuals> {
        let Query { rows, keys, search_model, verify_model, .. } = query;
        let width = self.features.len();
        let fits =
            [rows.width(), search_model.model.inputs(), verify_model.model.inputs()] == [width; 3];
        require!(fits && keys.len() == rows.len(), "The rows, keys and models do not fit.");
        let mut groups = self.groups.clone();
        let encoded = groups.encoded(rows);
        let (groups, encoded) = (&groups, encoded.view());
        let levels = |i: usize| match groups.code_count(i) {
            Some(count) => Some((0..count).map(|code| code as f64).collect()),
            None => self.features[i].is_category().then(|| self.features[i].levels.clone()),
        };
        let trees = search_model.model.trees().map(|model| {
            let trees = groups.encoded_trees(model.ensemble().trees());
            BinnedTrees::new(model, &trees, encoded, levels)
        });
        let (mut found, mut plan) = (Counterfactuals::default(), None);
        let size = (BLOCK_VALUES / width).clamp(job.threads().min(BLOCK_ROWS), BLOCK_ROWS);
        let size = if trees.is_some() { TREE_BLOCK_FACTOR * size } else { size };
        for first in (0..rows.len()).step_by(size) {
            let range = first..rows.len().min(first + size);
            let (originals, block) = (rows.slice(range.clone()), encoded.slice(range));
            // The first block shares its call of the original model with the neighbours.
            let extra = if plan.is_none() { self.neighbours.rows.view().cells() } else { &[] };
            let mut both = [block.cells(), extra].concat();
            both.chunks_exact_mut(width).for_each(|row| groups.decode(row));
            let predictions = predict(verify_model.model, Rows::new(&both, width), job)?;
            let plan = match &plan {
                Some(plan) => plan,
                None => {
                    let outputs = predictions.view().slice(block.len()..predictions.view().len());
                    let neighbours = Rows::new(&both[block.cells().len()..], width);
                    plan.insert(Plan::new(query, neighbours, outputs, job)?)
                }
            };
            let plausible_sets: Vec<_> = job.watched(|_| {
                let plausible = |row| self.plausible_set(row, options.plausibility);
                block.cells().par_chunks(width).map(plausible).collect()
            })?;
            let (mut tasks, mut solutions) = (Vec::new(), Vec::new());
            for (i, (row, output)) in block.iter().zip(predictions.view().iter()).enumerate() {
                let unmet = plan.goals.iter().find(|(goal, _)| !verify_model.meets(*goal, output));
                let &(goal, ref prototypes) = unmet.unwrap_or(&plan.goals[0]);
                let (key, plausible, space) = (keys[first + i], plausible_sets[i], self);
                let task = Task { row, groups, key, goal, plausible, prototypes, space, options };
                tasks.push(task);
                solutions.push(Vec::from_iter(unmet.is_none().then(|| row.to_vec())));
            }
            let (strategies, trees) = (&plan.strategies, trees.as_ref());
            solve(&tasks, &mut solutions, strategies, trees, verify_model, groups, job)?;
            found.record(&tasks, originals, solutions, job)?;
        }
        Ok(found)
    }

    /// Requires a solution to be this plausible, or as plausible as its row if that is less.
    fn plausible_set(&self, row: &[f64], plausibility: f64) -> PlausibleSet<'_> {
        let (neighbours, itself) = (&self.neighbours, self.neighbours.find(row));
        let of_row = if plausibility > 0.0 { neighbours.plausibility(row, itself) } else { 0.0 };
        PlausibleSet { neighbours, itself, min_plausibility: of_row.min(plausibility) }
    }
}

/// The goals and strategies, chosen from both models' predictions on the neighbours.
struct Plan<'a> {
    /// The goals that a row may have, each with the neighbours that meet it.
    goals: Vec<(Goal, Vec<usize>)>,
    /// Each strategy is for the rows on which verification failed with the one before.
    strategies: Vec<Strategy<'a>>,
}

impl<'a> Plan<'a> {
    fn new(query: Query<'a>, neighbours: Rows, predictions: Rows, job: &Job) -> Result<Self> {
        let Query { search_model, verify_model, .. } = query;
        let is_one_model = std::ptr::addr_eq(search_model.model, verify_model.model);
        let outputs = match is_one_model {
            true => Matrix::new(predictions.cells().to_vec(), predictions.width()),
            false => predict(search_model.model, neighbours, job)?,
        };
        // A classifier with a threshold of its own does not predict its likeliest class.
        let mut agree = true;
        let with_prototypes = |goal| {
            let mut prototypes = Vec::new();
            for (i, output) in predictions.iter().enumerate() {
                let score = GoalDistance::exact(goal, search_model.scale).score(outputs.row(i));
                let met = verify_model.meets(goal, output);
                agree &= score.met() == met || score.gap.abs() <= ROUNDING;
                prototypes.extend(met.then_some(i));
            }
            (goal, prototypes)
        };
        let goals = query.goal.map_or(vec![Goal::Class(0.0), Goal::Class(1.0)], |goal| vec![goal]);
        let goals = goals.into_iter().map(with_prototypes).collect();
        let margins = if agree { &[0.0, ROUNDING][..] } else { &[] };
        let strategy = |margin, verify_model| Strategy { search_model, margin, verify_model };
        let unverified = margins.iter().map(|&margin| strategy(margin, None));
        let verified = (!is_one_model).then_some(strategy(0.0, Some(verify_model)));
        Ok(Self { goals, strategies: unverified.chain(verified).collect() })
    }
}

/// Fills in the verified solutions of the rows that have none.
fn solve(
    tasks: &[Task<'_>],
    solutions: &mut Solutions,
    strategies: &[Strategy<'_>],
    trees: Option<&BinnedTrees<'_>>,
    verify_model: Scorer<'_>,
    groups: &Groups,
    job: &Job,
) -> Result<()> {
    let mut open: Vec<_> =
        tasks.iter().zip(solutions).filter(|(_, found)| found.is_empty()).collect();
    job.advance((tasks.len() - open.len()) as f64)?;
    for (attempt, &strategy) in strategies.iter().enumerate() {
        let tasks: Vec<_> = open.iter().map(|(task, _)| *task).collect();
        let units = f64::from(attempt == 0);
        let mut found = match trees.filter(|_| strategy.verify_model.is_none()) {
            Some(trees) => strategy::solve_on_trees(&tasks, trees, strategy, units, job)?,
            None => strategy::solve_by_calls(&tasks, groups, strategy, units, job)?,
        };
        verify::verify(&tasks, &mut found, verify_model, groups, job)?;
        let mut found = found.into_iter();
        open.retain_mut(|(_, best)| {
            let mut new = found.next().unwrap_or_default();
            let failed = new.iter().any(Vec::is_empty);
            new.retain(|values| !values.is_empty());
            if new.len() > best.len() {
                **best = new;
            }
            failed
        });
    }
    Ok(())
}

impl Counterfactuals {
    fn record(
        &mut self,
        tasks: &[Task<'_>],
        originals: Rows<'_>,
        solutions: Solutions,
        job: &Job,
    ) -> Result<()> {
        let scored = |(task, found): (&Task<'_>, Vec<Vec<f64>>)| {
            let domains = task.domains();
            let score_one = |values: Vec<f64>| {
                (search::cost(&domains, &values), task.plausible.plausibility(&values), values)
            };
            let mut found: Vec<_> = found.into_iter().map(score_one).collect();
            found.sort_by(|a, b| a.0.total_cmp(&b.0));
            found.dedup_by(|a, b| a.2.iter().zip(&b.2).all(|(&a, &b)| same(a, b)));
            found.resize(task.options.count, (f64::NAN, f64::NAN, task.row.to_vec()));
            found
        };
        let scored: Vec<_> =
            job.watched(|_| tasks.par_iter().zip(solutions).map(scored).collect())?;
        for ((task, original), found) in tasks.iter().zip(originals.iter()).zip(scored) {
            self.goals.push(task.goal);
            for (cost, plausibility, mut values) in found {
                task.groups.decode(&mut values);
                let keep_bits = |(&new, &old)| if same(new, old) { old } else { new };
                self.values.extend(values.iter().zip(original).map(keep_bits));
                self.costs.push(cost);
                self.plausibilities.push(plausibility);
            }
        }
        Ok(())
    }
}
