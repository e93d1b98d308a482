//! SHAP values of trees on target statistics, in the table's columns.
//!
//! Without a background they are CatBoost's own. All statistics of one set of categories act as one
//! player, a *team*. Its members share its value equally, and the columns of a combination's
//! conditions get no share. An interaction of two teams is shared by all pairs of their members.
//!
//! With a background they are exact. Each team is then a single player, and the trees that split on
//! a combination of several players are explained from their [coalitions](super::coalitions).

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::OnceLock;

use rayon::prelude::*;

use super::coalitions::{MAX_PLAYERS, ShapleyFactors, TreeValues, Workload};
use super::features::Features;
use super::symmetric::{LabelledRows, SymmetricTree};
use super::{Statistics, StatisticsModel, sorted_set};
use crate::data::matrix::{Rows, Source};
use crate::data::players::Players;
use crate::models::model::Model;
use crate::runtime::job::Job;
use crate::shapley::{ModelOutputs, Order};
use crate::trees::perturb::splits;
use crate::trees::{Ensemble, TreeModel, tree_shap};
use crate::{Error, Result, require};

/// The maximum size of the features and the teams' values of the rows that are explained at a time.
const CHUNK_BYTES: usize = 1 << 26;
/// The maximum size of the values of trees that wait to be added, unless each thread has just one.
const BATCH_BYTES: usize = 1 << 26;
/// The rows to which one task adds those values.
const ADDED_ROWS: usize = 256;

/// Computes SHAP values, and caches what later calls can reuse.
pub struct Explainer {
    model: StatisticsModel,
    players: usize,
    /// The players in each team.
    teams: Vec<Vec<usize>>,
    /// Explains all trees but the `combined` ones.
    of_teams: tree_shap::Explainer,
    combined: Vec<SymmetricTree>,
    factors: ShapleyFactors,
    weights: Option<Vec<f64>>,
    /// The background's features and mean outputs.
    background: OnceLock<(Features, Vec<f64>)>,
}

impl Explainer {
    /// Takes the arguments of [`tree_shap::Explainer::new`]. A group is one member of a team.
    pub fn new(
        model: &StatisticsModel,
        players: Players,
        weights: Option<Vec<f64>>,
    ) -> Result<Self> {
        model.require_width(players.of_column().len())?;
        let (statistics, ensemble) = (&*model.statistics, model.trees.ensemble());
        let players_of = |columns: Vec<usize>| {
            sorted_set(columns.into_iter().map(|column| players.of_column()[column]).collect())
        };
        let columns = statistics.columns_by_feature(weights.is_some());
        let mut members: Vec<_> = columns.into_iter().map(players_of).collect();
        let (mut ordinary, mut combined) = (model.trees.clone(), Vec::new());
        if weights.is_some() {
            let (several, others): (Vec<_>, _) = ensemble.trees().iter().partition(|tree| {
                splits(std::slice::from_ref(tree)).any(|s| members[s.feature as usize].len() > 1)
            });
            let symmetric = several.into_iter().map(|tree| {
                let tree = SymmetricTree::new(tree, statistics, &players);
                tree.filter(|tree| tree.players.len() <= MAX_PLAYERS).ok_or_else(|| {
                    Error::Cost("A tree splits on combinations of too many features.".into())
                })
            });
            combined = symmetric.collect::<Result<_>>()?;
            let (intercepts, others) = (ensemble.intercepts().to_vec(), others.into_iter());
            let others = Ensemble::new(ensemble.features(), intercepts, others.cloned().collect())?;
            ordinary = TreeModel::new(others.into(), model.trees.head().clone())?;
            members.iter_mut().for_each(|members| members.truncate(1));
        }
        let (mut teams, mut indices) = (Vec::new(), HashMap::new());
        let team_of_feature = members.into_iter().map(|members| {
            *indices.entry(members).or_insert_with_key(|team| {
                teams.push(team.clone());
                teams.len() - 1
            })
        });
        let team_players = Players::new(team_of_feature.collect())?;
        Ok(Self {
            model: model.clone(),
            players: players.count(),
            teams,
            of_teams: tree_shap::Explainer::new(&ordinary, team_players, weights.clone())?,
            combined,
            factors: ShapleyFactors::default(),
            weights,
            background: OnceLock::new(),
        })
    }

