//! How one row's search asks the model: never twice for a row, and never beyond its budget.

use std::future::poll_fn;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::Poll;

use rustc_hash::FxHashMap;

use crate::matrix::fingerprint;

/// Holds rows on their way to the model, and then their outputs on the way back.
#[derive(Clone, Default)]
pub struct Mailbox(Arc<Mutex<Vec<f64>>>);

impl Mailbox {
    /// Leaves numbers for the other side.
    pub fn put(&self, numbers: Vec<f64>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = numbers;
    }

    /// Takes what the other side left.
    pub fn take(&self) -> Vec<f64> {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// The budget does not cover a question.
#[derive(Debug)]
pub struct Spent;

/// Tells which rows keep the model's answer.
pub struct Asker {
    width: usize,
    answer: [f64; 2],
    mailbox: Mailbox,
    /// For each row that was asked, its place in `hits`.
    known: FxHashMap<u64, u32>,
    hits: Vec<bool>,
    /// The new rows of the next question.
    cells: Vec<f64>,
    /// The place in `hits` of every row of the next question.
    places: Vec<u32>,
    /// The most rows that the model is asked for in all.
    pub limit: usize,
}

impl Asker {
    /// An asker for rows of `width` cells, and the mailbox that must be served when it pauses.
    pub fn new(width: usize, answer: [f64; 2]) -> (Self, Mailbox) {
        let mailbox = Mailbox::default();
        let (known, hits, cells, places) = Default::default();
        let limit = usize::MAX;
        (
            Self { width, answer, mailbox: mailbox.clone(), known, hits, cells, places, limit },
            mailbox,
        )
    }

    /// The rows that the model may still be asked for.
    pub fn left(&self) -> usize {
        self.limit.saturating_sub(self.hits.len())
    }

    /// Adds the row that `write` appends to the next question.
    #[inline]
    pub fn add(&mut self, write: impl FnOnce(&mut Vec<f64>)) {
        let (start, next) = (self.cells.len(), self.known.len() as u32);
        write(&mut self.cells);
        let place = *self.known.entry(fingerprint(&self.cells[start..])).or_insert(next);
        if place != next {
            self.cells.truncate(start);
        }
        self.places.push(place);
    }

    /// Whether each of the added rows keeps the answer.
    pub async fn ask(&mut self) -> Result<Vec<bool>, Spent> {
        let (cells, places) = (std::mem::take(&mut self.cells), std::mem::take(&mut self.places));
        if cells.len() / self.width > self.left() {
            self.known.retain(|_, place| (*place as usize) < self.hits.len());
            return Err(Spent);
        }
        if !cells.is_empty() {
            self.mailbox.put(cells);
            let mut first = true;
            poll_fn(|_| if std::mem::take(&mut first) { Poll::Pending } else { Poll::Ready(()) })
                .await;
            let same = self.answer[0]..=self.answer[1];
            self.hits.extend(self.mailbox.take().iter().map(|output| same.contains(output)));
        }
        Ok(places.iter().map(|&place| self.hits[place as usize]).collect())
    }
}
