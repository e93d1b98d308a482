//! Values by look-up: a [`Branch`] has a table, with one entry for each pattern of a row.
//!
//! An entry is one cache line: the credits of eight columns of the ledger. A branch with more
//! columns has several tables. Tables whose columns together number eight at the most, from any
//! trees, form a *bundle* and put each column in the same lane. A row then costs one load and one
//! add for each table, and each bundle's sums are turned on their side and credited once.

use fearless_simd::{f64x8, prelude::*};

use super::betas::Betas;
use super::branch::{Branch, Leaf, Question, find_patterns};
use super::ledger::{Columns, Credited, Ledger};
use super::potentials::Potentials;
use crate::job::Watch;
use crate::trees::aligned::Aligned;
use crate::trees::bins::{BinBlock, TILE};

/// The columns of an entry.
pub const WIDTH: usize = 8;
/// The most tables in a bundle, whose entries in use should fit the first-level cache.
const MOST_TABLES: usize = 12;
/// The bundles that a new table is offered to.
const RECENT: usize = 48;

/// A branch that is ready to be tabulated.
pub struct Counted {
    /// The branch.
    pub branch: Branch,
    /// What finds its patterns.
    pub questions: Vec<Question>,
    /// The background's weight by pattern, if there is a background.
    pub histogram: Option<Vec<f64>>,
}

struct Table {
    questions: Vec<Question>,
    /// Where its entries start.
    start: u32,
}

#[derive(Default)]
struct Bundle {
    columns: Vec<usize>,
    tables: Vec<Table>,
}

impl Bundle {
    /// The lanes that a table with these columns would newly take, if it fits.
    fn lanes_for(&self, columns: &[usize]) -> Option<usize> {
        let new = || columns.iter().filter(|column| !self.columns.contains(column)).count();
        (self.tables.len() < MOST_TABLES).then(new).filter(|new| self.columns.len() + new <= WIDTH)
    }

    fn lane(&mut self, column: usize) -> usize {
        self.columns.iter().position(|&other| other == column).unwrap_or_else(|| {
            self.columns.push(column);
            self.columns.len() - 1
        })
    }
}

/// The tables of some branches.
pub struct Shelf {
    bundles: Vec<Bundle>,
    entries: Aligned<f64>,
}

impl Shelf {
    /// Tabulates branches, of which none has more than 12 bits.
    #[inline(always)]
    pub fn new<S: Simd>(simd: S, branches: &[Counted], columns: Columns, watch: &Watch) -> Self {
        let tables = |branch: &Branch| branch.columns(columns).count().div_ceil(WIDTH);
        let cells = branches.iter().map(|own| (tables(&own.branch) * WIDTH) << own.branch.bits());
        let mut shelf = Self { bundles: Vec::new(), entries: Aligned::zeros(cells.sum()) };
        assert!(u32::try_from(shelf.entries.len()).is_ok(), "the plan keeps shelves small");
        let (mut leaf, mut potentials) = (Leaf::default(), Potentials::default());
        let (mut betas, mut of_leaf, mut start) = (Betas::default(), Vec::new(), 0);
        for Counted { branch, questions, histogram } in
            branches.iter().take_while(|_| !watch.stopped())
        {
            let (own, size) = (branch.columns(columns), WIDTH << branch.bits());
            let lanes = shelf.bundle(&branch.ledger_columns(columns), questions, start, size);
            let entries = &mut shelf.entries[start..][..tables(branch) * size];
            start += entries.len();
            // Writing before reading spares each fresh page a second fault.
            entries.fill(0.0);
            for path in branch.leaves() {
                leaf.set(branch, &path, histogram.as_deref());
                potentials.set(&leaf.chances, leaf.players.len(), own.interactions, &mut betas);
                let sets = 1 << leaf.players.len();
                of_leaf.clear();
                of_leaf.resize(tables(branch) * sets, [0.0; WIDTH]);
                for (column, value, places) in leaf.credits(own) {
                    let lane = lanes[column] % WIDTH;
                    let cells = of_leaf[column / WIDTH * sets..][..sets].iter_mut().enumerate();
                    match places {
                        (place, None) => cells.for_each(|(failed, entry)| {
                            entry[lane] = value * potentials.single(failed, place);
                        }),
                        (one, Some(other)) => cells.for_each(|(failed, entry)| {
                            entry[lane] = value * potentials.pair(failed, one, other);
                        }),
                    }
                }
                for (table, of_leaf) in entries.chunks_exact_mut(size).zip(of_leaf.chunks(sets)) {
                    for (entry, &failed) in table.as_chunks_mut().0.iter_mut().zip(&leaf.failed) {
                        let credits = f64x8::load_array(simd, of_leaf[failed as usize]);
                        (f64x8::load_array(simd, *entry) + credits).store_array(entry);
                    }
                }
            }
        }
        shelf
    }

