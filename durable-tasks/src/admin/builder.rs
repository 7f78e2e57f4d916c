use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;

use super::Admin;
use crate::chain::{Backend, Chain};
use crate::error::Error;
use crate::record::{DEFAULT_NAMESPACE, NodeId, check_namespace};
use crate::scheme::is_a_broker;
use crate::store::{self, Identity, Store, StoreError};

/// Sets an [`Admin`] up.
#[must_use = "a builder does nothing until you call open()"]
pub struct AdminBuilder {
    store: Result<Box<dyn Store>, StoreError>,
    namespace: String,
    timeout: Duration,
    migrate: bool,
}

impl AdminBuilder {
    pub(super) fn new() -> Self {
        let none = "no store was given; add .store(\"sqlite://tasks.db\")";
        Self {
            store: Err(StoreError::misconfigured(none)),
            namespace: DEFAULT_NAMESPACE.to_owned(),
            timeout: Duration::from_secs(10),
            migrate: false,
        }
    }

    /// The URL of the store, as the nodes have it.
    pub fn store(self, url: impl AsRef<str>) -> Self {
        let store = match is_a_broker(url.as_ref()) {
            true => Err(StoreError::misconfigured(
                "a broker keeps no records; name the store that it is drained into",
            )),
            false => store::from_url(url.as_ref()),
        };
        Self { store, ..self }
    }

    /// A [`Store`] of your own, in place of a URL.
    pub fn custom_store(self, store: impl Store) -> Self {
        Self { store: Ok(Box::new(store)), ..self }
    }

    /// `"default"` by default.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), ..self }
    }

    /// How long a silent store is waited for. 10 s by default, since a count may read many rows.
    pub fn store_timeout(self, timeout: Duration) -> Self {
        Self {
            timeout: timeout.clamp(Duration::from_millis(1), Duration::from_secs(86_400)),
            ..self
        }
    }

    /// Whether to create the store, or bring it to the latest format. False by default, so that a
    /// mistyped URL is an error.
    pub fn migrate(self, migrate: bool) -> Self {
        Self { migrate, ..self }
    }

    /// Connects. It needs a Tokio runtime that has its timer and its I/O enabled.
    ///
    /// # Errors
    ///
    /// If a setting is wrong, or the store is out of reach or has never been set up.
    pub async fn open(self) -> Result<Admin, Error> {
        let Self { store, namespace, timeout, migrate } = self;
        check_namespace(&namespace).map_err(Error::Setup)?;
        let identity = Identity {
            namespace: namespace.clone(),
            node: NodeId::random(),
            may_migrate: migrate,
            is_a_visitor: !migrate,
        };
        let chain = Chain::open(vec![Backend::Store(store?, identity)], timeout).await?;
        let mut committer = JoinSet::new();
        for tier in chain.tiers.iter().map(Arc::clone) {
            committer.spawn(async move { tier.commit_forever().await });
        }
        Ok(Admin::new(chain, &namespace, committer))
    }
}

impl fmt::Debug for AdminBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AdminBuilder").field("namespace", &self.namespace).finish_non_exhaustive()
    }
}
