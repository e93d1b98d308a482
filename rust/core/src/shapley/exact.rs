//! Exact Shapley values and interaction values of a fully enumerated game.
//!
//! A game of m players is a table of 2^m coalition values, in which bit i of an index says whether
//! player i is in the coalition. Shapley values are weighted sums of differences, so a player who
//! never changes the value gets exactly zero. They cost m · 2^m steps, and interactions m times
//! that.

use nalgebra::DVectorView;

pub fn values(game: &[f64]) -> Vec<f64> {
    let players = game.len().ilog2() as usize;
    let by_size = size_weights(players);
    // Doubling the list gives each coalition of the others its size without counting bits.
    let mut sizes = vec![0u8];
    while sizes.len() < game.len() / 2 {
        sizes.extend_from_within(..);
        let half = sizes.len() / 2;
        sizes[half..].iter_mut().for_each(|size| *size += 1);
    }
    let weights: Vec<f64> = sizes.into_iter().map(|size| by_size[usize::from(size)]).collect();
    let mut gains = Vec::new();
    let value = |player| {
        marginal_gains(game, player, &mut gains);
        DVectorView::from(&gains[..]).dot(&DVectorView::from(&weights[..]))
    };
    (0..players).map(value).collect()
}

/// The interaction values, row after row. Each row sums to its player's Shapley value.
pub fn interactions(game: &[f64]) -> Vec<f64> {
    let players = game.len().ilog2() as usize;
    let mut matrix = vec![0.0; players * players];
    let mut gains = Vec::new();
    for first in 0..players {
        // The interaction of two players is the value of one in the game of the other's gains.
        marginal_gains(game, first, &mut gains);
        for (value, second) in values(&gains).into_iter().skip(first).zip(first + 1..) {
            matrix[first * players + second] = value / 2.0;
            matrix[second * players + first] = value / 2.0;
        }
    }
    for (player, value) in values(game).into_iter().enumerate() {
        let row = &mut matrix[player * players..][..players];
        row[player] = value - row.iter().sum::<f64>();
    }
    matrix
}

/// What a player adds to each coalition of the others: a game of one player fewer.
fn marginal_gains(game: &[f64], player: usize, gains: &mut Vec<f64>) {
    /// Chunks of a length known at compile time turn into shuffles rather than short loops.
    #[inline(always)]
    fn differences(game: &[f64], length: usize, gains: &mut [f64]) {
        for (both, gains) in game.chunks_exact(2 * length).zip(gains.chunks_exact_mut(length)) {
            let (without, with) = both.split_at(length);
            gains.iter_mut().zip(with).zip(without).for_each(|((gain, a), b)| *gain = a - b);
        }
    }
    gains.resize(game.len() / 2, 0.0);
    match player {
        0 => differences(game, 1, gains),
        1 => differences(game, 2, gains),
        2 => differences(game, 4, gains),
        _ => differences(game, 1 << player, gains),
    }
}

/// For each size s, the probability s! (m − 1 − s)! / m! that a given s others precede a player.
pub(super) fn size_weights(players: usize) -> Vec<f64> {
    let mut weights = vec![1.0 / players as f64];
    for size in 1..players {
        weights.push(weights[size - 1] * size as f64 / (players - size) as f64);
    }
    weights
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unanimity_game_is_split_evenly_among_its_members() {
        let members = 0b100_0101;
        let game: Vec<f64> = (0..128).map(|set| f64::from(set & members == members)).collect();
        let pairs = interactions(&game);
        for (player, value) in values(&game).into_iter().enumerate() {
            let expected = f64::from(members >> player & 1) / 3.0;
            assert!((value - expected).abs() < 1e-15);
        }
        assert!((pairs[2] - 0.25).abs() < 1e-15 && pairs[1] == 0.0);
    }
}
