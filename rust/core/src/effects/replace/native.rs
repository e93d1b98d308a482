//! Replacements computed from a native model's structure, in blocks of rows on the workers.
//!
//! Trees use the [kernels](crate::trees::perturb::replace). In a linear model, a replacement
//! changes only its group's terms.

use rayon::prelude::*;

use super::{Perturbation, PerturbedOutputs, Sink};
use crate::Result;
use crate::effects::to_outputs;
use crate::models::linear::{LinearTerms, check_finite};
use crate::models::link::Head;
use crate::models::model::Model;
use crate::models::offset::add_offsets;
use crate::runtime::job::Job;
use crate::trees::perturb::replace::{DeepTrees, ShallowTrees};

/// The max outputs that wait to be taken.
const WAVE_CELLS: usize = 1 << 20;
/// The max margins in a block of small trees, and in one of a linear model.
const BLOCK_CELLS: [usize; 2] = [1 << 21, 1 << 15];
/// Adding this and taking it away again rounds a margin to 2⁻³².
const ROUNDER: f64 = (3 << 19) as f64;

/// A native model, prepared for one perturbation.
pub struct NativeModel<'a> {
    input: &'a Perturbation<'a>,
    head: &'a Head,
    /// Whether the rows end in offsets.
    has_offsets: bool,
    kernel: Kernel<'a>,
}

enum Kernel<'a> {
    Shallow(Box<ShallowTrees<'a>>),
    Deep(DeepTrees<'a>),
    Linear(LinearTerms<'a>),
}

impl<'a> NativeModel<'a> {
    /// Prepares a model, or returns `None` for a black box.
    pub fn of(input: &'a Perturbation<'a>, model: &'a dyn Model, job: &Job) -> Option<Self> {
        let has_offsets = model.trees_before_offsets().is_some();
        let Some(trees) = model.trees().or(model.trees_before_offsets()) else {
            let terms = LinearTerms::of(model)?;
            return Some(Self {
                input,
                head: terms.head(),
                has_offsets,
                kernel: Kernel::Linear(terms),
            });
        };
        let kernel = match ShallowTrees::new(input, trees.ensemble()) {
            Some(shallow) => Kernel::Shallow(Box::new(shallow)),
            None => Kernel::Deep(DeepTrees::new(input, trees, input.rows.len() / job.threads())),
        };
        Some(Self { input, head: trees.head(), has_offsets, kernel })
    }

    /// Passes the outputs of all rows to `take`.
    pub fn run(&self, units_per_row: f64, job: &Job, take: Sink) -> Result<()> {
        let (input, simd) = (self.input, job.simd());
        let per_row = input.groups.len() * input.n_replacements * self.head.margins();
        let mut order: Vec<_> = (0..input.rows.len()).collect();
        let size = match &self.kernel {
            Kernel::Shallow(_) => (BLOCK_CELLS[0] / per_row).clamp(1, ShallowTrees::ROWS),
            Kernel::Linear(_) => (BLOCK_CELLS[1] / per_row).max(1),
            Kernel::Deep(deep) => {
                job.watched(|watch| deep.sort_by_path(&mut order, watch))?;
                deep.size
            }
        };
        let wave = (WAVE_CELLS / (size * per_row)).max(2 * job.threads());
        for rows in order.chunks(wave * size) {
            let blocks: Vec<_> = job.watched(|watch| {
                let compute = |rows: &[usize]| {
                    let [baseline, variants] = match &self.kernel {
                        Kernel::Shallow(shallow) => shallow.margins(rows, simd, watch),
                        Kernel::Deep(deep) => deep.margins(rows, simd, watch),
                        Kernel::Linear(terms) => linear_margins(input, terms, rows),
                    };
                    watch.advance(units_per_row * rows.len() as f64);
                    let baseline = self.outputs(rows, baseline)?;
                    let variants = self.outputs(rows, variants)?;
                    Ok(PerturbedOutputs { rows: rows.to_vec(), baseline, variants })
                };
                let blocks = rows.par_chunks(size).with_max_len(1);
                blocks.filter(|_| !watch.stopped()).map(compute).collect::<Result<_>>()
            })??;
            blocks.iter().for_each(&mut *take);
        }
        Ok(())
    }

    /// Converts margins, of which each of `rows` has equally many.
    fn outputs(&self, rows: &[usize], mut margins: Vec<f64>) -> Result<Vec<f64>> {
        if self.has_offsets && !margins.is_empty() {
            let per_row = margins.len() / rows.len();
            for (&row, margins) in rows.iter().zip(margins.chunks_exact_mut(per_row)) {
                add_offsets(self.input.rows.row(row), self.head.margins(), margins);
            }
        }
        if let Kernel::Linear(_) = self.kernel {
            return check_finite(to_outputs(self.head, check_finite(margins)?));
        }
        if self.input.keeps_ties {
            margins.iter_mut().for_each(|margin| *margin = (*margin + ROUNDER) - ROUNDER);
        }
        Ok(to_outputs(self.head, margins))
    }
}

/// The margins of some rows, and of their variants.
fn linear_margins(input: &Perturbation, terms: &LinearTerms, indices: &[usize]) -> [Vec<f64>; 2] {
    let (rows, new) =
        (input.rows.select(indices.iter().copied()), input.replacements_of(indices, 0));
    let (baseline, width) = (terms.margins(rows.view()), terms.head().margins());
    let per_row = input.n_replacements * width;
    let mut variants = vec![0.0; indices.len() * input.groups.len() * per_row];
    for (r, variants) in variants.chunks_exact_mut(input.groups.len() * per_row).enumerate() {
        let new = new.view().slice(r * input.n_replacements..(r + 1) * input.n_replacements);
        for (k, &margin) in baseline[r * width..][..width].iter().enumerate() {
            variants[k..].iter_mut().step_by(width).for_each(|variant| *variant = margin);
            for (offset, (group, column)) in input.columns().enumerate() {
                let old = terms.term(column, rows.row(r)[column], k);
                for (j, value) in new.column(offset).enumerate() {
                    variants[group * per_row + j * width + k] += terms.term(column, value, k) - old;
                }
            }
        }
    }
    [baseline, variants]
}
