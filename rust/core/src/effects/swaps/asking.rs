//! Swaps through any model's predictions.
//!
//! A variant is asked for only if it differs from its row and from the row's earlier variants, so a
//! feature of two values costs at most one model row for a row, however many donors there are.

use super::{Swapped, Swaps};
use crate::Result;
use crate::edited::predict_edited;
use crate::effects::rounding_of;
use crate::job::Job;
use crate::matrix::{Matrix, Rows, same};
use crate::model::Model;

/// The most cells of donors, or of outputs, that are held at a time.
const BLOCK_CELLS: usize = 1 << 20;

/// A row to ask for, by its place in a block.
#[derive(Clone, Copy)]
struct Ask {
    row: u32,
    /// The player and the donor, or nothing for the row as it is.
    swap: Option<(u16, u8)>,
}

/// The distinct rows of a block, and where the answer for each row and each variant will be.
struct Plan {
    asks: Vec<Ask>,
    own: Vec<Option<u32>>,
    variants: Vec<u32>,
}

impl Plan {
    fn new(swaps: &Swaps, rows: Rows<'_>, donors: &Matrix) -> Self {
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
                    let alike = |other: &[f64]| columns.iter().all(|&c| same(values[c], other[c]));
                    let place = if alike(row) {
                        *own.get_or_insert_with(|| ask(None))
                    } else if let Some(twin) = (0..donor).find(|&twin| alike(donors.row(twin))) {
                        variants[first + twin]
                    } else {
                        ask(Some((player as u16, donor as u8)))
                    };
                    variants.push(place);
                }
            }
            owns.push(own);
        }
        Self { asks, own: owns, variants }
    }
}

pub fn run(
    swaps: &Swaps,
    model: &dyn Model,
    units_per_row: f64,
    job: &Job,
    take: &mut dyn FnMut(&Swapped),
) -> Result<()> {
    let (width, outputs) = (swaps.rows.width(), model.outputs());
    let variants = swaps.players.len() * swaps.donors;
    let size = (BLOCK_CELLS / (swaps.donors * width).max(variants * outputs)).max(1);
    for first in (0..swaps.rows.len()).step_by(size) {
        let block = first..swaps.rows.len().min(first + size);
        let (rows, donors) =
            (swaps.rows.slice(block.clone()), swaps.donors_of(block, swaps.donors));
        let plan = Plan::new(swaps, rows, &donors);
        let units = units_per_row * rows.len() as f64;
        let answers = predict_edited(model, plan.asks.len(), units, job, |first, cells| {
            for (cells, ask) in cells.chunks_exact_mut(width).zip(&plan.asks[first..]) {
                cells.copy_from_slice(rows.row(ask.row as usize));
                if let Some((player, donor)) = ask.swap {
                    let donor = donors.row(ask.row as usize * swaps.donors + usize::from(donor));
                    swaps.players[usize::from(player)].iter().for_each(|&c| cells[c] = donor[c]);
                }
            }
        })?;
        let rounding = rounding_of(&answers, outputs);
        let answer = |place: u32| Rows::new(&answers, outputs).row(place as usize);
        let mut swapped = Swapped { first, ..Swapped::default() };
        swapped.variants.reserve(plan.variants.len() * outputs);
        for (own, places) in plan.own.iter().zip(plan.variants.chunks_exact(variants)) {
            let own = answer(own.unwrap_or(places[0]));
            swapped.own.extend(own);
            for &place in places {
                let cells = answer(place).iter().zip(own).zip(&rounding);
                let kept = |((&new, &old), &noise): ((&f64, &f64), &f64)| {
                    if (new - old).abs() <= noise { old } else { new }
                };
                swapped.variants.extend(cells.map(kept));
            }
        }
        take(&swapped);
    }
    Ok(())
}
