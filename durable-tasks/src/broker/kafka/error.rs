//! What librdkafka's errors mean to the chain.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use crate::store::{StoreError, StoreErrorKind};
use crate::sync::lock;

/// Hears why connections fail. A call on one that has failed only times out.
#[derive(Clone, Default)]
pub(super) struct Complaints(Arc<Mutex<Option<StoreError>>>);

impl ClientContext for Complaints {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, line: &str) {
        // The producer and the consumer share their settings, and each remarks on the other's.
        // Outages are logged once, by the chain.
        let is_routine = matches!(facility, "CONFWARN" | "FAIL" | "REQTMOUT");
        if is_routine || matches!(level, RDKafkaLogLevel::Debug) {
            tracing::debug!(facility, line, "librdkafka says");
        } else {
            tracing::warn!(facility, line, "librdkafka says");
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let reason = reason.escape_debug();
        let complaint = match error.rdkafka_error_code() {
            Some(Code::Authentication) => StoreError::misconfigured(format!(
                "the credentials were refused ({reason}); check the user, the password and \
                 sasl.mechanism"
            )),
            Some(Code::SSL) if reason.to_string().contains("verify failed") => {
                StoreError::misconfigured(format!(
                    "its certificate isn't trusted ({reason}); check the host and ssl.ca.location"
                ))
            }
            // It follows each of the others, and says less.
            Some(Code::AllBrokersDown) => return,
            _ => StoreError::unavailable(format!(
                "it can't be reached ({reason}); check that it is up, and whether it needs TLS or \
                 a password"
            )),
        };
        // Of several hosts, one that refuses us says more than one that is down.
        let mut last = lock(&self.0);
        if last.is_none() || complaint.kind() == StoreErrorKind::Misconfigured {
            *last = Some(complaint);
        }
    }
}

impl Complaints {
    pub fn forget(&self) {
        *lock(&self.0) = None;
    }

    pub fn explain(&self, error: &KafkaError, topic: &str) -> StoreError {
        let general = explain(error, topic);
        let complaint =
            lock(&self.0).clone().filter(|_| general.kind() == StoreErrorKind::Unavailable);
        complaint.unwrap_or(general)
    }
}

pub(super) fn explain(error: &KafkaError, topic: &str) -> StoreError {
    match error.rdkafka_error_code() {
        Some(Code::UnknownTopicOrPartition | Code::UnknownTopic) => StoreError::misconfigured(
            format!("the topic {topic} doesn't exist; create it, or correct the URL"),
        ),
        Some(Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed) => {
            StoreError::misconfigured(format!(
                "the user may not use the topic {topic}; grant Describe and Write on it, and Read \
                 to a node that runs tasks"
            ))
        }
        Some(Code::Authentication) => StoreError::misconfigured(
            "the credentials were refused; check the user and the password",
        ),
        Some(Code::GroupAuthorizationFailed) => StoreError::misconfigured(
            "the user may not use the group; grant Read on it, or name another with ?group=",
        ),
        Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge) => StoreError::new(
            StoreErrorKind::TooLarge,
            "the message is too large; raise message.max.bytes in the URL, and \
             max.message.bytes on the topic",
        ),
        Some(Code::InvalidRecord) => StoreError::misconfigured(format!(
            "the topic {topic} refuses the message, as a compacted one does; give it \
             cleanup.policy=delete"
        )),
        _ => StoreError::unavailable(format!("{error}; check that the cluster is up and healthy")),
    }
}

/// Makes a blocking call with ever longer waits, until `timeout`. When the broker refuses us, the
/// call waits on, and only says why once it has timed out.
pub(super) fn in_glances<T>(
    timeout: Duration,
    call: impl Fn(Duration) -> Result<T, StoreError>,
) -> Result<T, StoreError> {
    let (deadline, mut wait) = (Instant::now() + timeout, Duration::from_millis(250));
    loop {
        let left = deadline.saturating_duration_since(Instant::now());
        match call(wait.min(left)) {
            Err(error) if wait < left && error.kind() == StoreErrorKind::Unavailable => wait *= 2,
            answer => return answer,
        }
    }
}
