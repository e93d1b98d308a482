//! Terms as masks of their players, in columns that are read and written by whole vectors.

use fearless_simd::{prelude::*, u32x16};

/// The number of players that fit a mask.
pub const MASK_PLAYERS: usize = 15;
/// A mask has the players from the reference, and this many bits higher those from the row.
pub const ROW_SHIFT: u32 = 16;
/// The number of terms in the widest vector.
pub const LANES: usize = 16;

/// For each i in turn, the bits of the masks that move down by 2^i.
pub type Moves = [u32; 4];

/// The players of a mask that come from the row, and from the reference.
#[inline(always)]
pub fn sides(mask: u32) -> [usize; 2] {
    [mask >> ROW_SHIFT, mask].map(|side| side as usize % (1 << MASK_PLAYERS))
}

/// The mask of each term, and the index of its value.
///
/// The columns are longer than the list, so that a whole vector can be written at its end.
#[derive(Default)]
pub struct MaskedTerms {
    pub masks: Vec<u32>,
    pub indices: Vec<u32>,
    pub len: usize,
}

impl MaskedTerms {
    /// Makes room for this many terms in all.
    #[inline(always)]
    pub fn reserve(&mut self, count: usize) {
        if self.masks.len() < count + LANES {
            self.masks.resize(count + LANES, 0);
            self.indices.resize(count + LANES, 0);
        }
    }

    #[inline(always)]
    pub fn push(&mut self, mask: u32, index: usize) {
        self.reserve(self.len + 1);
        (self.masks[self.len], self.indices[self.len]) = (mask, index as u32);
        self.len += 1;
    }

    #[inline(always)]
    pub fn iter(&self) -> impl Iterator<Item = (u32, usize)> {
        let terms = self.masks[..self.len].iter().zip(&self.indices);
        terms.map(|(&mask, &index)| (mask, index as usize))
    }

    /// The masks, with zeros up to a whole vector.
    #[inline(always)]
    fn padded(&mut self) -> &mut [[u32; LANES]] {
        self.reserve(self.len);
        self.masks[self.len..][..LANES].fill(0);
        &mut self.masks.as_chunks_mut().0[..self.len.div_ceil(LANES)]
    }

    /// The players that are in some term.
    #[inline(always)]
    pub fn players<S: Simd>(&mut self, simd: S) -> usize {
        let mut union = u32x16::splat(simd, 0);
        for masks in self.padded() {
            union |= u32x16::load_array(simd, *masks);
        }
        let [a, b] = sides(union.to_array().into_iter().fold(0, |all, mask| all | mask));
        a | b
    }
}
