//! Sending, and what else needs no group.

use std::time::Duration;

use bytes::Bytes;
use rdkafka::ClientConfig;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer as _};

use super::error::{Complaints, in_glances};
use super::settings::unusable;
use crate::store::{StoreError, StoreErrorKind};

pub(super) struct Layout {
    pub partitions: Vec<i32>,
    pub is_replicated: bool,
}

/// Dropping it blocks for a moment.
pub(super) struct Producer {
    client: FutureProducer<Complaints>,
    complaints: Complaints,
    timeout: Duration,
}

impl Producer {
    pub fn new(config: &ClientConfig, timeout: Duration) -> Result<Self, StoreError> {
        let complaints = Complaints::default();
        let client = config.create_with_context(complaints.clone()).map_err(|it| unusable(&it))?;
        Ok(Self { client, complaints, timeout })
    }

    /// An idempotent producer that has lost track of its sequence numbers never sends again.
    pub fn is_spent(&self) -> bool {
        self.client.client().fatal_error().is_some()
    }

    pub async fn send(&self, topic: &str, messages: &[Bytes]) -> Vec<Result<(), StoreError>> {
        let enqueue = |body: &Bytes| {
            let record = FutureRecord::<(), [u8]>::to(topic).payload(body);
            self.client
                .send_result(record)
                .map_err(|(error, _)| self.complaints.explain(&error, topic))
        };
        let mut reports = Vec::from_iter(messages.iter().map(enqueue));
        let mut outcomes = Vec::with_capacity(reports.len());
        // The last first, so that this task is woken once and not for each report.
        while let Some(report) = reports.pop() {
            outcomes.push(match report {
                Ok(report) => match report.await {
                    Ok(Ok(_)) => Ok(()),
                    Ok(Err((error, _))) => Err(self.undelivered(&error, topic)),
                    Err(_) => Err(self.undelivered(&KafkaError::Canceled, topic)),
                },
                Err(error) => Err(error),
            });
        }
        outcomes.reverse();
        if outcomes.iter().any(Result::is_ok) {
            self.complaints.forget();
        }
        outcomes
    }

    fn undelivered(&self, error: &KafkaError, topic: &str) -> StoreError {
        let was_refused = super::error::explain(error, topic).kind() != StoreErrorKind::Unavailable;
        self.complaints.explain(error, topic).in_doubt(!was_refused)
    }

    /// Blocks. Fails unless some partition has a leader.
    pub fn layout(&self, topic: &str) -> Result<Layout, StoreError> {
        let fetch = |wait| {
            let metadata = self.client.client().fetch_metadata(Some(topic), wait);
            metadata.map_err(|error| self.complaints.explain(&error, topic))
        };
        let metadata = in_glances(self.timeout, fetch);
        self.complaints.forget();
        let metadata = metadata?;
        let failure = |code| super::error::explain(&KafkaError::MetadataFetch(code), topic);
        let found = metadata.topics().first().ok_or_else(|| failure(Code::UnknownTopic))?;
        if let Some(error) = found.error() {
            return Err(failure(error.into()));
        }
        if found.partitions().iter().all(|partition| partition.leader() < 0) {
            return Err(failure(Code::LeaderNotAvailable));
        }
        Ok(Layout {
            partitions: found.partitions().iter().map(|partition| partition.id()).collect(),
            is_replicated: found.partitions().iter().all(|it| it.replicas().len() > 1),
        })
    }
}
