//! Looks at the group and the topic as a consumer, without joining the group.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::error::{Complaints, explain, in_glances};
use super::settings::unusable;
use crate::broker::Partition;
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
        // Otherwise an open transaction would hide where a partition ends.
        config.set("isolation.level", "read_uncommitted");
        let consumer =
            config.create_with_context(Complaints::default()).map_err(|it| unusable(&it))?;
        Ok(Self { consumer, topic: topic.to_owned(), timeout })
    }

    pub fn committed(&self, partitions: &[i32]) -> Result<TopicPartitionList, StoreError> {
        let (topic, wanted) = (&self.topic, self.list(partitions, Offset::Invalid)?);
        in_glances(self.timeout, |wait| {
            let committed =
                self.consumer.committed_offsets(wanted.clone(), wait).and_then(without_errors);
            // These queue up until they are polled. One may say why there was no answer.
            let errors = std::iter::from_fn(|| self.consumer.poll(Duration::ZERO)?.err());
            let errors = errors.map(|error| explain(&error, topic));
            let refusal = errors.filter(|it| it.kind() == StoreErrorKind::Misconfigured).last();
            committed.map_err(|error| refusal.unwrap_or_else(|| explain(&error, topic)))
        })
    }

    pub fn progress(&self, partitions: &[i32]) -> Result<Vec<Partition>, StoreError> {
        let committed = self.committed(partitions)?;
        let (firsts, ends) =
            (self.find(partitions, Offset::Beginning)?, self.find(partitions, Offset::End)?);
        let number = |list: &TopicPartitionList, id| {
            let offset = list.find_partition(&self.topic, id).and_then(|it| it.offset().to_raw());
            offset.and_then(|it| u64::try_from(it).ok()).unwrap_or(0)
        };
        let partition = |&id: &i32| Partition {
            name: id.to_string(),
            acknowledged: number(&committed, id).max(number(&firsts, id)),
            end: number(&ends, id),
        };
        Ok(partitions.iter().map(partition).collect())
    }

    fn find(&self, partitions: &[i32], place: Offset) -> Result<TopicPartitionList, StoreError> {
        let found = self.consumer.offsets_for_times(self.list(partitions, place)?, self.timeout);
        found.and_then(without_errors).map_err(|error| explain(&error, &self.topic))
    }

    fn list(&self, partitions: &[i32], offset: Offset) -> Result<TopicPartitionList, StoreError> {
        let mut list = TopicPartitionList::new();
        let mut add = |&id: &i32| list.add_partition_offset(&self.topic, id, offset);
        partitions.iter().try_for_each(&mut add).map_err(|error| explain(&error, &self.topic))?;
        Ok(list)
    }

    /// Fetches at the partitions' ends, which takes the right to read them.
    pub fn try_reading(&self, partitions: &[i32]) -> Result<(), StoreError> {
        let failure = |error| explain(&error, &self.topic);
        self.consumer.assign(&self.list(partitions, Offset::End)?).map_err(failure)?;
        let read = match self.consumer.poll(self.timeout) {
            None | Some(Ok(_) | Err(KafkaError::PartitionEOF(_))) => Ok(()),
            Some(Err(error)) => Err(failure(error)),
        };
        self.consumer.unassign().map_err(failure)?;
        read
    }
}

fn without_errors(list: TopicPartitionList) -> Result<TopicPartitionList, KafkaError> {
    list.elements().iter().try_for_each(|partition| partition.error())?;
    Ok(list)
}
