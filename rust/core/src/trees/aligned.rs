//! Buffers that start on a cache line, so that no vector in them straddles two.

use std::ops::{Deref, DerefMut};

const LINE_BYTES: usize = 64;

/// A slice of numbers that starts on a cache line.
pub struct Aligned<T> {
    buffer: Vec<T>,
    start: usize,
}

impl<T: Copy + Default> Aligned<T> {
    /// `len` zeros. A large buffer gets fresh pages, which cost nothing until they are written.
    pub fn zeros(len: usize) -> Self {
        let mut buffer = vec![T::default(); len + LINE_BYTES / size_of::<T>()];
        let start = buffer.as_ptr().addr().wrapping_neg() % LINE_BYTES / size_of::<T>();
        buffer.truncate(start + len);
        Self { buffer, start }
    }
}

impl<T> Deref for Aligned<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        &self.buffer[self.start..]
    }
}

impl<T> DerefMut for Aligned<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.buffer[self.start..]
    }
}

/// The distance between columns of `rows` 64-bit numbers: an odd number of cache lines, so that the
/// same row of each column falls in another set of the cache.
pub fn column_stride(rows: usize) -> usize {
    (rows.div_ceil(8) | 1) * 8
}
