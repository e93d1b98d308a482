//! SHAP values of trees and linear terms through any link, without calling the model.
//!
//! For one row and one reference, the margins of all coalitions are a sum of a few thousand
//! [terms](game), which one [scan] of the splits finds. A game of few players is then
//! [enumerated](enumeration), at about a nanosecond for each coalition. A larger one is
//! [sampled](sampling), and so are the [references] of a large background, in [rounds] until the
//! standard errors are small enough.

mod derived;
mod enumeration;
mod game;
mod margins;
mod masks;
mod pairs;
mod parting;
mod parts;
mod references;
mod rounds;
mod sampling;
mod scan;
mod sums;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use fearless_simd::dispatch;
use rand::Rng as _;
use rayon::prelude::*;

use self::derived::DerivedValues;
use self::pairs::{Effort, Pairs, Task, Workspace};
use self::parts::{PartRows, Parts, ReferenceBlock};
use self::references::References;
use self::rounds::{Plan, RowRounds};
use self::sums::Sums;
use super::bins::BINS;
use super::{Estimate, Explanation, Order, Sampling};
use crate::data::background::Background;
use crate::data::matrix::{Distinct, Matrix, Rows};
use crate::data::players::Players;
use crate::models::formula::Formula;
use crate::models::loss::Loss;
use crate::models::model::Model;
use crate::runtime::job::Job;
use crate::runtime::rng;
use crate::trees::derived::outcomes::{BLOCK_ROWS, Mask, Outcomes};
use crate::{Error, Result, require};

/// The size limit of one worker's tables of coalitions: 256 MB.
const MAX_TABLE_CELLS: usize = 1 << 25;
/// The size limits of a chunk of rows: its sums and features, and its rows.
const CHUNK_CELLS: usize = 1 << 22;
const CHUNK_ROWS: usize = 512;
/// The size limit of the prepared blocks that are kept between chunks and calls.
const CACHE_BYTES: usize = 256 << 20;
/// The references whose games are summed first. With few rows, each such group is a task.
const GROUP_ROWS: usize = 16;

/// Rows to explain, with what is held at each row's own value.
#[derive(Clone, Copy)]
pub struct LinkedRows<'a> {
    /// The rows.
    pub rows: Rows<'a>,
    /// What is added to each margin before the link.
    pub offsets: Option<Rows<'a>>,
    /// A loss that is explained in place of the outputs, with each row's true values.
    pub loss: Option<(Loss, Rows<'a>)>,
}

/// A model of trees and linear terms, with its background.
pub struct LinkedExplainer {
    parts: Parts,
    references: References,
    blocks: Vec<OnceLock<Arc<ReferenceBlock>>>,
    cached_bytes: AtomicUsize,
}

/// A chunk of rows at work.
struct Chunk<'a> {
    rows: LinkedRows<'a>,
    read: PartRows,
    formulas: Vec<Cow<'a, Formula>>,
    /// The seed of each row's draws.
    seeds: Vec<u64>,
    order: Order,
    empty: Sums,
    workspaces: Mutex<Vec<Workspace>>,
}

impl<'a> LinkedRows<'a> {
    fn slice(self, rows: std::ops::Range<usize>) -> Self {
        Self {
            rows: self.rows.slice(rows.clone()),
            offsets: self.offsets.map(|offsets| offsets.slice(rows.clone())),
            loss: self.loss.map(|(loss, truths)| (loss, truths.slice(rows))),
        }
    }

    fn offsets_of(self, row: usize) -> &'a [f64] {
        self.offsets.map_or(&[], |offsets| offsets.row(row))
    }
}

