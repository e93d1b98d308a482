//! Cutting rows into blocks.

use rayon::prelude::*;

use crate::matrix::Rows;

/// The rows in blocks of `size`, of which the last may be shorter.
pub fn blocks(rows: Rows<'_>, size: usize) -> impl Iterator<Item = Rows<'_>> {
    rows.cells().chunks(size * rows.width()).map(move |cells| Rows::new(cells, rows.width()))
}

/// [`blocks`], in parallel, each as a task of its own.
pub fn par_blocks(rows: Rows<'_>, size: usize) -> impl IndexedParallelIterator<Item = Rows<'_>> {
    let cells = rows.cells().par_chunks(size * rows.width()).with_max_len(1);
    cells.map(move |cells| Rows::new(cells, rows.width()))
}

/// The size of blocks that share `rows` evenly among `threads`: about `most` at the most, and a
/// multiple of `unit`.
pub fn even_size(rows: usize, most: usize, unit: usize, threads: usize) -> usize {
    rows.div_ceil(rows.div_ceil(most).next_multiple_of(threads)).next_multiple_of(unit)
}
