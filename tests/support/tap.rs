//! A real store with a hook that can hold up or fail each commit, and a real broker with a hook.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use durable_tasks::broker::{self, Broker, Delivery, Partition, Portion, Role, Topic};
use durable_tasks::store::{
    self, Bytes, Count, Identity, Outcome, Page, Query, Report, Store, StoreError, StoreErrorKind,
    Survey, Timestamp, Write, async_trait,
};

/// The hook of a store that has room for anything but a new task.
pub async fn refuse_inserts(writes: Arc<[Write]>) -> Result<(), StoreError> {
    match writes.iter().any(|write| matches!(write, Write::Insert(_))) {
        true => Err(StoreError::new(StoreErrorKind::Full, "it has no room")),
        false => Ok(()),
    }
}

pub struct Tap<F> {
    inner: Box<dyn Store>,
    before_commit: F,
    pub counting_takes: Duration,
    pub takes_two_commits: bool,
}

impl<F, Hook> Tap<F>
where
    F: Fn(Arc<[Write]>) -> Hook,
    Hook: Future<Output = Result<(), StoreError>>,
{
    pub fn new(url: &str, before_commit: F) -> Self {
        let inner = store::from_url(url).unwrap();
        let takes_two_commits = inner.takes_two_commits();
        Self { inner, before_commit, counting_takes: Duration::ZERO, takes_two_commits }
    }
}

#[async_trait]
impl<F, Hook> Store for Tap<F>
where
    F: Fn(Arc<[Write]>) -> Hook + Send + Sync + 'static,
    Hook: Future<Output = Result<(), StoreError>> + Send,
{
    fn label(&self) -> String {
        self.inner.label()
    }

    fn is_local(&self) -> bool {
        self.inner.is_local()
    }

    fn takes_two_commits(&self) -> bool {
        self.takes_two_commits
    }

    fn is_full(&self) -> bool {
        self.inner.is_full()
    }

    async fn open(&mut self, identity: Identity, timeout: Duration) -> Result<(), StoreError> {
        self.inner.open(identity, timeout).await
    }

    async fn commit(&self, writes: Arc<[Write]>) -> Result<Vec<Outcome>, StoreError> {
        (self.before_commit)(Arc::clone(&writes)).await?;
        self.inner.commit(writes).await
    }

    async fn survey(&self) -> Result<Survey, StoreError> {
        self.inner.survey().await
    }

    async fn find(&self, query: Query) -> Result<Page, StoreError> {
        self.inner.find(query).await
    }

    async fn counts(&self) -> Result<Vec<Count>, StoreError> {
        if !self.counting_takes.is_zero() {
            tokio::time::sleep(self.counting_takes).await;
        }
        self.inner.counts().await
    }

    async fn reports(&self) -> Result<Vec<Report>, StoreError> {
        self.inner.reports().await
    }

    async fn finish_time(&self, nth: u64) -> Result<Option<Timestamp>, StoreError> {
        self.inner.finish_time(nth).await
    }

    async fn close(&self) {
        self.inner.close().await;
    }
}

pub struct BrokerTap<F> {
    inner: Box<dyn Broker>,
    before_acknowledging: F,
    /// While it is set, checks pass and sends get no answer.
    pub swallows_sends: Arc<AtomicBool>,
    /// When each was swallowed.
    pub swallowed: Arc<Mutex<Vec<Instant>>>,
}

impl<F: Fn()> BrokerTap<F> {
    pub fn new(url: &str, before_acknowledging: F) -> Self {
        let (swallows_sends, swallowed) = Default::default();
        Self {
            inner: broker::from_url(url).unwrap(),
            before_acknowledging,
            swallows_sends,
            swallowed,
        }
    }
}

#[async_trait]
impl<F: Fn() + Send + Sync + 'static> Broker for BrokerTap<F> {
    fn label(&self) -> String {
        self.inner.label()
    }

    fn has_dead_letter_topic(&self) -> bool {
        self.inner.has_dead_letter_topic()
    }

    fn has_a_group_per_namespace(&self) -> bool {
        self.inner.has_a_group_per_namespace()
    }

    async fn open(&mut self, role: Role, timeout: Duration) -> Result<(), StoreError> {
        self.inner.open(role, timeout).await
    }

    async fn check(&self) -> Result<(), StoreError> {
        self.inner.check().await
    }

    async fn send(&self, topic: Topic, messages: Vec<Bytes>) -> Vec<Result<(), StoreError>> {
        if self.swallows_sends.load(Ordering::SeqCst) {
            self.swallowed.lock().unwrap().push(Instant::now());
            return std::future::pending().await;
        }
        self.inner.send(topic, messages).await
    }

    async fn receive(&self, portion: Portion) -> Result<Vec<Delivery>, StoreError> {
        self.inner.receive(portion).await
    }

    async fn acknowledge(&self) -> Result<(), StoreError> {
        (self.before_acknowledging)();
        self.inner.acknowledge().await
    }

    async fn leave(&self) {
        self.inner.leave().await;
    }

    async fn partitions(&self) -> Result<Vec<Partition>, StoreError> {
        self.inner.partitions().await
    }

    async fn close(&self) {
        self.inner.close().await;
    }
}
