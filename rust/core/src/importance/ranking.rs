//! Metrics of the order of scores, with each row's influence, in one sort and two passes.

/// A row, by its place in the order.
#[derive(Clone, Copy)]
struct Ranked {
    score: f64,
    row: u32,
    is_positive: bool,
}

/// Rows from the highest score down.
pub struct Ranking<'a> {
    rows: Vec<Ranked>,
    weights: &'a [f64],
    /// The weight of the negative rows and of the positive ones.
    totals: [f64; 2],
}

impl<'a> Ranking<'a> {
    /// Ranks the rows, unless all their weight is on one side.
    pub fn new(
        scores: impl Iterator<Item = f64>,
        classes: &[f64],
        positive: f64,
        weights: &'a [f64],
    ) -> Option<Self> {
        let ranked = |((score, &class), row): ((f64, &f64), u32)| Ranked {
            score: score + 0.0,
            row,
            is_positive: class == positive,
        };
        let mut rows: Vec<_> = scores.zip(classes).zip(0..).map(ranked).collect();
        rows.sort_unstable_by(|a, b| b.score.total_cmp(&a.score));
        let mut ranking = Self { rows, weights, totals: [0.0; 2] };
        ranking.totals = ranking.sides(&ranking.rows);
        ranking.totals.iter().all(|&total| total > 0.0).then_some(ranking)
    }

    fn sides(&self, rows: &[Ranked]) -> [f64; 2] {
        let mut sides = [0.0; 2];
        rows.iter().for_each(|r| sides[usize::from(r.is_positive)] += self.weights[r.row as usize]);
        sides
    }

    /// Each set of rows with one score, with its weight on each side and the weight above it.
    fn ties(&self) -> impl Iterator<Item = (&[Ranked], [f64; 2], [f64; 2])> {
        self.rows.chunk_by(|a, b| a.score == b.score).scan([0.0; 2], |total, rows| {
            let (own, above) = (self.sides(rows), *total);
            *total = [0, 1].map(|side| above[side] + own[side]);
            Some((rows, own, above))
        })
    }

    fn add(&self, rows: &[Ranked], derivatives: [f64; 2], influences: &mut [f64]) {
        for &Ranked { row, is_positive, .. } in rows {
            let row = row as usize;
            influences[row] += self.weights[row] * derivatives[usize::from(is_positive)];
        }
    }

    /// The chance that a positive row is above a negative one, with ties as a half.
    pub fn roc_area(&self, influences: &mut [f64]) -> f64 {
        let [negative, positive] = self.totals;
        let wins = |own: [f64; 2], above: [f64; 2]| {
            [(above[1] + own[1] / 2.0) / positive, 1.0 - (above[0] + own[0] / 2.0) / negative]
        };
        let area =
            self.ties().map(|(_, own, above)| own[0] * wins(own, above)[0]).sum::<f64>() / negative;
        for (rows, own, above) in self.ties() {
            let wins = wins(own, above);
            self.add(rows, [0, 1].map(|side| (wins[side] - area) / self.totals[side]), influences);
        }
        area
    }

    /// The mean, over the positive rows, of the precision at their score.
    pub fn average_precision(&self, influences: &mut [f64]) -> f64 {
        // A tie's share of the positives, its precision, and that one's slope for each side.
        let terms = |own: [f64; 2], above: [f64; 2]| {
            let (hits, all) = (above[1] + own[1], above[0] + own[0] + above[1] + own[1]);
            let (share, scale) =
                (own[1] / self.totals[1], if all > 0.0 { all.recip() } else { 0.0 });
            let precision = hits * scale;
            (share, precision, [-precision, 1.0 - precision].map(|slope| share * slope * scale))
        };
        let (mut area, mut below) = (0.0, [0.0; 2]);
        for (share, precision, slopes) in self.ties().map(|(_, own, above)| terms(own, above)) {
            area += share * precision;
            below = [0, 1].map(|side| below[side] + slopes[side]);
        }
        for (rows, own, above) in self.ties() {
            let (_, precision, slopes) = terms(own, above);
            self.add(rows, [below[0], below[1] + (precision - area) / self.totals[1]], influences);
            below = [0, 1].map(|side| below[side] - slopes[side]);
        }
        area
    }
}