    /// Puts each eight of a branch's columns in the bundle that suits them, and returns their lanes.
    fn bundle(
        &mut self,
        columns: &[usize],
        questions: &[Question],
        start: usize,
        size: usize,
    ) -> Vec<usize> {
        let mut lanes = Vec::with_capacity(columns.len());
        for (columns, start) in columns.chunks(WIDTH).zip((start..).step_by(size)) {
            let recent = self.bundles.iter().enumerate().rev().take(RECENT);
            let offers =
                recent.filter_map(|(place, bundle)| Some((bundle.lanes_for(columns)?, place)));
            let place = offers.min().map_or(self.bundles.len(), |(_, place)| place);
            self.bundles.resize_with(self.bundles.len().max(place + 1), Bundle::default);
            let bundle = &mut self.bundles[place];
            lanes.extend(columns.iter().map(|&column| bundle.lane(column)));
            bundle.tables.push(Table { questions: questions.to_vec(), start: start as u32 });
        }
        lanes
    }

    /// Credits a block of rows.
    #[inline(always)]
    pub fn credit<S: Simd>(&self, simd: S, bins: &BinBlock, ledger: &mut Ledger) {
        let lanes = S::f64s::LEN;
        let (entries, rows, stride) = (&*self.entries, ledger.rows, ledger.stride);
        let credits = &mut *ledger.credits;
        let mut places = Aligned::zeros(MOST_TABLES * TILE);
        for Bundle { columns, tables } in &self.bundles {
            let places = &mut places.as_chunks_mut::<TILE>().0[..tables.len()];
            for (tile, first) in bins.tiles().zip((0..).step_by(TILE)) {
                for (table, places) in tables.iter().zip(&mut *places) {
                    find_patterns(
                        simd,
                        &table.questions,
                        tile,
                        (table.start, WIDTH.ilog2()),
                        places,
                    );
                }
                for row in (0..TILE.min(rows - first)).step_by(lanes) {
                    // Vector `part + r` holds `lanes` columns of row r, from column `part` on.
                    let mut sums = [S::f64s::splat(simd, 0.0); WIDTH];
                    for places in &*places {
                        for (r, &place) in places[row..][..lanes].iter().enumerate() {
                            // SAFETY: a pattern has only the bits of its table's questions, and
                            // the table has an entry for each such pattern.
                            let entry = unsafe {
                                entries.get_unchecked(place as usize..place as usize + WIDTH)
                            };
                            for part in (0..WIDTH).step_by(lanes) {
                                sums[part + r] +=
                                    S::f64s::from_slice(simd, &entry[part..][..lanes]);
                            }
                        }
                    }
                    let sums = transpose::<S>(sums);
                    for lane in 0..WIDTH {
                        let Some(column) = columns.get(lane) else { break };
                        let credits = &mut credits[column * stride + first + row..][..lanes];
                        (S::f64s::from_slice(simd, credits) + sums[lane]).store_slice(credits);
                    }
                }
            }
        }
    }
}

/// Transposes each square of vectors.
#[inline(always)]
fn transpose<S: Simd>(mut vectors: [S::f64s; WIDTH]) -> [S::f64s; WIDTH] {
    let lanes = S::f64s::LEN;
    for _ in 0..lanes.ilog2() {
        let before = vectors;
        for pair in 0..WIDTH / 2 {
            let even = 2 * pair / lanes * lanes + pair % (lanes / 2);
            (vectors[even], vectors[even + lanes / 2]) =
                before[2 * pair].deinterleave(before[2 * pair + 1]);
        }
    }
    vectors
}

/// A leaf with too many players for a table. Its rows read its potentials instead: one load for
/// each player, from an eighth of the memory or less.
pub struct LongLeaf {
    questions: Vec<Question>,
    potentials: Potentials,
    /// Each column of the ledger that it credits, with the value and the places of the players.
    credits: Vec<(usize, f64, Credited)>,
}

impl LongLeaf {
    /// Takes a branch that is one leaf.
    #[inline(always)]
    pub fn new(counted: Counted, columns: Columns) -> Self {
        let Counted { branch, questions, histogram } = counted;
        let (mut leaf, mut potentials) = (Leaf::default(), Potentials::default());
        leaf.set(&branch, &branch.leaves()[0], histogram.as_deref());
        potentials.set(&leaf.chances, branch.bits(), columns.interactions, &mut Betas::default());
        let in_ledger = branch.ledger_columns(columns);
        let credits = leaf.credits(branch.columns(columns));
        let credits = credits.map(|(column, value, places)| (in_ledger[column], value, places));
        Self { questions, potentials, credits: credits.collect() }
    }

    /// Credits a block of rows.
    #[inline(always)]
    pub fn credit<S: Simd>(&self, simd: S, bins: &BinBlock, ledger: &mut Ledger) {
        let (mut patterns, rows) = ([0; TILE], ledger.rows);
        for (tile, first) in bins.tiles().zip((0..).step_by(TILE)) {
            find_patterns(simd, &self.questions, tile, (0, 0), &mut patterns);
            for &(column, value, places) in &self.credits {
                let cells = ledger.column(column)[first..rows].iter_mut().zip(&patterns);
                match places {
                    (place, None) => cells.for_each(|(sum, &failed)| {
                        *sum += value * self.potentials.single(failed as usize, place);
                    }),
                    (one, Some(other)) => cells.for_each(|(sum, &failed)| {
                        *sum += value * self.potentials.pair(failed as usize, one, other);
                    }),
                }
            }
        }
    }
}
