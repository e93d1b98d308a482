//! One row's search: grow a rule, widen it, and test it.
//!
//! The search aims somewhat above the precision asked, so that a test of modest size can pass.
//! Each test has draws of its own, which the choice of the rule cannot have flattered, and a share
//! of the risk of its own, so that trying again does not raise the chance of a false certificate.

use rand::{Rng as _, RngExt};

use super::asker::{Asker, Spent};
use super::bounds::lower_bound;
use super::sample::Sample;
use super::space::{OWN, Space, Span};
use super::{Anchor, Options};
use crate::rng::{Rng, stream};

/// The misses that the precision asked allows among a growing rule's draws, which sets their number.
const MISSES: f64 = 40.0;
/// The share of the allowed misses that the aim leaves as a margin.
const MARGIN: f64 = 0.35;
/// The share of them by which a rule may fall short of the aim on fresh draws, and still be tested.
const SHORTFALL: f64 = 0.1;
/// The share of its misses that the aim gives up after a failed test.
const RAISE: f64 = 0.15;
/// The most draws of a test, as a multiple of those of a growing rule.
const LONGEST_TEST: usize = 10;
/// A test goes on while it would pass if the precision were so many standard errors higher.
const HOPE: f64 = 1.5;
/// The rounds of growing, widening and testing.
const ATTEMPTS: usize = 6;
/// The share of the risk that is left which each test takes.
const RISK_SHARE: f64 = 0.6;
/// The draws of a test's first look.
const FIRST_LOOK: usize = 256;
/// The draws for the precision of each shorter rule on the way to an anchor.
const PATH_DRAWS: usize = 200;
/// With fewer hits, a rule's draws say nothing about how to extend it.
const LEAST_HITS: usize = 4;

/// The state of one row's search.
pub struct Search<'a> {
    pub(super) space: &'a Space<'a>,
    pub(super) asker: Asker,
    pub(super) options: &'a Options,
    /// The precision that a rule must show before it is tested.
    pub(super) aim: f64,
    /// The best rule so far, for when the budget runs out.
    pub(super) latest: Vec<Span>,
    /// The stream of the search. All rows have the same, so that they ask for the same draws.
    rng: Rng,
    /// The stream of the tests, which is the row's own.
    test_rng: Rng,
    /// The draws of a rule while it grows.
    draws: usize,
    /// The risk that no test has taken yet.
    risk: f64,
}

/// A rule with the draws of its test, and the bound that they give.
struct Tested<'a> {
    sample: Sample<'a>,
    lower_bound: f64,
}

impl<'a> Search<'a> {
    /// A search that has not begun; `key` names the row's random stream.
    pub fn new(space: &'a Space<'a>, asker: Asker, options: &'a Options, key: u64) -> Self {
        let allowed = 1.0 - options.precision;
        let draws = ((MISSES / allowed).max(400.0) as usize).min(options.budget / 32).max(8);
        let (aim, risk) = (options.precision + MARGIN * allowed, 1.0 - options.confidence);
        let (rng, test_rng) = (stream(options.seed, &[]), stream(options.seed, &[key]));
        Self { space, asker, options, aim, latest: Vec::new(), rng, test_rng, draws, risk }
    }

    /// The anchor, or else the last rule that was tried.
    pub async fn run(mut self) -> Anchor {
        let budget = self.options.budget;
        self.asker.limit = budget - budget / 5;
        let outcome = self.attempts().await;
        self.asker.limit = budget;
        let tested = match outcome {
            Ok(Some(tested)) => tested,
            Ok(None) | Err(Spent) => self.test(&self.latest.clone()).await,
        };
        self.report(tested).await
    }