impl LinkedExplainer {
    /// Returns None unless the model is made of trees and linear terms that can be read.
    pub fn new(
        model: &dyn Model,
        players: &Players,
        background: &Background,
        job: &Job,
    ) -> Result<Option<Self>> {
        let width = background.rows().width();
        let fits = players.of_column().len() == width && model.inputs() == width;
        require!(fits, "The model, the players and the background do not fit.");
        let Some(parts) = Parts::of(model, players) else { return Ok(None) };
        let (indices, weights): (Vec<_>, Vec<_>) = background.distinct().into_iter().unzip();
        let (rows, mut margins) = (background.rows().select(indices), Vec::new());
        for cells in
            rows.view().cells().chunks(CHUNK_CELLS.div_ceil(parts.row_cells(width)) * width)
        {
            let read = parts.read(Rows::new(cells, width), job)?;
            margins.extend(parts.margins(&read, job)?.into_cells());
        }
        let margins = Rows::new(&margins, parts.formula.margins());
        let outputs = parts.formula.evaluate_rows(job.simd(), margins);
        let references = References::new((rows.view(), &weights), players, margins, outputs.view());
        let blocks = references.blocks.iter().map(|_| OnceLock::new()).collect();
        Ok(Some(Self { parts, references, blocks, cached_bytes: AtomicUsize::new(0) }))
    }

    /// The number of values that are explained for a row.
    pub fn outputs(&self, loss: Option<Loss>) -> usize {
        let outputs = self.parts.formula.outputs.len();
        loss.map_or(outputs, |loss| loss.width(outputs))
    }

    /// Refuses rows with a game that is too large to enumerate.
    pub fn check_enumerable(&self, rows: Rows<'_>, job: &Job) -> Result<()> {
        if self.parts.players.len() <= self.max_enumerated() {
            return Ok(());
        }
        let mut plan = Plan::new(&self.references, &self.parts.players, 0, None);
        plan.first.effort = Effort { max_enumerated: 0, draws: 0 };
        let rows = LinkedRows { rows, offsets: None, loss: None };
        for range in self.chunks(rows, Order::Values)? {
            let chunk = self.chunk(rows.slice(range), Order::Values, None, job)?;
            let mut rounds = chunk.start(&plan);
            self.run_round(&chunk, &plan, &mut rounds, 0.0, job)?;
            self.check_widest(&rounds, self.max_enumerated())?;
        }
        Ok(())
    }

    /// Computes the values of the rows, with base values for each row.
    ///
    /// `sampling` has a key for each row's random streams. Without it, every game is enumerated,
    /// and the standard errors are empty.
    pub fn explain(
        &self,
        rows: LinkedRows<'_>,
        order: Order,
        sampling: Option<(Sampling, &[u64])>,
        job: &Job,
    ) -> Result<Estimate> {
        let fits = |(_, keys): (_, &[u64])| order == Order::Values && keys.len() == rows.rows.len();
        require!(sampling.is_none_or(fits), "Only values are sampled, with a key for each row.");
        let options = sampling.map(|(options, _)| options);
        let plan = Plan::new(&self.references, &self.parts.players, self.max_enumerated(), options);
        let explanation = Explanation { values: vec![], base_values: vec![], predictions: vec![] };
        let mut estimate =
            Estimate { explanation, standard_errors: vec![], converged: vec![], exact: true };
        for range in self.chunks(rows, order)? {
            let sampling = sampling.map(|(options, keys)| (options.seed, &keys[range.clone()]));
            let chunk = self.chunk(rows.slice(range), order, sampling, job)?;
            let totals = self.push_outputs(&chunk, &mut estimate.explanation, job)?;
            let rounds = self.run_rounds(&chunk, &plan, totals.view(), job)?;
            if sampling.is_none() {
                self.check_widest(&rounds, 0)?;
            }
            for (row, totals) in rounds.into_iter().zip(totals.view().iter()) {
                let result = row.result(&plan, totals);
                estimate.explanation.values.extend(result.values);
                estimate.converged.push(result.has_converged);
                estimate.exact &= result.is_exact;
                if sampling.is_some() {
                    estimate.standard_errors.extend(result.variances.iter().map(|v| v.sqrt()));
                    estimate.standard_errors.resize(estimate.explanation.values.len(), 0.0);
                }
            }
        }
        Ok(estimate)
    }

