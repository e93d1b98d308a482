//! Who is credited: each player is one column, or a group of columns that act as one.

use crate::matrix::same;
use crate::{Result, require};

/// A partition of the columns into players.
#[derive(Clone, Debug, PartialEq)]
pub struct Players {
    of_column: Vec<usize>,
    columns: Vec<Vec<usize>>,
}

impl Players {
    /// Takes each column's player. Players are numbered from 0, and each has a column.
    pub fn new(of_column: Vec<usize>) -> Result<Self> {
        let count = of_column.iter().max().map_or(0, |last| last + 1);
        require!((1..=of_column.len()).contains(&count), "Each player needs a column.");
        let mut columns = vec![Vec::new(); count];
        of_column.iter().enumerate().for_each(|(column, &player)| columns[player].push(column));
        require!(columns.iter().all(|own| !own.is_empty()), "Each player needs a column.");
        Ok(Self { of_column, columns })
    }

    /// One player for each of `width` columns.
    pub fn each_column(width: usize) -> Self {
        Self { of_column: (0..width).collect(), columns: (0..width).map(|own| vec![own]).collect() }
    }

    /// The number of players.
    pub fn count(&self) -> usize {
        self.columns.len()
    }

    /// Each column's player.
    pub fn of_column(&self) -> &[usize] {
        &self.of_column
    }

    /// A player's columns.
    pub fn columns(&self, player: usize) -> &[usize] {
        &self.columns[player]
    }

    /// The players in whose columns two rows differ.
    pub fn differing(&self, a: &[f64], b: &[f64]) -> impl Iterator<Item = usize> {
        (0..self.count()).filter(|&player| self.columns[player].iter().any(|&c| !same(a[c], b[c])))
    }
}
