//! Looks at the group and the topic as a consumer, without joining the group.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::error::{Complaints, explain, in_glances};
use super::settings::unusable;
use crate::store::{StoreError, StoreErrorKind};

impl ConsumerContext for Complaints {}

/// Its calls block, and so does dropping it.
pub(super) struct Observer {
    consumer: BaseConsumer<Complaints>,
    topic: String,
    timeout: Duration,
}

impl Observer {
    pub fn new(config: &ClientConfig, topic: &str, timeout: Duration) -> Result<Self, StoreError> {
        let mut config = config.clone();
        config.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "10");
        let consumer =
            config.create_with_context(Complaints::default()).map_err(|it| unusable(&it))?;
        Ok(Self { consumer, topic: topic.to_owned(), timeout })
    }

    pub fn committed(&self, partitions: &[i32]) -> Result<TopicPartitionList, StoreError> {
        let (topic, mut wanted) = (self.topic.as_str(), TopicPartitionList::new());
        for &partition in partitions {
            wanted.add_partition(topic, partition);
        }
        in_glances(self.timeout, |wait| {
            let committed = self.consumer.committed_offsets(wanted.clone(), wait).and_then(|all| {
                all.elements().iter().try_for_each(|partition| partition.error())?;
                Ok(all)
            });
            // These queue up until they are polled. One may say why there was no answer.
            let errors = std::iter::from_fn(|| self.consumer.poll(Duration::ZERO)?.err());
            let errors = errors.map(|error| explain(&error, topic));
            let refusal = errors.filter(|it| it.kind() == StoreErrorKind::Misconfigured).last();
            committed.map_err(|error| refusal.unwrap_or_else(|| explain(&error, topic)))
        })
    }

    /// Fetches at the partitions' ends, which takes the right to read them.
    pub fn try_reading(&self, partitions: &[i32]) -> Result<(), StoreError> {
        let failure = |error| explain(&error, &self.topic);
        let mut ends = TopicPartitionList::new();
        for &partition in partitions {
            ends.add_partition_offset(&self.topic, partition, Offset::End).map_err(failure)?;
        }
        self.consumer.assign(&ends).map_err(failure)?;
        let read = match self.consumer.poll(self.timeout) {
            None | Some(Ok(_) | Err(KafkaError::PartitionEOF(_))) => Ok(()),
            Some(Err(error)) => Err(failure(error)),
        };
        self.consumer.unassign().map_err(failure)?;
        read
    }
}