    /// The most players whose tables fit in memory.
    fn max_enumerated(&self) -> usize {
        let tables = self.parts.formula.margins() + self.outputs(None) + 2;
        ((MAX_TABLE_CELLS / tables).max(8).ilog2() as usize).min(enumeration::MAX_PLAYERS)
    }

    fn check_widest(&self, rounds: &[RowRounds], allowed: usize) -> Result<()> {
        match rounds.iter().map(RowRounds::widest).max() {
            Some(widest) if widest > allowed => Err(Error::Cost(format!(
                "Exact values of one row would take 2^{widest} coalitions, as it differs from the \
                 background in up to {widest} features that the model uses; the limit is {} \
                 features. Estimate them with wf.shapley(..., method=\"auto\"), or make fewer \
                 players with groups.",
                self.max_enumerated(),
            ))),
            _ => Ok(()),
        }
    }

    /// Checks the rows, and cuts them into chunks.
    fn chunks(&self, rows: LinkedRows<'_>, order: Order) -> Result<Vec<std::ops::Range<usize>>> {
        let (len, width, expected) =
            (rows.rows.len(), rows.rows.width(), self.references.rows.view().width());
        require!(width == expected, "The rows have {width} columns and the background {expected}.");
        let fits = |offsets: Rows<'_>| {
            (offsets.len(), offsets.width()) == (len, self.parts.formula.margins())
        };
        require!(rows.offsets.is_none_or(fits), "The offsets do not fit the rows and margins.");
        if let Some((loss, truths)) = rows.loss {
            require!(truths.len() == len, "Each row needs a true value.");
            loss.check(self.outputs(None), truths)?;
        }
        let optional = self.references.blocks.len() - self.references.required;
        let copies = 10 + optional + self.references.bins.as_ref().map_or(0, |_| 4 * BINS);
        let sums = order.cells(self.parts.ranks.len()) * self.outputs(None) * copies;
        let size = (CHUNK_CELLS / (sums + self.parts.row_cells(width))).clamp(1, CHUNK_ROWS);
        Ok((0..len).step_by(size).map(|first| first..len.min(first + size)).collect())
    }

    /// Reads some rows. `sampling` is the seed and their keys.
    fn chunk<'a>(
        &'a self,
        rows: LinkedRows<'a>,
        order: Order,
        sampling: Option<(u64, &[u64])>,
        job: &Job,
    ) -> Result<Chunk<'a>> {
        let formula = |row| {
            let mut formula = Cow::Borrowed(&self.parts.formula);
            if let Some((loss, truths)) = rows.loss {
                loss.append(formula.to_mut(), truths.row(row));
            }
            formula
        };
        let seed = |row: usize| {
            sampling.map_or(0, |(seed, keys)| rng::stream(seed, &[keys[row]]).next_u64())
        };
        let outputs = self.outputs(rows.loss.map(|(loss, _)| loss));
        Ok(Chunk {
            rows,
            read: self.parts.read(rows.rows, job)?,
            formulas: (0..rows.rows.len()).map(formula).collect(),
            seeds: (0..rows.rows.len()).map(seed).collect(),
            order,
            empty: Sums::new(order.cells(self.parts.ranks.len()), outputs, sampling.is_some()),
            workspaces: Mutex::default(),
        })
    }

    /// Appends the rows' predictions and base values, and returns their differences.
    fn push_outputs(
        &self,
        chunk: &Chunk<'_>,
        explanation: &mut Explanation,
        job: &Job,
    ) -> Result<Matrix> {
        let (rows, level) = (chunk.rows, job.simd());
        let outputs_at = |row: usize, margins: Rows<'_>| {
            let mut margins = Cow::Borrowed(margins.cells());
            if let Some(offsets) = rows.offsets {
                let offsets = offsets.row(row).iter().cycle();
                margins
                    .to_mut()
                    .iter_mut()
                    .zip(offsets)
                    .for_each(|(margin, offset)| *margin += offset);
            }
            chunk.formulas[row]
                .evaluate_rows(level, Rows::new(&margins, self.parts.formula.margins()))
        };
        let base_values = |&row: &usize| {
            let outputs = outputs_at(row, self.references.margins.view());
            let mean = |k| {
                outputs.view().column(k).zip(&self.references.weights).map(|(v, w)| v * w).sum()
            };
            (0..outputs.view().width()).map(mean).collect::<Vec<f64>>()
        };
        // Rows with the same offsets and true values share their base values.
        let truths = |row| rows.loss.map_or(&[][..], |(_, truths)| truths.row(row));
        let held: Vec<_> = (0..rows.rows.len())
            .flat_map(|row| [&[0.0][..], rows.offsets_of(row), truths(row)].concat())
            .collect();
        let Distinct { firsts, inverse } =
            Distinct::of(Rows::new(&held, held.len() / rows.rows.len()));
        let distinct: Vec<_> = match &firsts[..] {
            [only] => vec![base_values(only)],
            _ => job.watched(|watch| {
                firsts.par_iter().filter(|_| !watch.stopped()).map(base_values).collect()
            })?,
        };
        let (margins, mut totals) = (self.parts.margins(&chunk.read, job)?, Vec::new());
        for (row, index) in inverse.into_iter().enumerate() {
            let predictions = outputs_at(row, margins.view().slice(row..row + 1)).into_cells();
            totals.extend(predictions.iter().zip(&distinct[index]).map(|(p, base)| p - base));
            explanation.predictions.extend(predictions);
            explanation.base_values.extend(&distinct[index]);
        }
        Ok(Matrix::new(totals, distinct[0].len()))
    }

    fn block(&self, index: usize, job: &Job) -> Result<Arc<ReferenceBlock>> {
        if let Some(block) = self.blocks[index].get() {
            return Ok(block.clone());
        }
        let references = self.references.rows.view().slice(self.references.blocks[index].clone());
        let block = Arc::new(self.parts.prepare(references, job)?);
        if self.cached_bytes.load(Relaxed) < CACHE_BYTES
            && self.blocks[index].set(block.clone()).is_ok()
        {
            self.cached_bytes.fetch_add(block.bytes(), Relaxed);
        }
        Ok(block)
    }

    /// Runs rounds until all rows are done. `totals` is what their values must add up to.
    fn run_rounds(
        &self,
        chunk: &Chunk<'_>,
        plan: &Plan<'_>,
        totals: Rows<'_>,
        job: &Job,
    ) -> Result<Vec<RowRounds>> {
        let mut rounds = chunk.start(plan);
        // The first round counts for all the progress.
        let mut units = 1.0 / plan.first.blocks.len() as f64;
        while rounds.iter().any(|row| row.next.is_some()) {
            self.run_round(chunk, plan, &mut rounds, std::mem::take(&mut units), job)?;
            let running =
                rounds.iter_mut().zip(totals.iter()).filter(|(row, _)| row.next.is_some());
            running.for_each(|(row, totals)| row.finish_round(plan, totals));
        }
        Ok(rounds)
    }

    /// Runs each row's next round, block by block. A row's block counts as `units` of progress.
    fn run_round(
        &self,
        chunk: &Chunk<'_>,
        plan: &Plan<'_>,
        rounds: &mut [RowRounds],
        units: f64,
        job: &Job,
    ) -> Result<()> {
        for (position, &index) in plan.order.iter().enumerate() {
            let weights = self.references.weights_of(index);
            let task = |(row, rounds): (usize, &RowRounds)| {
                let references =
                    rounds.references(position, Mask::MAX >> (BLOCK_ROWS - weights.len()));
                let effort = rounds.next.as_ref().filter(|_| references != 0)?.effort;
                let seed = rng::stream(chunk.seeds[row], &[rounds.count, index as u64]).next_u64();
                let (offsets, formula) = (chunk.rows.offsets_of(row), &*chunk.formulas[row]);
                Some(Task { row, offsets, formula, references, effort, seed })
            };
            let tasks: Vec<_> = rounds.iter().enumerate().filter_map(task).collect();
            if tasks.is_empty() {
                continue;
            }
            let block = self.block(index, job)?;
            let outcomes = self.parts.trees.iter().zip(&block.walked).map(|(part, walked)| {
                let rows = chunk.read.features(part.table);
                let both = part.sum.walked.as_ref().zip(walked.as_ref());
                both.map(|(trees, block)| Outcomes::new(trees.splits(), rows, block, job))
                    .transpose()
            });
            let (parts, outcomes) = (&self.parts, outcomes.collect::<Result<_>>()?);
            let derive = |part| DerivedValues::new(part, [&chunk.read, &block.rows], job);
            let pairs = Pairs {
                parts,
                rows: &chunk.read,
                block: &block,
                weights,
                bins: self.references.bins_of(index),
                outcomes,
                derived: parts.derived.iter().map(derive).collect::<Result<_>>()?,
                order: chunk.order,
            };
            for (task, sums) in tasks.iter().zip(chunk.solve(&pairs, &tasks, units, job)?) {
                rounds[task.row].add(plan, position, &sums);
            }
        }
        Ok(())
    }
}

