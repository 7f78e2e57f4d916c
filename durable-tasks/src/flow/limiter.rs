//! `concurrency` and `rate`. Each claim of a limited name swaps that name's cell, so it fails if
//! another node has claimed since the survey that it counts on.

use std::time::Duration;

use super::cells::{Spent, Stored};
use crate::record::Timestamp;
use crate::store::{CellSwap, Survey};
use crate::task::Options;

/// The part of a period's starts that may be made at once.
const BURST_SHARE: u32 = 20;

pub(crate) struct Limiter {
    free_places: usize,
    bucket: Option<Bucket>,
    spent: Stored<Spent>,
}

/// The burst comes out of the refill, so that no stretch of one period holds more than the rate.
#[derive(Clone, Copy)]
struct Bucket {
    burst: f64,
    per_milli: f64,
}

impl Limiter {
    pub fn read(options: &Options, survey: &Survey) -> Option<Self> {
        if !options.is_limited() {
            return None;
        }
        let own = survey.running.iter().filter(|(name, _)| options.names().any(|it| it == name));
        let running: u64 = own.map(|(_, tasks)| tasks).sum();
        let free = options.concurrency.map_or(u64::MAX, |it| u64::from(it).saturating_sub(running));
        let bucket = options.rate.map(|(starts, period)| {
            let burst = (starts / BURST_SHARE).max(1);
            let per_milli = f64::from(starts - burst + 1) / (period.as_secs_f64() * 1000.0);
            Bucket { burst: burst.into(), per_milli }
        });
        let free_places = free.try_into().unwrap_or(usize::MAX);
        Some(Self { free_places, bucket, spent: Stored::of_task(survey, options) })
    }

    /// How many tasks may start.
    pub fn allowance(&self, now: Timestamp) -> usize {
        let by_rate = self.bucket.map(|bucket| (bucket.burst - self.owed(now)) as usize);
        by_rate.unwrap_or(usize::MAX).min(self.free_places)
    }

    /// How long it is until the rate allows a start, if nothing but the rate forbids one.
    pub fn wait(&self, now: Timestamp) -> Option<Duration> {
        let bucket = self.bucket.filter(|_| self.free_places > 0 && self.allowance(now) == 0)?;
        let millis = (self.owed(now) + 1.0 - bucket.burst) / bucket.per_milli;
        Some(Duration::from_millis(millis.ceil() as u64))
    }

    /// The guard for a take of this many.
    pub fn take(&mut self, tasks: usize, now: Timestamp) -> CellSwap {
        self.free_places = self.free_places.saturating_sub(tasks);
        let starts = self.bucket.map_or(0.0, |_| self.owed(now) + tasks as f64);
        self.spent.swap(Spent { starts, at: now.as_millis() })
    }

    /// Counts the latest take's starts as made only now.
    pub fn restamp(&mut self, now: Timestamp) -> Option<CellSwap> {
        self.bucket?;
        Some(self.spent.swap(Spent { at: now.as_millis(), ..self.spent.value }))
    }

    pub fn has_a_burst(&self) -> bool {
        self.bucket.is_some_and(|bucket| bucket.burst > 1.0)
    }

    fn owed(&self, now: Timestamp) -> f64 {
        let Some(Bucket { burst, per_milli }) = self.bucket else { return 0.0 };
        let Spent { starts, at } = self.spent.value;
        // Negative if another node reckoned the store's time to be later.
        let passed = now.as_millis() as f64 - at as f64;
        (starts.min(burst) - passed * per_milli).max(0.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lifecycle::tests::options;

    /// The times of the starts of one who always takes what is allowed, and waits as told.
    fn starts(rate: (u32, Duration), periods: u32) -> Vec<u64> {
        let options = Options { rate: Some(rate), ..options(1) };
        let mut limiter = Limiter::read(&options, &Survey::default()).unwrap();
        let (mut now, mut starts) = (Timestamp::default(), Vec::new());
        while now < Timestamp::default().plus(rate.1 * periods) {
            let tasks = limiter.allowance(now);
            starts.extend(std::iter::repeat_n(now.as_millis(), tasks));
            limiter.take(tasks, now);
            now = now.plus(limiter.wait(now).unwrap());
        }
        starts
    }

    #[test]
    fn no_period_has_more_starts_than_the_rate_and_few_are_wasted() {
        for (count, seconds) in
            [(1, 1), (7, 1), (39, 1), (100, 1), (5000, 1), (3, 3600), (1000, 60)]
        {
            let starts = starts((count, Duration::from_secs(seconds)), 10);
            let count = count as usize;
            assert!(starts.windows(count + 1).all(|it| it[count] - it[0] >= seconds * 1000));
            assert!(starts.len() >= count * 94 / 10, "{} of {count} a period", starts.len());
        }
    }

    #[test]
    fn tasks_that_run_under_an_alias_take_places_too() {
        let options = Options { concurrency: Some(4), aliases: &["old"], ..options(1) };
        let running = vec![("t".into(), 1), ("old".into(), 2), ("other".into(), 9)];
        let limiter = Limiter::read(&options, &Survey { running, ..Survey::default() }).unwrap();
        assert_eq!(limiter.allowance(Timestamp::default()), 1);
    }
}
