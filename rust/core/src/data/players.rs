//! The players of a Shapley game: single columns, or groups of columns that act as one feature.

use crate::data::matrix::same;
use crate::{Result, require};

/// A partition of the columns into players.
#[derive(Clone, Debug, PartialEq)]
pub struct Players {
    of_column: Vec<usize>,
    /// The columns sorted by player; and where each player's start, followed by the total.
    columns: Vec<usize>,
    starts: Vec<usize>,
}

impl Players {
    /// Takes each column's player. Players are numbered from 0, and each has a column.
    pub fn new(of_column: Vec<usize>) -> Result<Self> {
        let mut columns: Vec<_> = (0..of_column.len()).collect();
        columns.sort_by_key(|&column| of_column[column]);
        let mut starts = vec![0];
        for (player, group) in columns.chunk_by(|&a, &b| of_column[a] == of_column[b]).enumerate() {
            require!(of_column[group[0]] == player, "Each player needs a column.");
            starts.push(starts[player] + group.len());
        }
        require!(!columns.is_empty(), "There are no players.");
        Ok(Self { of_column, columns, starts })
    }

    /// One player for each of `width` columns.
    #[cfg(test)]
    pub fn each_column(width: usize) -> Self {
        Self::new((0..width).collect()).unwrap()
    }

    /// The number of players.
    pub fn count(&self) -> usize {
        self.starts.len() - 1
    }

    /// Each column's player.
    pub fn of_column(&self) -> &[usize] {
        &self.of_column
    }

    /// The distinct players of some columns, rising.
    pub fn of_columns(&self, columns: &[usize]) -> Vec<usize> {
        let mut players: Vec<_> = columns.iter().map(|&column| self.of_column[column]).collect();
        players.sort_unstable();
        players.dedup();
        players
    }

    /// A player's columns.
    pub fn columns(&self, player: usize) -> &[usize] {
        &self.columns[self.starts[player]..self.starts[player + 1]]
    }

    /// The players in whose columns two rows differ.
    pub fn differing(&self, a: &[f64], b: &[f64]) -> impl Iterator<Item = usize> {
        (0..self.count()).filter(|&player| self.columns(player).iter().any(|&c| !same(a[c], b[c])))
    }
}
