//! One store or broker of the chain, and the deadline on every call to it.

use std::future::Future;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::Notify;

use super::budget::ByteBudget;
use super::committer::Committer;
use super::health::Health;
use super::outlet::Outlet;
use crate::meters::{self, Series};
use crate::record::{Record, TaskId, Timestamp};
use crate::store::{
    Count, Filter, Identity, LONGEST_COUNT, Outcome, Page, Query, Report, Store, StoreError,
    Survey, Write,
};
use crate::sync::lock;

pub(crate) enum Backend {
    Store(Box<dyn Store>, Identity),
    Broker(Outlet),
}

/// A store or a broker, with the one committer that makes all of this node's writes to it.
///
/// Its async methods must be polled on the services thread, whose timers they use.
pub(crate) struct Tier {
    /// Its place among the chain's tiers of its own kind.
    pub position: usize,
    unopened: Mutex<Option<Backend>>,
    opened: OnceLock<Backend>,
    label: String,
    pub is_broker: bool,
    pub is_local: bool,
    pub(super) takes_two_commits: bool,
    pub has_dead_letter_topic: bool,
    pub joins_transactions_of: Option<&'static str>,
    pub(super) timeout: Duration,
    pub committer: Committer,
    pub health: Health,
    pub budget: ByteBudget,
    pub(super) commit_time: Series,
    /// Tells its replayer that this node has stored a task that is due, or soon will be.
    pub stored_due: Notify,
    /// Tells it that its last survey won't do, even if that showed work enough.
    pub has_news: AtomicBool,
}

impl Tier {
    pub(super) fn new(position: usize, backend: Backend, timeout: Duration) -> Self {
        let (store, broker, label) = match &backend {
            Backend::Store(store, _) => (Some(store), None, store.label()),
            Backend::Broker(Outlet { broker, .. }) => (None, Some(broker), broker.label()),
        };
        let namespace = match &backend {
            Backend::Store(_, identity) => &identity.namespace,
            Backend::Broker(outlet) => &outlet.role.namespace,
        };
        Self {
            position,
            commit_time: meters::COMMIT.series(namespace, &[("store", &label)]),
            is_broker: broker.is_some(),
            is_local: store.is_some_and(Store::is_local),
            takes_two_commits: store.is_some_and(Store::takes_two_commits),
            has_dead_letter_topic: broker.is_some_and(|broker| broker.has_dead_letter_topic()),
            joins_transactions_of: store.and_then(Store::joins_transactions_of),
            health: Health::new(label.clone()),
            label,
            unopened: Some(backend).into(),
            opened: OnceLock::new(),
            timeout,
            committer: Committer::default(),
            budget: ByteBudget::new(timeout),
            stored_due: Notify::new(),
            has_news: AtomicBool::new(false),
        }
    }

    pub fn label(&self) -> &str {
        &self.label
    }

    /// Has the replayer survey the store before it claims again.
    pub fn ask_for_survey(&self) {
        self.has_news.store(true, Ordering::Release);
        self.stored_due.notify_one();
    }

    /// For a call that passes it over.
    pub fn why_down(&self) -> StoreError {
        let silent = || StoreError::silent(self.timeout).of_store(&self.label);
        self.health.last_error().unwrap_or_else(silent).in_doubt(false)
    }

    /// Does nothing once it has succeeded. It has no deadline, because a migration may take long.
    pub async fn open(&self) -> Result<(), StoreError> {
        let Some(mut backend) = lock(&self.unopened).take() else { return Ok(()) };
        let opening = AssertUnwindSafe(match &mut backend {
            Backend::Store(store, identity) => store.open(identity.clone(), self.timeout),
            Backend::Broker(outlet) => outlet.broker.open(outlet.role.clone(), self.timeout),
        });
        let panicked =
            |_| Err(StoreError::misconfigured("the store panicked while opening; fix it"));
        let opened = opening.catch_unwind().await.unwrap_or_else(panicked);
        let opened = opened.map_err(|error| error.in_doubt(false).of_store(&self.label));
        match &opened {
            Ok(()) => drop(self.opened.set(backend)),
            Err(error) => {
                *lock(&self.unopened) = Some(backend);
                self.health.trip(error);
            }
        }
        opened
    }

    fn backend(&self) -> Result<&Backend, StoreError> {
        let closed = || StoreError::unavailable("it has been down since this node started");
        self.opened.get().ok_or_else(closed)
    }

    fn store(&self) -> Result<&dyn Store, StoreError> {
        match self.backend()? {
            Backend::Store(store, _) => Ok(&**store),
            Backend::Broker(_) => Err(StoreError::misconfigured("it is a broker, not a store")),
        }
    }

