//! Saving a long task's place, and reading it back in a later run.

use std::future::Future;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Context;
use super::hold::Hold;
use super::node::Node;
use crate::flow::Saved;
use crate::record::State;
use crate::store::{Outcome, Set, StoreError, Write};
use crate::sync::lock;
use crate::task::codec::{Codec, Subject};

/// Why a checkpoint wasn't saved, or can't be read.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum CheckpointError {
    /// The value wouldn't come back from JSON as it went in, is over `max_payload`, or isn't of the
    /// type that was asked for.
    #[error("{0}")]
    Invalid(String),

    /// This run has ended, was cancelled, or has lost its lease to another node.
    #[error("the checkpoint was refused, because the task is no longer this run's; stop the run")]
    Stale,

    /// The store didn't take it. An earlier checkpoint still stands.
    #[error("the checkpoint wasn't saved: {0}")]
    Store(#[from] StoreError),
}

impl Context {
    /// Saves a value that later runs of this task get from [`restored`](Self::restored): after a
    /// retry, a crash or a deploy. It replaces the one before, and clears the task's count of
    /// crashes. Once the future gives `Ok`, the store has it.
    ///
    /// # Errors
    ///
    /// If the value can't be stored, the store is out of reach, or the run is stale.
    ///
    /// # Cancel safety
    ///
    /// Once the future has been polled, the checkpoint goes ahead even if it is dropped.
    pub fn checkpoint<T: Serialize + DeserializeOwned>(
        &self,
        value: &T,
    ) -> impl Future<Output = Result<(), CheckpointError>> + Send + use<T> {
        let (saving, node) = (self.saving(value), Arc::clone(&self.runtime.node));
        async move { node.services.spawn(saving).await.unwrap_or(Err(CheckpointError::Stale)) }
    }

    /// The same for a plain `fn`. It blocks the thread.
    ///
    /// # Errors
    ///
    /// As for [`checkpoint`](Self::checkpoint).
    pub fn blocking_checkpoint<T: Serialize + DeserializeOwned>(
        &self,
        value: &T,
    ) -> Result<(), CheckpointError> {
        self.runtime
            .node
            .block_on_services(self.saving(value))
            .unwrap_or(Err(CheckpointError::Stale))
    }

    /// The last checkpoint that an earlier run saved, if any did.
    ///
    /// # Errors
    ///
    /// If it isn't a `T`, as when a deploy has changed the type.
    pub fn restored<T: Serialize + DeserializeOwned>(&self) -> Result<Option<T>, CheckpointError> {
        let Some(json) = Saved::read(self.saved.as_deref()).checkpoint else { return Ok(None) };
        let value = codec().decode(json.get().as_bytes());
        value.map(Some).map_err(|error| CheckpointError::Invalid(error.to_string()))
    }

    fn saving<T: Serialize + DeserializeOwned>(
        &self,
        value: &T,
    ) -> impl Future<Output = Result<(), CheckpointError>> + Send + 'static + use<T> {
        let (node, run) = (Arc::clone(&self.runtime.node), self.runtime.run.clone());
        let saved = encode(value, node.settings.max_payload);
        async move {
            let saved = saved?;
            // In a unit test, the run has no record.
            let Some(run) = run else { return Ok(()) };
            node.save(&run.upgrade().ok_or(CheckpointError::Stale)?, saved).await
        }
    }
}

fn codec<T: Serialize + DeserializeOwned>() -> Codec<T> {
    Codec { subject: Subject::Checkpoint, ..Codec::OUTPUT }
}

pub(crate) fn encode<T: Serialize + DeserializeOwned>(
    value: &T,
    limit: usize,
) -> Result<Bytes, CheckpointError> {
    let encoded = codec().round_trip(value, limit);
    let (json, _) = encoded.map_err(|error| CheckpointError::Invalid(error.to_string()))?;
    Ok(Saved { checkpoint: serde_json::from_slice(&json).ok(), failure: None }.write())
}

impl Node {
    async fn save(self: &Arc<Self>, hold: &Arc<Hold>, saved: Bytes) -> Result<(), CheckpointError> {
        // Under `OnOverflow`, it has no record yet.
        self.store_running(hold);
        let (asked_at, patience) = (Instant::now(), self.settings.store_timeout);
        let is_over = || hold.is_cancelled() || lock(&hold.custody).has_ended;
        while !hold.is_stored() && !is_over() {
            if asked_at.elapsed() > patience * 2 {
                return Err(self.chain.last_error().unwrap_or(StoreError::silent(patience)).into());
            }
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        let lease = hold.lease_older_than(Duration::ZERO).filter(|_| !is_over());
        let (tier, target) = lease.ok_or(CheckpointError::Stale)?;

        drop(hold.revise(|state| state.crashes = 0));
        let weight = saved.len();
        let set = Set::new(target, State { output: Some(saved), ..hold.current_state() });
        if let Outcome::Stale = tier.committer.request(Write::Set(set), weight).await?.outcome {
            self.after_stale_write(hold, &tier, target).await;
            return Err(CheckpointError::Stale);
        }
        Ok(())
    }
}
