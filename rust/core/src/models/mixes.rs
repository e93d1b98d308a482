//! A function of a few players, on the mixes of some rows with some background rows.
//!
//! A *pattern* has a bit for each player, set if that player comes from the row. The function is
//! called once for each distinct combination of its arguments.

use crate::Result;
use crate::data::matrix::{Distinct, Matrix, Rows};
use crate::models::model::Model;
use crate::runtime::batching::predict_batched;
use crate::runtime::job::Job;

/// The distinct values of a function's arguments in some rows.
pub struct Arguments {
    distinct: Matrix,
    of_row: Vec<usize>,
}

impl Arguments {
    pub fn of(values: Rows<'_>) -> Self {
        let Distinct { firsts, inverse } = Distinct::of(values);
        Self { distinct: values.select(firsts), of_row: inverse }
    }

    /// The same rows with only the arguments of a pattern's players. The others are 0.
    fn restrict(&self, pattern: usize, argument_players: &[usize]) -> Self {
        let mut values = self.distinct.clone();
        let cells = values.cells_mut().iter_mut().zip(argument_players.iter().cycle());
        cells.filter(|&(_, player)| pattern >> player & 1 == 0).for_each(|(cell, _)| *cell = 0.0);
        let Self { distinct, of_row } = Self::of(values.view());
        Self { distinct, of_row: self.of_row.iter().map(|&i| of_row[i]).collect() }
    }
}

/// A function's outputs on the mixes of one pattern.
pub struct Mixes {
    /// For each distinct part of a row: the outputs with each distinct part of a background row.
    pub outputs: Matrix,
    /// The index of each row's part.
    pub of_row: Vec<usize>,
    /// The index of each background row's part.
    pub of_background: Vec<usize>,
}

impl Mixes {
    /// Calls the function on this thread. `argument_players` gives each argument's bit.
    pub fn new(
        (function, argument_players): (&dyn Model, &[usize]),
        pattern: usize,
        [rows, background]: [&Arguments; 2],
        job: &Job,
    ) -> Result<Self> {
        let rows = rows.restrict(pattern, argument_players);
        let background = background.restrict(!pattern, argument_players);
        let sides = [background.distinct.view(), rows.distinct.view()];
        let [width, height] = sides.map(|side| side.len());
        let outputs = predict_batched(function, width * height, 0.0, job, |first, cells| {
            for (mix, index) in cells.chunks_exact_mut(argument_players.len()).zip(first..) {
                let pair = [sides[0].row(index % width), sides[1].row(index / width)];
                for (i, (cell, player)) in mix.iter_mut().zip(argument_players).enumerate() {
                    *cell = pair[pattern >> player & 1][i];
                }
            }
        })?;
        Ok(Self {
            outputs: Matrix::new(outputs, width * function.outputs()),
            of_row: rows.of_row,
            of_background: background.of_row,
        })
    }
}
