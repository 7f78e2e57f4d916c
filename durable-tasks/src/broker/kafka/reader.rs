//! The thread that is this node's member of the group.
//!
//! Partitions change hands only while the consumer is polled. It isn't polled between a batch and
//! its acknowledgement, unless that takes long, so a node that joins or leaves repeats nothing.

use std::collections::{HashMap, VecDeque};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{BorrowedMessage, Message};
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};
use tokio::sync::oneshot;

use super::error::{Complaints, explain};
use super::settings::unusable;
use crate::broker::{Delivery, Portion};
use crate::store::StoreError;
use crate::sync::lock;

/// How long the consumer may go unpolled, which is how long the group may have to wait for it.
const LONGEST_NEGLECT: Duration = Duration::from_secs(3);
const PAUSED_POLL_PERIOD: Duration = Duration::from_millis(100);

type Reply<T> = oneshot::Sender<Result<T, StoreError>>;

pub(super) enum Command {
    Receive(Portion, Reply<Vec<Delivery>>),
    Acknowledge(Reply<()>),
    /// The reply is dropped once the group has been left.
    Leave(Reply<()>),
}

/// The thread ends when the sender is dropped.
pub(super) fn spawn(config: &ClientConfig, topic: &str) -> Result<Sender<Command>, StoreError> {
    let ledger = Arc::default();
    let context = Context { complaints: Complaints::default(), ledger: Arc::clone(&ledger) };
    let consumer: BaseConsumer<_> =
        config.create_with_context(context).map_err(|it| unusable(&it))?;
    consumer.subscribe(&[topic]).map_err(|error| explain(&error, topic))?;
    let poll_interval = config.get("max.poll.interval.ms").and_then(|millis| millis.parse().ok());
    let patience = poll_interval.map_or(LONGEST_NEGLECT, |it| Duration::from_millis(it) / 3);
    let reader = Reader {
        consumer,
        topic: topic.to_owned(),
        ledger,
        patience: patience.min(LONGEST_NEGLECT),
        last_poll: Instant::now(),
        is_paused: false,
        is_spent: false,
    };
    let (commands, received) = channel();
    let thread = std::thread::Builder::new().name("durable-tasks-kafka".to_owned());
    thread.spawn(move || reader.run(&received)).map_err(|error| {
        StoreError::unavailable(format!("can't start a thread ({error}); raise the limit on them"))
    })?;
    Ok(commands)
}

struct Fetched {
    partition: i32,
    offset: i64,
    delivery: Delivery,
}

/// What this node knows of the partitions that it has now.
#[derive(Default)]
struct Ledger {
    /// Polled, and not yet given out.
    waiting: VecDeque<Fetched>,
    /// Given out, and not yet acknowledged.
    given: Vec<Fetched>,
    /// By partition, the offset after the last acknowledged message, and whether it is committed.
    progress: HashMap<i32, (i64, bool)>,
}

struct Context {
    complaints: Complaints,
    ledger: Arc<Mutex<Ledger>>,
}

impl ClientContext for Context {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, line: &str) {
        self.complaints.log(level, facility, line);
    }

    // A poll returns these too.
    fn error(&self, _: KafkaError, _: &str) {}
}

impl ConsumerContext for Context {
    /// Another node may get further with a partition before it comes back, so an offset from now
    /// must never be committed later.
    fn pre_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        let is_kept = |partition: i32| match rebalance {
            Rebalance::Assign(_) => true,
            Rebalance::Revoke(lost) => lost.elements().iter().all(|it| it.partition() != partition),
            Rebalance::Error(_) => false,
        };
        let mut ledger = lock(&self.ledger);
        ledger.waiting.retain(|it| is_kept(it.partition));
        ledger.given.retain(|it| is_kept(it.partition));
        ledger.progress.retain(|&partition, _| is_kept(partition));
    }

    /// A pause outlasts an assignment, so a partition that comes back may still be under one.
    fn post_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        if let Rebalance::Assign(gained) = rebalance {
            let _ = consumer.resume(gained);
        }
    }
}

struct Reader {
    consumer: BaseConsumer<Context>,
    topic: String,
    ledger: Arc<Mutex<Ledger>>,
    patience: Duration,
    last_poll: Instant,
    is_paused: bool,
    /// It has had a fatal error, and another must take its place.
    is_spent: bool,
}

