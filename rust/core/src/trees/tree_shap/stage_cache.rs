//! The stages for a workload: taken from the cache, or else planned and built.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rayon::prelude::*;

use super::accumulator::UsedFeatures;
use super::cost_model::Workload;
use super::flat_tree::FlatTree;
use super::plan::{Part, divide};
use super::stage::{KernelContext, Stage};
use crate::trees::TreeModel;

/// The nodes that are planned in one parallel section.
const PLANNED_NODES: usize = 1 << 19;

#[derive(Clone, Copy)]
pub struct MemoryLimits {
    /// The bytes at which a stage is full.
    pub stage: usize,
    /// The maximum bytes that are cached between calls.
    pub cached: usize,
}

/// The index of a tree in the model's order, and the index of one of its parts.
type Position = (usize, usize);

pub struct BuiltStage {
    pub stage: Stage,
    /// Its estimated cycles, for a call of the planned size.
    pub cost: f64,
    /// The fraction of the trees that it finishes.
    pub progress: f64,
    workload: Workload,
    start: Position,
    /// Where the next stage starts, if there is one.
    next: Option<Position>,
    bytes: usize,
}

/// The stages that an explainer caches, oldest first.
pub struct StageCache {
    pub limits: MemoryLimits,
    cached: Mutex<Vec<Arc<BuiltStage>>>,
}

impl StageCache {
    pub fn new(limits: MemoryLimits) -> Self {
        Self { limits, cached: Mutex::default() }
    }

    /// The cached stage of a workload that needs just one.
    pub fn only_stage(&self, workload: Workload) -> Option<Arc<BuiltStage>> {
        self.find(workload, (0, 0)).filter(|built| built.next.is_none())
    }

    /// Iterates over the stages of a call: at least one. It ends early on an interrupt.
    pub fn stages<'a>(
        &'a self,
        model: &'a TreeModel,
        used: &'a UsedFeatures,
        context: &'a KernelContext<'a>,
    ) -> impl Iterator<Item = Arc<BuiltStage>> {
        let (mut start, mut builder) =
            (Some((0, 0)), StageBuilder { model, used, parts: VecDeque::new(), trees: 0 });
        std::iter::from_fn(move || {
            let built = self.find(context.workload, start?).or_else(|| {
                let built = Arc::new(builder.build(start?, self.limits.stage, context));
                // An interrupted stage is unfinished.
                (!context.watch.stopped()).then(|| self.insert(built))
            })?;
            start = built.next;
            Some(built)
        })
    }

    #[cfg(test)]
    pub fn total_cost(&self) -> f64 {
        self.lock().iter().map(|built| built.cost).sum()
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Arc<BuiltStage>>> {
        self.cached.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn find(&self, workload: Workload, start: Position) -> Option<Arc<BuiltStage>> {
        self.lock().iter().find(|built| (built.workload, built.start) == (workload, start)).cloned()
    }

    /// Caches a stage if it fits, evicting those of other workloads.
    fn insert(&self, built: Arc<BuiltStage>) -> Arc<BuiltStage> {
        let mut cached = self.lock();
        while built.bytes + cached.iter().map(|old| old.bytes).sum::<usize>() > self.limits.cached {
            let Some(other) = cached.iter().position(|old| old.workload != built.workload) else {
                return built;
            };
            cached.remove(other);
        }
        cached.push(built.clone());
        built
    }
}

struct StageBuilder<'a> {
    model: &'a TreeModel,
    used: &'a UsedFeatures,
    /// Each with its position and its cost.
    parts: VecDeque<(Position, Part, f64)>,
    /// The index of the first tree that has not been planned.
    trees: usize,
}

impl StageBuilder<'_> {
    /// Builds the parts from `start` on, until they take up `max_bytes`.
    fn build(&mut self, start: Position, max_bytes: usize, context: &KernelContext) -> BuiltStage {
        let (workload, trees) = (context.workload, self.model.ensemble().trees().len());
        self.trees = self.trees.max(start.0);
        let (mut parts, mut bytes, mut cost) = (Vec::new(), 0, 0.0);
        let next = loop {
            while self.parts.is_empty() && self.trees < trees && !context.watch.stopped() {
                self.plan_more(&workload);
            }
            let Some((position, part, part_cost)) = self.parts.pop_front() else { break None };
            if bytes >= max_bytes {
                self.parts.push_front((position, part, part_cost));
                break Some(position);
            } else if position >= start {
                (bytes, cost) = (bytes + part.bytes(&workload), cost + part_cost);
                parts.push(part);
            }
        };
        let progress = next.map_or(1.0, |(tree, _)| tree as f64 / trees as f64)
            - start.0 as f64 / trees.max(1) as f64;
        let stage = Stage::new(parts, context);
        BuiltStage { stage, cost, progress, workload, start, next, bytes }
    }

    fn plan_more(&mut self, workload: &Workload) {
        let (trees, packed) = (self.model.ensemble().trees(), self.model.packed());
        // Trees of one output share bundles, and add to the same few columns.
        let (order, first, mut nodes) = (self.model.order(), self.trees, 0);
        while self.trees < trees.len() && nodes < PLANNED_NODES {
            nodes += trees[order[self.trees]].nodes.len();
            self.trees += 1;
        }
        let flatten =
            |tree: usize| FlatTree::new(&trees[tree], packed, packed.root(tree), self.used);
        let plans: Vec<_> = order[first..self.trees]
            .par_iter()
            .map(|&tree| divide(flatten(tree), workload))
            .collect();
        for ((parts, cost), tree) in plans.into_iter().zip(first..) {
            let cost = cost / parts.len() as f64;
            self.parts.extend(
                parts.into_iter().enumerate().map(|(index, part)| ((tree, index), part, cost)),
            );
        }
    }
}
