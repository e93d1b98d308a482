//! Swaps through any model's predictions.
//!
//! A variant is asked for only if it differs from its row and from the row's earlier variants, so a
//! feature of two values costs at most one model row for a row, however many donors there are.

use std::hint::select_unpredictable;
use std::ops::Range;

use fearless_simd::Level;

use super::{Swapped, Swaps};
use crate::Result;
use crate::edited::predict_edited;
use crate::effects::rounding_of;
use crate::job::Job;
use crate::matrix::{Matrix, Rows};
use crate::model::Model;
use crate::trees::TreeModel;

/// The most cells of donors, or of outputs, that are held at a time.
const BLOCK_CELLS: usize = 1 << 20;
/// The rows that the trees' predictor takes at a time.
const TILE: usize = 256;

/// A row to ask for, by its place in a block.
#[derive(Clone, Copy)]
struct Ask {
    row: u32,
    /// The player and the donor, or nothing for the row as it is.
    swap: Option<(u16, u8)>,
}

/// The distinct rows of a block, and where the answer for each row and each variant will be.
struct Plan<'a> {
    swaps: &'a Swaps<'a>,
    first: usize,
    rows: Rows<'a>,
    donors: Matrix,
    asks: Vec<Ask>,
    own: Vec<Option<u32>>,
    variants: Vec<u32>,
}

impl<'a> Plan<'a> {
    fn new(swaps: &'a Swaps<'a>, block: Range<usize>) -> Self {
        let (first, rows) = (block.start, swaps.rows.slice(block.clone()));
        let donors = swaps.donors_of(block, swaps.donors);
        let (mut asks, mut owns, mut variants) = (Vec::new(), Vec::new(), Vec::new());
        for (number, row) in rows.iter().enumerate() {
            let mut ask = |swap| {
                asks.push(Ask { row: number as u32, swap });
                asks.len() as u32 - 1
            };
            let mut own = swaps.wants_own.then(|| ask(None));
            let donors = donors.view().slice(number * swaps.donors..(number + 1) * swaps.donors);
            for (player, columns) in swaps.players.iter().enumerate() {
                let first = variants.len();
                for (donor, values) in donors.iter().enumerate() {
                    // All comparisons are made, since stopping at the first match would mispredict.
                    let mut twins = (1 << donor) - 1u32;
                    let mut is_own = true;
                    for &column in columns {
                        let bits = values[column].to_bits();
                        let earlier = donors.column(column).take(donor).zip(0..);
                        twins &= earlier
                            .map(|(v, at)| u32::from(v.to_bits() == bits) << at)
                            .sum::<u32>();
                        is_own &= row[column].to_bits() == bits;
                    }
                    let place = if is_own {
                        *own.get_or_insert_with(|| ask(None))
                    } else if twins != 0 {
                        variants[first + twins.trailing_zeros() as usize]
                    } else {
                        ask(Some((player as u16, donor as u8)))
                    };
                    variants.push(place);
                }
            }
            owns.push(own);
        }
        Self { swaps, first, rows, donors, asks, own: owns, variants }
    }

    /// Writes the rows to ask for, from number `first` on.
    fn write(&self, first: usize, cells: &mut [f64]) {
        for (cells, ask) in cells.chunks_exact_mut(self.rows.width()).zip(&self.asks[first..]) {
            cells.copy_from_slice(self.rows.row(ask.row as usize));
            if let Some((player, donor)) = ask.swap {
                let donor =
                    self.donors.row(ask.row as usize * self.swaps.donors + usize::from(donor));
                self.swaps.players[usize::from(player)].iter().for_each(|&c| cells[c] = donor[c]);
            }
        }
    }

    fn answered(&self, answers: Rows<'_>) -> Swapped {
        let outputs = answers.width();
        let mut own = vec![0.0; self.own.len() * outputs];
        let mut variants = vec![0.0; self.variants.len() * outputs];
        let count = self.variants.len() / self.own.len();
        for (k, rounding) in rounding_of(answers.cells(), outputs).into_iter().enumerate() {
            let answer = |place: u32| answers.cells()[place as usize * outputs + k];
            let rows =
                self.variants.chunks_exact(count).zip(variants.chunks_exact_mut(count * outputs));
            for (row, (places, variants)) in rows.enumerate() {
                let old = answer(self.own[row].unwrap_or(places[0]));
                own[row * outputs + k] = old;
                for (&place, variant) in places.iter().zip(variants.chunks_exact_mut(outputs)) {
                    let new = answer(place);
                    variant[k] = select_unpredictable((new - old).abs() <= rounding, old, new);
                }
            }
        }
        Swapped { first: self.first, own, variants }
    }
}

/// Asks a model for all rows, on this thread.
pub fn run(
    swaps: &Swaps,
    model: &dyn Model,
    units_per_row: f64,
    job: &Job,
    take: &mut dyn FnMut(&Swapped),
) -> Result<()> {
    let outputs = model.outputs();
    let cells = swaps.donors * swaps.rows.width().max(swaps.players.len() * outputs);
    let size = (BLOCK_CELLS / cells).max(1);
    for first in (0..swaps.rows.len()).step_by(size) {
        let plan = Plan::new(swaps, first..swaps.rows.len().min(first + size));
        let units = units_per_row * plan.rows.len() as f64;
        let write = |first, cells: &mut [f64]| plan.write(first, cells);
        let answers = predict_edited(model, plan.asks.len(), units, job, write)?;
        take(&plan.answered(Rows::new(&answers, outputs)));
    }
    Ok(())
}

/// The outputs of a block of rows from the trees' predictor, for use inside workers.
pub fn predicted(swaps: &Swaps, rows: Range<usize>, model: &TreeModel, simd: Level) -> Swapped {
    let (plan, width, outputs) = (Plan::new(swaps, rows), model.inputs(), model.outputs());
    let mut answers = vec![0.0; plan.asks.len() * outputs];
    let mut cells = vec![0.0; plan.asks.len().min(TILE) * width];
    for (answers, first) in answers.chunks_mut(TILE * outputs).zip((0..).step_by(TILE)) {
        let cells = &mut cells[..answers.len() / outputs * width];
        plan.write(first, cells);
        model.predict_into(Rows::new(cells, width), simd, answers);
    }
    plan.answered(Rows::new(&answers, outputs))
}