impl Reader {
    fn run(mut self, commands: &Receiver<Command>) {
        let mut leaving = None;
        while leaving.is_none() && !self.is_spent {
            let period = if self.is_paused { PAUSED_POLL_PERIOD } else { self.patience };
            match commands.recv_timeout(period.saturating_sub(self.last_poll.elapsed())) {
                Ok(Command::Receive(_, reply)) if reply.is_closed() => {}
                Ok(Command::Receive(portion, reply)) => drop(reply.send(self.receive(portion))),
                Ok(Command::Acknowledge(reply)) => drop(reply.send(self.acknowledge())),
                Ok(Command::Leave(reply)) => leaving = Some(reply),
                Err(RecvTimeoutError::Timeout) => self.stay_in_the_group(),
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        let _ = self.commit();
        drop(self);
        drop(leaving);
    }

    fn receive(&mut self, portion: Portion) -> Result<Vec<Delivery>, StoreError> {
        if lock(&self.ledger).given.is_empty() {
            // Before a poll can take the partitions away.
            let committed = self.commit();
            self.fetch(portion)?;
            if lock(&self.ledger).given.is_empty() {
                committed?;
                self.pass_markers();
            }
        }
        Ok(lock(&self.ledger).given.iter().map(|it| it.delivery.clone()).collect())
    }

    fn fetch(
        &mut self,
        Portion { messages, bytes: most_bytes, wait }: Portion,
    ) -> Result<(), StoreError> {
        if std::mem::take(&mut self.is_paused) {
            let resuming = self.consumer.assignment().and_then(|it| self.consumer.resume(&it));
            resuming.map_err(|error| explain(&error, &self.topic))?;
        }
        let (deadline, mut bytes) = (Instant::now() + wait, 0);
        loop {
            let mut ledger = lock(&self.ledger);
            while ledger.given.len() < messages
                && bytes < most_bytes
                && let Some(next) = ledger.waiting.pop_front()
            {
                bytes += next.delivery.body.len();
                ledger.given.push(next);
            }
            let given = ledger.given.len();
            drop(ledger);
            if given >= messages || bytes >= most_bytes {
                return Ok(());
            }
            let wait = if given == 0 {
                deadline.saturating_duration_since(Instant::now())
            } else {
                Duration::ZERO
            };
            if !self.poll(wait)? && wait.is_zero() {
                return Ok(());
            }
        }
    }

    /// Says whether a message came.
    fn poll(&mut self, wait: Duration) -> Result<bool, StoreError> {
        let polled = self.consumer.poll(wait);
        self.last_poll = Instant::now();
        match polled {
            Some(Ok(message)) => {
                lock(&self.ledger).waiting.push_back(self.take(&message));
                Ok(true)
            }
            Some(Err(error)) => {
                self.is_spent = self.consumer.client().fatal_error().is_some();
                // A broken connection is librdkafka's to mend. It may be to one server of many.
                let is_passing = matches!(
                    error.rdkafka_error_code(),
                    Some(
                        Code::BrokerTransportFailure
                            | Code::AllBrokersDown
                            | Code::Resolve
                            | Code::OperationTimedOut
                    )
                );
                if is_passing && self.consumer.assignment().is_ok_and(|it| it.count() > 0) {
                    return Ok(false);
                }
                Err(explain(&error, &self.topic))
            }
            None => Ok(false),
        }
    }

    /// The time tells a message from one at its offset in an earlier topic of the same name.
    fn take(&self, message: &BorrowedMessage<'_>) -> Fetched {
        let (topic, partition, offset) = (&self.topic, message.partition(), message.offset());
        let time = message.timestamp().to_millis().unwrap_or_default();
        let origin = format!("topic {topic}, partition {partition}, offset {offset}, time {time}");
        let body = Bytes::copy_from_slice(message.payload().unwrap_or_default());
        Fetched { partition, offset, delivery: Delivery { origin, body } }
    }

    fn acknowledge(&mut self) -> Result<(), StoreError> {
        let mut ledger = lock(&self.ledger);
        for Fetched { partition, offset, .. } in std::mem::take(&mut ledger.given) {
            ledger.progress.insert(partition, (offset + 1, false));
        }
        drop(ledger);
        self.commit()
    }

    /// A transaction ends with a marker, which has an offset but is never delivered. Unless it is
    /// committed, the group seems to be behind for good.
    fn pass_markers(&mut self) {
        let Ok(positions) = self.consumer.position() else { return };
        let mut ledger = lock(&self.ledger);
        for position in positions.elements() {
            if let Offset::Offset(next) = position.offset()
                && ledger.progress.get(&position.partition()).is_none_or(|known| known.0 < next)
            {
                ledger.progress.insert(position.partition(), (next, false));
            }
        }
    }

    fn commit(&mut self) -> Result<(), StoreError> {
        let failure = |error| explain(&error, &self.topic);
        let mut offsets = TopicPartitionList::new();
        for (&partition, &(next, is_committed)) in &lock(&self.ledger).progress {
            if !is_committed {
                offsets
                    .add_partition_offset(&self.topic, partition, Offset::Offset(next))
                    .map_err(failure)?;
            }
        }
        if offsets.count() > 0 {
            self.consumer.commit(&offsets, CommitMode::Sync).map_err(failure)?;
            lock(&self.ledger)
                .progress
                .values_mut()
                .for_each(|(_, is_committed)| *is_committed = true);
        }
        Ok(())
    }

    /// A member that doesn't poll is put out. Paused, it is given nothing, but for the first message
    /// of a partition that it has just gained.
    fn stay_in_the_group(&mut self) {
        let _ = self.commit();
        loop {
            if let Ok(assignment) = self.consumer.assignment() {
                self.is_paused |= self.consumer.pause(&assignment).is_ok();
            }
            if !self.poll(Duration::from_millis(1)).unwrap_or(false) {
                return;
            }
        }
    }
}
