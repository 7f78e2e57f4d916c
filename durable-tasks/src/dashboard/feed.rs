//! Readings of the store that are taken in the background, so that no page waits for a long count,
//! and many viewers cost no more than one.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::history::History;
use crate::admin::{Admin, Overview, Stats};
use crate::error::Error;
use crate::sync::lock;

const PERIOD: Duration = Duration::from_secs(2);
/// After a reading, the store is left alone for so many times as long as that took.
const REST_WHILE_WATCHED: u32 = 9;
const REST_OTHERWISE: u32 = 100;
/// How long a page waits for a new reading, before it shows the last.
const PATIENCE: Duration = Duration::from_millis(100);

pub(super) struct Feeds {
    admin: Admin,
    pub overview: Arc<Feed<Overview>>,
    pub counts: Arc<Feed<Counts>>,
    pub history: Arc<Mutex<History>>,
    running: OnceLock<JoinSet<()>>,
}

pub(super) struct Counts {
    pub stats: Stats,
    /// The store's time before they were taken.
    pub as_of: SystemTime,
}

impl Feeds {
    pub fn new(admin: Admin) -> Self {
        let (overview, counts) = (Arc::new(Feed::new()), Arc::new(Feed::new()));
        let (history, running) = Default::default();
        let feeds = Self { admin, overview, counts, history, running };
        feeds.start();
        feeds
    }

    /// A router may be built outside Tokio. Then its first request does this.
    pub fn start(&self) {
        if Handle::try_current().is_ok() {
            self.running.get_or_init(|| self.spawn());
        }
    }

    /// The store's time, as near as is known.
    pub fn now(&self) -> SystemTime {
        let Reading { value, read_at, .. } = self.overview.last();
        value.map_or_else(SystemTime::now, |overview| overview.now + read_at.elapsed())
    }

    fn spawn(&self) -> JoinSet<()> {
        let mut running = JoinSet::new();
        let (admin, feed) = (self.admin.clone(), Arc::clone(&self.counts));
        running.spawn(async move {
            let count = async || {
                let as_of = admin.overview().await?.now;
                Ok(Counts { stats: admin.stats().await?, as_of })
            };
            loop {
                let took = feed.take(count()).await;
                feed.rest(took).await;
            }
        });
        let (admin, feed) = (self.admin.clone(), Arc::clone(&self.overview));
        let (counts, history) = (Arc::clone(&self.counts), Arc::clone(&self.history));
        running.spawn(async move {
            loop {
                let took = feed.take(admin.overview()).await;
                if let Reading { value: Some(overview), error: None, .. } = feed.last() {
                    let backlog =
                        counts.last().value.map(|it| it.stats.pending + it.stats.in_brokers);
                    lock(&history).note(Instant::now(), &overview.nodes, backlog);
                }
                feed.rest(took).await;
            }
        });
        running
    }
}

pub(super) struct Feed<T> {
    latest: watch::Sender<Reading<Arc<T>>>,
    wanted: Notify,
}

#[derive(Clone)]
pub(super) struct Reading<T> {
    /// From the last try that succeeded, which ended at `read_at`.
    pub value: Option<T>,
    pub read_at: Instant,
    /// Why the last try failed.
    pub error: Option<Error>,
    asked_at: Option<Instant>,
    took: Duration,
}

impl<T> Feed<T> {
    fn new() -> Self {
        let (read_at, took) = (Instant::now(), Duration::ZERO);
        let none = Reading { value: None, read_at, error: None, asked_at: None, took };
        Self { latest: watch::Sender::new(none), wanted: Notify::new() }
    }

    pub fn last(&self) -> Reading<Arc<T>> {
        self.latest.borrow().clone()
    }

    /// A reading that was begun after this call, if one can be had at once, and otherwise the last.
    pub async fn fresh(&self) -> Reading<Arc<T>> {
        let (now, mut readings) = (Instant::now(), self.latest.subscribe());
        self.wanted.notify_one();
        let Reading { took, read_at, .. } = self.last();
        if (took * REST_WHILE_WATCHED).saturating_sub(read_at.elapsed()) + took < PATIENCE {
            let _ = timeout(PATIENCE, readings.wait_for(|it| it.asked_at >= Some(now))).await;
        }
        self.last()
    }

    async fn take(&self, reading: impl Future<Output = Result<T, Error>>) -> Duration {
        let asked_at = Instant::now();
        let (result, took) = (reading.await, asked_at.elapsed());
        self.latest.send_modify(|it| {
            (it.asked_at, it.took, it.error) = (Some(asked_at), took, None);
            match result {
                Ok(value) => (it.value, it.read_at) = (Some(Arc::new(value)), Instant::now()),
                Err(error) => it.error = Some(error),
            }
        });
        took
    }

    async fn rest(&self, took: Duration) {
        // The time of a failure is mostly a timeout, which says little of the store's effort.
        let (at_least, at_most) = match self.last().error {
            Some(_) => (took.max(PERIOD), took * REST_WHILE_WATCHED),
            None => (took * REST_WHILE_WATCHED, took * REST_OTHERWISE),
        };
        sleep(at_least).await;
        let _ = timeout(at_most.max(PERIOD) - at_least, self.wanted.notified()).await;
    }
}