    /// The same as [`tree_shap::Explainer::explain`], for rows of the table's columns.
    pub fn explain(
        &self,
        rows: Source<'_>,
        background: Option<Source<'_>>,
        order: Order,
        values: &mut [f64],
        job: &Job,
    ) -> Result<ModelOutputs> {
        self.model.require_width(rows.width())?;
        let compute = |features: &mut Features, statistics: &Statistics, rows: Source<'_>| {
            features.compute_on_workers(statistics, rows, job);
        };
        self.explain_features(rows, compute, background, order, values, job)
    }

    /// The same for rows from which `compute` gets the features.
    pub(super) fn explain_features(
        &self,
        rows: Source<'_>,
        compute: impl Fn(&mut Features, &Statistics, Source<'_>),
        background: Option<Source<'_>>,
        order: Order,
        values: &mut [f64],
        job: &Job,
    ) -> Result<ModelOutputs> {
        let same = background.map(Source::len) == self.weights.as_ref().map(Vec::len);
        require!(same, "The background is not the one that the explainer was made with.");
        let background = background.map(|rows| self.prepare(rows, job)).transpose()?;
        let statistics = &*self.model.statistics;
        let [width, team_width] =
            [self.players, self.teams.len()].map(|n| order.cells(n) * self.model.outputs());
        let explain_teams = |rows: Source<'_>, values: &mut [f64], job: &Job| match background {
            None => self.of_teams.explain(rows, None, order, values, job),
            Some((features, _)) => features.with_source(|background| {
                self.of_teams.explain(rows, Some(background), order, values, job)
            }),
        };
        let mut all = explain_teams(Rows::new(&[], statistics.features()).into(), &mut [], job)?;
        // Chunks of equal size can use the same look-up tables.
        let max_rows = (CHUNK_BYTES / (statistics.row_bytes() + 8 * team_width)).max(1);
        let size = rows.len().div_ceil(rows.len().div_ceil(max_rows).max(1)).max(1);
        let (mut features, mut team_values) = (Features::default(), Vec::new());
        for (rows, values) in rows.blocks(size).zip(values.chunks_mut(size * width)) {
            compute(&mut features, statistics, rows);
            team_values.clear();
            team_values.resize(rows.len() * team_width, 0.0);
            let predictions = features.with_source(|features| {
                if self.combined.is_empty() {
                    return Ok(explain_teams(features, &mut team_values, job)?.predictions);
                }
                job.scaled(0.0, |job| explain_teams(features, &mut team_values, job))?;
                self.model.trees.predict_rows(features, job)
            })?;
            all.predictions.extend(predictions);
            let share = |(values, team_values): (&mut [f64], &[f64])| match order {
                Order::Values => self.share_values(team_values, values),
                Order::Interactions => self.share_interactions(team_values, values),
            };
            if rows.len() == 1 {
                share((values, &team_values));
            } else {
                let pairs = values.par_chunks_mut(width).zip(team_values.par_chunks(team_width));
                job.parallel(|| pairs.for_each(share));
            }
            if let Some((background, _)) = background.filter(|_| !self.combined.is_empty()) {
                self.add_combined(&features, background, order, values, job)?;
            }
        }
        if let Some((_, means)) = background {
            all.base_values.clone_from(means);
        }
        Ok(all)
    }

    fn prepare(&self, background: Source<'_>, job: &Job) -> Result<&(Features, Vec<f64>)> {
        if let Some(prepared) = self.background.get() {
            return Ok(prepared);
        }
        self.model.require_width(background.width())?;
        let (mut features, mut means) = (Features::default(), vec![0.0; self.model.outputs()]);
        features.compute_on_workers(&self.model.statistics, background, job);
        let outputs = features.with_source(|rows| self.model.trees.predict_rows(rows, job))?;
        for (outputs, weight) in outputs.chunks(means.len()).zip(self.weights.iter().flatten()) {
            means.iter_mut().zip(outputs).for_each(|(mean, output)| *mean += weight * output);
        }
        Ok(self.background.get_or_init(|| (features, means)))
    }

    /// Explains the combined trees in parallel, and adds their values in the order of the trees.
    fn add_combined(
        &self,
        rows: &Features,
        background: &Features,
        order: Order,
        values: &mut [f64],
        job: &Job,
    ) -> Result<()> {
        let (count, width, simd) = (rows.len(), values.len() / rows.len(), job.simd());
        let players = self.combined.iter().map(|tree| tree.players.len()).max().unwrap_or(0);
        let tree_bytes = 8 * count * (order.cells(players) + 8) * self.model.outputs();
        let batch = (BATCH_BYTES / tree_bytes).max(job.threads());
        let (weights, factors) = (self.weights.as_deref().unwrap_or_default(), &self.factors);
        job.watched(|watch| {
            let [rows, background] =
                &[rows, background].map(|rows| LabelledRows::new(&self.model.statistics, rows));
            let workload = Workload { rows, background, weights, order, factors, simd, watch };
            for trees in self.combined.chunks(batch).take_while(|_| !watch.stopped()) {
                let found = trees.par_iter().map_init(RefCell::default, |refiner, tree| {
                    let values = (!watch.stopped()).then(|| workload.explain(tree, refiner));
                    watch.advance(count as f64 / self.combined.len() as f64);
                    values
                });
                let Some(found) = found.collect::<Option<Vec<_>>>() else { return };
                values.par_chunks_mut(ADDED_ROWS * width).enumerate().for_each(
                    |(block, values)| {
                        for (tree, found) in trees.iter().zip(&found) {
                            self.add_tree(tree, found, order, block * ADDED_ROWS, values);
                        }
                    },
                );
            }
        })
    }

    /// Adds a tree's values to those of the rows from `first` on.
    fn add_tree(
        &self,
        tree: &SymmetricTree,
        found: &TreeValues,
        order: Order,
        first: usize,
        values: &mut [f64],
    ) {
        let (cells, outputs) = (order.positions(&tree.players, self.players), self.model.outputs());
        let stride = found.of_row(0).len() / tree.outputs.len();
        for (k, output) in tree.outputs.clone().enumerate() {
            let rows = values.chunks_exact_mut(order.cells(self.players) * outputs);
            for (values, row) in rows.zip(first..) {
                let found = cells.iter().zip(&found.of_row(row)[k * stride..]);
                found.for_each(|(cell, value)| values[cell * outputs + output] += value);
            }
        }
    }

    fn share_values(&self, team_values: &[f64], values: &mut [f64]) {
        let outputs = self.model.outputs();
        for (team, team_values) in self.teams.iter().zip(team_values.chunks_exact(outputs)) {
            for player in team {
                add_share(team_values, team.len(), &mut values[player * outputs..]);
            }
        }
    }

    /// A team's main effect goes to the diagonal, as does what a player has in both of two teams.
    fn share_interactions(&self, team_values: &[f64], values: &mut [f64]) {
        let (outputs, teams) = (self.model.outputs(), self.teams.len());
        for (cell, team_values) in team_values.chunks_exact(outputs).enumerate() {
            if team_values.iter().all(|&value| value == 0.0) {
                continue;
            }
            let (one, other) = (cell / teams, cell % teams);
            for player in &self.teams[one] {
                let partners =
                    if one == other { std::slice::from_ref(player) } else { &self.teams[other] };
                for partner in partners {
                    let values = &mut values[(player * self.players + partner) * outputs..];
                    add_share(team_values, self.teams[one].len() * partners.len(), values);
                }
            }
        }
    }
}

fn add_share(whole: &[f64], shares: usize, sums: &mut [f64]) {
    sums.iter_mut().zip(whole).for_each(|(sum, whole)| *sum += whole / shares as f64);
}