impl Chunk<'_> {
    fn start(&self, plan: &Plan<'_>) -> Vec<RowRounds> {
        self.seeds.iter().map(|_| RowRounds::new(plan, self.empty.clone())).collect()
    }

    /// Solves the tasks on the job's threads. Sums are taken in one order, however they are split.
    fn solve(
        &self,
        pairs: &Pairs<'_>,
        tasks: &[Task<'_>],
        units: f64,
        job: &Job,
    ) -> Result<Vec<Sums>> {
        let groups = pairs.weights.len().div_ceil(GROUP_ROWS);
        let group = |index: usize| (Mask::MAX >> (BLOCK_ROWS - GROUP_ROWS)) << (index * GROUP_ROWS);
        // A walk serves all references at once, so it is not repeated for each group.
        let is_walked = pairs.outcomes.iter().any(Option::is_some) && pairs.order == Order::Values;
        let has_idle_threads =
            tasks.len() < (1 + usize::from(!is_walked)) * job.threads() && job.threads() > 1;
        let (pieces, level) = (if has_idle_threads { groups } else { 1 }, job.simd());
        let workspaces = || self.workspaces.lock().unwrap_or_else(PoisonError::into_inner);
        let solved: Vec<Sums> = job.watched(|watch| {
            let solve_piece = |index: usize| {
                let (mut task, mut sums) = (tasks[index / pieces], self.empty.clone());
                task.references &= if pieces > 1 { group(index % pieces) } else { Mask::MAX };
                let mut workspace = workspaces().pop().unwrap_or_default();
                workspace.load(pairs, &task);
                for references in (0..groups).map(|i| task.references & group(i)).filter(|&r| r != 0) {
                    let mut own = self.empty.clone();
                    dispatch!(level, simd => workspace.solve(simd, (pairs, &task), references, &mut own, watch));
                    sums.add(&own);
                }
                workspaces().push(workspace);
                watch.advance(units / pieces as f64);
                sums
            };
            let indices = (0..tasks.len() * pieces).into_par_iter().with_max_len(1);
            indices.filter(|_| !watch.stopped()).map(solve_piece).collect()
        })?;
        let mut solved = solved.into_iter();
        let join = |_| {
            let mut sums = solved.next().expect("each task has its pieces");
            solved.by_ref().take(pieces - 1).for_each(|piece| sums.add(&piece));
            sums
        };
        Ok(tasks.iter().map(join).collect())
    }
}
