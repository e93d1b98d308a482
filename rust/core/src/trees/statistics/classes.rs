//! Partitions of rows into classes of equal values, refined one column at a time.

use rustc_hash::FxHashMap;

/// Up to this many pairs of a class and a code, an array finds a pair faster than a hash map.
const MAX_SLOTS: usize = 1 << 19;
const VACANT: u32 = u32::MAX;

/// A partition of rows. Its classes are numbered in the order of their first rows.
pub(super) struct Classes {
    pub of_row: Vec<u32>,
    pub firsts: Vec<u32>,
}

impl Classes {
    /// One class for all rows, of which there is at least one.
    pub fn single(rows: usize) -> Self {
        Self { of_row: vec![0; rows], firsts: vec![0] }
    }

    /// A class for each distinct key.
    pub fn of_keys(keys: impl Iterator<Item = u64>) -> Self {
        let (mut indices, mut firsts) = (FxHashMap::default(), Vec::new());
        let class = |(key, row)| {
            *indices.entry(key).or_insert_with(|| {
                firsts.push(row);
                firsts.len() as u32 - 1
            })
        };
        Self { of_row: keys.zip(0..).map(class).collect(), firsts }
    }

    /// The number of classes.
    pub fn len(&self) -> usize {
        self.firsts.len()
    }
}

/// Refines partitions. It holds the memory that the next refinement reuses.
#[derive(Default)]
pub(super) struct Refiner {
    /// All vacant between refinements.
    slots: Vec<u32>,
}

impl Refiner {
    /// Splits each class by a code for each row, which is below `count`.
    pub fn refine(&mut self, classes: &Classes, codes: &[u32], count: usize) -> Classes {
        let (pairs, size) = (classes.of_row.iter().zip(codes), classes.len() * count);
        let slot = |(&class, &code): (&u32, &u32)| class as usize * count + code as usize;
        if size > MAX_SLOTS {
            return Classes::of_keys(pairs.map(|pair| slot(pair) as u64));
        }
        self.slots.resize(self.slots.len().max(size), VACANT);
        let (slots, mut firsts) = (&mut self.slots[..], Vec::with_capacity(size.min(codes.len())));
        let class = |(row, pair)| {
            let class = &mut slots[slot(pair)];
            if *class == VACANT {
                *class = firsts.len() as u32;
                firsts.push(row as u32);
            }
            *class
        };
        let of_row = pairs.enumerate().map(class).collect();
        for &row in &firsts {
            slots[slot((&classes.of_row[row as usize], &codes[row as usize]))] = VACANT;
        }
        Classes { of_row, firsts }
    }
}
