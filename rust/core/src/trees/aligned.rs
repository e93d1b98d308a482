//! Buffers that start on a cache line, so that no vector in them straddles two.

use std::ops::{Deref, DerefMut};

const LINE_BYTES: usize = 64;
/// Padding after a block's last column, so that a kernel can always load 32 rows at once.
pub const PADDING: usize = 32;

#[derive(Default)]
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
        advise_huge_pages(&mut buffer);
        Self { buffer, start }
    }
}

/// Requests huge pages for a large, unwritten buffer: they are allocated several times faster, and
/// random reads miss the TLB less often.
pub fn advise_huge_pages<T>(_buffer: &mut [T]) {
    #[cfg(target_os = "linux")]
    if let bytes @ 0x40_0000.. = size_of_val(_buffer) {
        const PAGE: usize = 1 << 16;
        let start = _buffer.as_mut_ptr().map_addr(|start| start.next_multiple_of(PAGE));
        // SAFETY: the range lies in the buffer, and the advice does not change what it holds.
        unsafe { libc::madvise(start.cast(), bytes - 2 * PAGE, libc::MADV_HUGEPAGE) };
    }
}

/// Prefetches a cache line. Only x86 has a stable intrinsic for it.
#[inline(always)]
pub fn prefetch<T>(_line: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing, whatever the address.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(_line.cast());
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
