//! Copying a large array on all threads. Most of the time goes to first touching the new pages.

use rayon::prelude::*;

use crate::runtime::job::Job;

/// A task's bytes: one huge page.
const TASK_BYTES: usize = 2 << 20;

/// Copies `from` into `to`, which has the same length.
pub fn copy_bytes(from: &[u8], to: &mut [u8], job: &Job) {
    assert_eq!(from.len(), to.len());
    let tasks = to.par_chunks_mut(TASK_BYTES).zip(from.par_chunks(TASK_BYTES));
    job.parallel(|| tasks.for_each(|(to, from)| to.copy_from_slice(from)));
}
