//! SAGE values by enumeration: rows × references × 2^differing model rows.

use super::SageValues;
use super::games::{CHUNK_CELLS, Games, Pair};
use super::moments::RowSpread;
use crate::Result;
use crate::models::model::Model;
use crate::runtime::job::Job;
use crate::runtime::masked::Coalitions;
use crate::shapley::exact;
use crate::shapley::sampler::add_scaled;

/// The players up to which a table of all coalitions is held.
pub const MAX_PLAYERS: usize = 20;

/// The most model rows that enumeration takes.
pub fn model_rows(games: &Games) -> f64 {
    let pairs = games.rows().count() as f64 * games.references() as f64;
    pairs * (2f64.powi(games.used.len().min(1000) as i32) - 2.0).max(0.0)
}

/// The exact values of the used players. Reports `units` of progress.
pub fn enumerate(games: &Games, model: &dyn Model, units: f64, job: &Job) -> Result<SageValues> {
    let (players, width, references) = (games.used.len(), games.outputs(), games.references());
    let rows: Vec<_> = games.rows().collect();
    let (mut values, mut spread) = (vec![0.0; players], RowSpread::new(players));
    // One row's mean outputs for each coalition.
    let mut means = vec![0.0; width << players];
    let (count, size) = (rows.len() * references, (CHUNK_CELLS / means.len()).clamp(1, 1 << 14));
    for first in (0..count).step_by(size) {
        let pair = |i: usize| games.pair(rows[i / references], i % references, &games.used);
        let pairs: Vec<_> = (first..count.min(first + size)).map(pair).collect();
        let (listed, units) = (Vec::from_iter(&pairs), units * pairs.len() as f64 / count as f64);
        let outputs = games.predict(model, &listed, Coalitions::All, units, job)?;
        for (i, pair) in pairs.iter().enumerate() {
            let (empty, between) = outputs.of(i);
            let game = [empty, between, games.data.predictions.row(pair.row)].concat();
            let weight = games.background.weights[pair.reference];
            for (mean, index) in means.chunks_exact_mut(width).zip(pair_indices(games, pair)) {
                add_scaled(mean, &game[index * width..], weight);
            }
            if pair.reference + 1 == references {
                let gains = means.chunks_exact(width).map(|mean| -games.loss(pair.row, mean));
                let (of_row, weight) =
                    (exact::values(&Vec::from_iter(gains)), games.data.weights[pair.row]);
                add_scaled(&mut values, &of_row, weight);
                spread.add(&of_row, weight * weight);
                means.fill(0.0);
            }
        }
    }
    Ok(SageValues {
        standard_errors: vec![0.0; players],
        row_errors: spread.errors(&values, 1.0),
        values,
        baseline_loss: games.mean_losses()[0],
        is_exact: true,
        converged: true,
    })
}

/// For each coalition of the used players, the index of its part in the pair's game.
fn pair_indices(games: &Games, pair: &Pair) -> Vec<usize> {
    let mut indices = Vec::with_capacity(1 << games.used.len());
    indices.push(0);
    for player in &games.used {
        let bit = pair.players.iter().position(|p| p == player).map_or(0, |slot| 1 << slot);
        let half = indices.len();
        indices.extend_from_within(..);
        indices[half..].iter_mut().for_each(|index| *index |= bit);
    }
    indices
}