    async fn attempts(&mut self) -> Result<Option<Tested<'a>>, Spent> {
        let (mut sample, mut may_pin) = (self.fresh(&[], self.draws).await?, true);
        let allowed = 1.0 - self.options.precision;
        for _ in 0..ATTEMPTS {
            if sample.hit_count() >= LEAST_HITS {
                sample = self.grow(sample).await?;
            }
            if sample.precision() < self.aim && std::mem::take(&mut may_pin) {
                sample = self.pin(sample).await?;
            }
            if sample.precision() < self.options.precision {
                // No test would pass, but conditions that do nothing can still go.
                self.widen(sample).await?;
                break;
            }
            sample = self.fresh(&sample.spans, 2 * self.draws).await?;
            if sample.precision() < self.aim - SHORTFALL * allowed {
                continue;
            }
            let widened = self.widen(sample).await?;
            let tested = self.test(&widened.spans).await;
            if tested.lower_bound >= self.options.precision {
                return Ok(Some(tested));
            }
            self.aim += (1.0 - self.aim) * RAISE;
            sample = tested.sample;
            sample.truncate(2 * self.draws);
        }
        Ok(None)
    }

    /// For an answer that is too rare to lead the beam: holds the features that matter most at the
    /// row's own values, as few as reach the aim. It returns `other` if that is more precise.
    async fn pin(&mut self, other: Sample<'a>) -> Result<Sample<'a>, Spent> {
        let ranked = self.suspects().await?;
        let most = ranked.len().min(self.options.max_conditions);
        let counts =
            std::iter::successors(Some(1), |&count| (count < most).then(|| count + count / 2 + 1));
        let mut best = other;
        for count in counts {
            let pinned = self.fresh(&ranked[..count.min(most)], self.draws / 2).await?;
            if pinned.precision() > best.precision() {
                self.latest.clone_from(&pinned.spans);
                best = pinned;
            }
            if best.precision() >= self.aim {
                break;
            }
        }
        Ok(best)
    }

    /// Each feature's narrowest span, by how much the row's own value helps in mixtures of the row
    /// and the background.
    async fn suspects(&mut self) -> Result<Vec<Span>, Spent> {
        let (ladders, sample) = (&self.space.ladders, self.fresh(&[], self.draws).await?);
        let mut surprises = Vec::with_capacity(self.draws * ladders.len());
        for draw in 0..self.draws {
            // Mostly the row, since the answer is rare without it.
            let chance = self.rng.random::<f64>().sqrt();
            sample.add_edited(draw, &mut self.asker, |cells| {
                for (cell, ladder) in cells.iter_mut().zip(ladders) {
                    let is_own = self.rng.random_bool(chance);
                    *cell = if is_own { ladder.value(OWN) } else { *cell };
                    surprises.push(f64::from(is_own) - chance);
                }
            });
        }
        let (hits, mut helps) = (self.asker.ask().await?, vec![0.0; ladders.len()]);
        let mean = hits.iter().filter(|&&hit| hit).count() as f64 / hits.len() as f64;
        for (surprises, hit) in surprises.chunks(ladders.len()).zip(hits) {
            helps
                .iter_mut()
                .zip(surprises)
                .for_each(|(help, s)| *help += s * (f64::from(hit) - mean));
        }
        let useful = ladders.iter().filter(|l| l.size(l.tightest()) < l.size(l.whole()));
        let mut spans: Vec<Span> = useful.map(|ladder| ladder.tightest()).collect();
        spans.sort_by(|a, b| helps[b.feature].total_cmp(&helps[a.feature]));
        Ok(spans)
    }

    /// Draws until the bound reaches the precision asked, or is not likely to.
    async fn test(&mut self, spans: &[Span]) -> Tested<'a> {
        let (precision, risk) = (self.options.precision, self.risk * RISK_SHARE);
        self.risk -= risk;
        let mut sample = [Sample::new(self.space, spans, self.test_rng.next_u64())];
        let (most, mut bound) = (LONGEST_TEST * self.draws.max(FIRST_LOOK), 0.0);
        loop {
            let known = sample[0].hits.len();
            let draws =
                known + (known / 2).max(FIRST_LOOK).min(most - known).min(self.asker.left());
            if draws == known || Sample::fill(&mut sample, draws, &mut self.asker).await.is_err() {
                break;
            }
            let share = sample[0].precision();
            bound = lower_bound(sample[0].hit_count(), draws, risk);
            let hoped = share + HOPE * (precision * (1.0 - precision) / draws as f64).sqrt();
            let in_the_end = (hoped.min(1.0) * most as f64) as usize;
            if bound >= precision || lower_bound(in_the_end, most, risk) < precision {
                break;
            }
        }
        let [sample] = sample;
        Tested { sample, lower_bound: bound }
    }

    async fn report(&mut self, Tested { sample, lower_bound }: Tested<'a>) -> Anchor {
        let (spans, key) = (&sample.spans, stream(self.options.seed, &[0, 0]).next_u64());
        let mut shorter: Vec<_> =
            (0..spans.len()).map(|count| Sample::new(self.space, &spans[..count], key)).collect();
        let draws = PATH_DRAWS.min(self.asker.left() / spans.len().max(1));
        let known = Sample::fill(&mut shorter, draws, &mut self.asker).await.is_ok() && draws > 0;
        let precisions = shorter.iter().map(|each| if known { each.precision() } else { f64::NAN });
        Anchor {
            rule: self.space.rule(spans),
            path: precisions.chain([sample.precision()]).zip(self.space.coverages(spans)).collect(),
            lower_bound,
            draws: sample.hits.len(),
        }
    }

    async fn fresh(&mut self, spans: &[Span], draws: usize) -> Result<Sample<'a>, Spent> {
        let mut sample = [Sample::new(self.space, spans, self.rng.next_u64())];
        Sample::fill(&mut sample, draws, &mut self.asker).await?;
        let [sample] = sample;
        Ok(sample)
    }
}
