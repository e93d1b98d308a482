//! SAGE: the Shapley values of a model's mean loss (Covert, Lundberg and Lee, 2020).
//!
//! Given a coalition, a row's prediction is the model's mean output over the *references*, the
//! distinct background rows, which fill the other columns. The coalition's value is minus the mean
//! loss of those predictions. The loss is taken after the mean, so the game is no mean of one game
//! for each reference, as that of SHAP values is.
//!
//! Small problems are [enumerated](exact). Others are [sampled](sampling): a draw is a
//! [row](strata), a permutation with its reverse, and [a few references](level). The number of
//! draws follows from the tolerance, and does not grow with the rows or with the background.

mod exact;
mod games;
mod level;
mod moments;
mod sampling;
mod strata;

use self::exact::MAX_PLAYERS;
use self::games::Games;
use crate::data::background::Background;
use crate::data::matrix::Rows;
use crate::data::players::Players;
use crate::importance::RowMetric;
use crate::models::model::Model;
use crate::runtime::job::Job;
use crate::{Error, Result};

/// The model rows up to which enumeration is chosen, for a native model and for a costly one.
const ENUMERATED_ROWS: [f64; 2] = [(1 << 21) as f64, (1 << 19) as f64];
/// The model rows up to which enumeration can be asked for: an hour of a fast model.
const MAX_ENUMERATED_ROWS: f64 = (1u64 << 32) as f64;

/// The rows whose loss is explained.
#[derive(Clone, Copy)]
pub struct SageData<'a> {
    /// The rows, with any offsets as their last columns.
    pub rows: Rows<'a>,
    /// Each row's weight. They sum to 1.
    pub weights: &'a [f64],
    /// The rows' true values.
    pub truths: Rows<'a>,
    /// The model's outputs for the rows.
    pub predictions: Rows<'a>,
    /// Given if there are offsets: the background's mean outputs at each row's.
    pub baselines: Option<Rows<'a>>,
    /// The loss.
    pub metric: RowMetric,
}

/// How the values are found.
#[derive(Clone, Copy)]
pub struct SageOptions {
    /// Whether to enumerate; by default if that is cheap, or cheaper than sampling.
    pub exact: Option<bool>,
    /// The most model rows, besides one for each row and reference.
    pub budget: Option<u64>,
    /// Sampling stops when the standard errors' norm is this fraction of the values'. By default
    /// it also stops when they are negligible beside the errors from the choice of rows.
    pub tolerance: Option<f64>,
    /// The seed of the draws.
    pub seed: u64,
}

/// A value for each player, and what is known of its accuracy.
pub struct SageValues {
    /// They sum to the baseline loss less the model's.
    pub values: Vec<f64>,
    /// The standard errors against the exact values of these rows.
    pub standard_errors: Vec<f64>,
    /// The standard errors that come from the choice of rows.
    pub row_errors: Vec<f64>,
    /// The mean loss with no player present.
    pub baseline_loss: f64,
    /// Whether the values were enumerated.
    pub is_exact: bool,
    /// Whether the tolerance was met.
    pub converged: bool,
}

/// Computes SAGE values, and reports one unit of progress.
///
/// `players` partitions the columns before the offsets. The background has all columns.
pub fn sage(
    model: &dyn Model,
    data: SageData<'_>,
    players: &Players,
    background: &Background,
    options: SageOptions,
    job: &Job,
) -> Result<SageValues> {
    let games = Games::new(model, data, players, background, job)?;
    let found = match enumerates(&games, options, model.is_costly())? {
        true => exact::enumerate(&games, model, 1.0, job)?,
        false => sampling::estimate(&games, model, options, job)?,
    };
    let of_all_players = |of_used: Vec<f64>| {
        let mut all = vec![0.0; players.count()];
        games.used.iter().zip(of_used).for_each(|(&player, value)| all[player] = value);
        all
    };
    Ok(SageValues {
        values: of_all_players(found.values),
        standard_errors: of_all_players(found.standard_errors),
        row_errors: of_all_players(found.row_errors),
        ..found
    })
}

/// Whether all coalitions are to be predicted. Fails if that was asked for and would not finish.
fn enumerates(games: &Games, options: SageOptions, is_costly: bool) -> Result<bool> {
    let (players, cost) = (games.used.len(), exact::model_rows(games));
    let limit = options.budget.map_or(MAX_ENUMERATED_ROWS, |budget| budget as f64);
    let is_possible = players <= MAX_PLAYERS && cost <= limit;
    match options.exact {
        Some(true) if !is_possible => Err(Error::Cost(format!(
            "Exact values of {players} features would take {cost:.1e} model rows; the limits are \
             {limit:.1e} rows and {MAX_PLAYERS} features. Use method=\"auto\", or make \
             fewer features with groups."
        ))),
        Some(exact) => Ok(exact || players < 2),
        None => Ok(is_possible && cost <= ENUMERATED_ROWS[usize::from(is_costly)]),
    }
}
