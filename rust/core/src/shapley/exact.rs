//! Exact Shapley values and interaction values of a fully enumerated game.
//!
//! A game of m players is a table of 2^m coalition values, in which bit i of an index says whether
//! player i is in the coalition. Shapley values cost a few times 2^m steps, and interactions m
//! times that. A player who never changes the value gets exactly zero.

/// With w(s) from [`size_weights`], a player's value is the sum of (w(s − 1) + w(s)) v(S) over the
/// coalitions S that hold it, less a term that all players share. The values' total gives that term.
pub fn values(game: &[f64]) -> Vec<f64> {
    let players = game.len().ilog2() as usize;
    let mut values = member_sums(weighted(game));
    let active: Vec<bool> = (0..players).map(|player| !is_null(game, player)).collect();
    let count = active.iter().filter(|&&is_active| is_active).count() as f64;
    let active_sums = values.iter().zip(&active).filter(|(_, is_active)| **is_active);
    let mean = active_sums.map(|(sum, _)| sum).sum::<f64>() / count;
    let equal_share = (game[game.len() - 1] - game[0]) / count;
    for (value, is_active) in values.iter_mut().zip(active) {
        *value = if is_active { *value - mean + equal_share } else { 0.0 };
    }
    values
}

/// Each coalition's gain over the empty one, times w(s − 1) + w(s). The full coalition holds every
/// player, so it belongs to the shared term.
fn weighted(game: &[f64]) -> Vec<f64> {
    let mut by_size = [0.0; 256];
    for (size, pair) in size_weights(game.len().ilog2() as usize).windows(2).enumerate() {
        by_size[size + 1] = pair[0] + pair[1];
    }
    // Doubling the list gives each coalition its size without counting bits.
    let mut sizes = Vec::with_capacity(game.len());
    sizes.push(0u8);
    while sizes.len() < game.len() {
        let half = sizes.len();
        sizes.extend_from_within(..);
        sizes[half..].iter_mut().for_each(|size| *size += 1);
    }
    let empty = game[0];
    game.iter().zip(sizes).map(|(v, size)| by_size[usize::from(size)] * (v - empty)).collect()
}

/// For each player, the sum of the terms of its coalitions. The last player's are the upper half,
/// and adding the halves leaves the same problem with one player fewer.
fn member_sums(mut terms: Vec<f64>) -> Vec<f64> {
    let mut sums = vec![0.0; terms.len().ilog2() as usize];
    let mut rest = &mut terms[..];
    for sum in sums.iter_mut().rev() {
        let mut members;
        (rest, members) = add_halves(rest);
        while members.len() > 1 {
            members = add_halves(members).0;
        }
        *sum = members[0];
    }
    sums
}

/// Adds the upper half to the lower, and returns both.
fn add_halves(terms: &mut [f64]) -> (&mut [f64], &mut [f64]) {
    let (lower, upper) = terms.split_at_mut(terms.len() / 2);
    lower.iter_mut().zip(&*upper).for_each(|(sum, term)| *sum += term);
    (lower, upper)
}

/// Whether a player changes no coalition's value.
fn is_null(game: &[f64], player: usize) -> bool {
    game.chunks_exact(2 << player).all(|both| both[..1 << player] == both[1 << player..])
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
    gains.clear();
    for both in game.chunks_exact(2 << player) {
        let (without, with) = both.split_at(1 << player);
        gains.extend(with.iter().zip(without).map(|(a, b)| a - b));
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
            assert!((value - expected).abs() <= 1e-14 * expected);
        }
        assert!((pairs[2] - 0.25).abs() < 1e-15 && pairs[1] == 0.0);
    }
}