    pub(super) fn outlet(&self) -> Result<&Outlet, StoreError> {
        match self.backend()? {
            Backend::Store(..) => Err(StoreError::misconfigured("it is a store, not a broker")),
            Backend::Broker(outlet) => Ok(outlet),
        }
    }

    pub(super) async fn commit(&self, writes: &Arc<[Write]>) -> Result<Vec<Outcome>, StoreError> {
        let outcomes = match self.backend()? {
            Backend::Store(store, _) => store.commit(Arc::clone(writes)).await?,
            Backend::Broker(outlet) => outlet.commit(writes).await?,
        };
        if outcomes.len() == writes.len() {
            return Ok(outcomes);
        }
        Err(StoreError::misconfigured("commit must give one outcome per write").in_doubt(true))
    }

    pub async fn survey(&self) -> Result<Survey, StoreError> {
        let survey = self.read(0, |store| store.survey()).await;
        self.health.note_read(survey.as_ref().err());
        survey
    }

    /// `bytes` is how large the answer is known to be.
    pub async fn find(&self, query: Query, bytes: usize) -> Result<Page, StoreError> {
        self.read(bytes, |store| store.find(query.clone())).await
    }

    /// Those of these tasks that still exist, with their payloads and outputs. `bytes` is their size.
    pub async fn whole(&self, ids: Vec<TaskId>, bytes: usize) -> Result<Vec<Record>, StoreError> {
        let limit = ids.len();
        let query = Query { payloads: true, outputs: true, ..Query::new(Filter::Ids(ids), limit) };
        Ok(self.find(query, bytes).await?.records)
    }

    pub async fn counts(&self) -> Result<Vec<Count>, StoreError> {
        self.read(0, |store| store.counts()).await
    }

    /// A count may rightly outlast the deadline, so it goes on for as long as other reads are answered.
    pub async fn counts_patiently(&self) -> Result<Vec<Count>, StoreError> {
        let counting = self.read_within(self.timeout.max(LONGEST_COUNT), |store| store.counts());
        let silence = async {
            loop {
                tokio::time::sleep(self.timeout / 4).await;
                self.read(0, |store| store.survey()).await?;
            }
        };
        tokio::select! {
            biased;
            counts = counting => counts,
            error = silence => error,
        }
    }

    /// As far as the last commit showed.
    pub fn says_it_is_full(&self) -> bool {
        self.store().is_ok_and(Store::is_full)
    }

    pub async fn reports(&self) -> Result<Vec<Report>, StoreError> {
        self.read(0, |store| store.reports()).await
    }

    pub async fn finish_time(&self, nth: u64) -> Result<Option<Timestamp>, StoreError> {
        self.read(0, |store| store.finish_time(nth)).await
    }

    pub async fn is_uncommitted(&self, id: TaskId, transaction: i64) -> Result<bool, StoreError> {
        self.read(0, |store| store.is_uncommitted(id, transaction)).await
    }

    pub async fn changed(&self) {
        let Ok(store) = self.store() else { return std::future::pending().await };
        if AssertUnwindSafe(store.changed()).catch_unwind().await.is_err() {
            std::future::pending().await
        }
    }

    pub(super) async fn close(&self) {
        // A broker's client may have started, though its servers have never answered.
        let unopened = lock(&self.unopened).take_if(|_| self.is_broker);
        let closing = async {
            match unopened.as_ref().map_or_else(|| self.backend(), Ok)? {
                Backend::Store(store, _) => store.close().map(Ok).await,
                Backend::Broker(outlet) => outlet.broker.close().map(Ok).await,
            }
        };
        let _ = self.call_within(self.timeout, closing).await;
    }

    async fn read<'a, T, F>(
        &'a self,
        bytes: usize,
        read: impl Fn(&'a dyn Store) -> F,
    ) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        self.read_within(self.budget.time_for(bytes), read).await
    }

    /// Tries twice, because a connection that died while it was idle fails its next call.
    async fn read_within<'a, T, F>(
        &'a self,
        timeout: Duration,
        read: impl Fn(&'a dyn Store) -> F,
    ) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        self.call_within(timeout, async {
            match read(self.store()?).await {
                Err(_) => read(self.store()?).await,
                answer => answer,
            }
        })
        .await
    }

    /// A panic in a custom store must not take a service down.
    pub(super) async fn call_within<T>(
        &self,
        timeout: Duration,
        call: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        let error = match tokio::time::timeout(timeout, AssertUnwindSafe(call).catch_unwind()).await
        {
            Ok(Ok(Ok(answer))) => return Ok(answer),
            Ok(Ok(Err(error))) => error,
            Ok(Err(_)) => {
                StoreError::unavailable("the store's code panicked; fix it").in_doubt(true)
            }
            Err(_) => StoreError::silent(timeout).in_doubt(true),
        };
        Err(error.of_store(&self.label))
    }
}
