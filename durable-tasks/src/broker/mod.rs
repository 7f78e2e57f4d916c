//! The contract between the runtime and a message queue that buffers tasks.
//!
//! You need this module only to write a broker of your own, or to wrap a built-in one, for
//! [`Builder::custom_broker`](crate::Builder::custom_broker). A broker holds a backlog and no
//! state: it moves opaque messages, and each is in a store before its task runs.

#[cfg(any(feature = "kafka", feature = "rocketmq"))]
mod address;
#[cfg(feature = "kafka")]
mod kafka;
pub(crate) mod message;
#[cfg(feature = "rocketmq")]
mod rocketmq;
mod url;

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

pub use self::url::from_url;
use crate::store::StoreError;

/// Who is opening a broker.
#[derive(Debug, Clone)]
pub struct Role {
    /// Unless the URL names a group, the nodes of each namespace have one of their own.
    pub namespace: String,
    /// Whether it will call [`Broker::receive`], and so needs the right to.
    pub receives: bool,
}

/// Where messages are sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Topic {
    /// The one that [`Broker::receive`] reads.
    Tasks,
    /// The one for copies of failed tasks, if [`Broker::has_dead_letter_topic`].
    DeadLetters,
}

/// How much one [`Broker::receive`] may take.
#[derive(Debug, Clone, Copy)]
pub struct Portion {
    /// The most messages.
    pub messages: usize,
    /// It ends with the message that brings it to this size.
    pub bytes: usize,
    /// How long to wait for a first message.
    pub wait: Duration,
}

/// A message that was received.
#[derive(Clone, PartialEq, Eq)]
pub struct Delivery {
    /// Where it is, in words for an operator. It is the same on every redelivery, and no other
    /// message with these bytes has it, because a task without an id gets one made from both.
    pub origin: String,
    /// Its bytes.
    pub body: Bytes,
}

/// How far the group has got through one ordered part of the topic.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Partition {
    /// Tells it from the others.
    pub name: String,
    /// The offset of the first message that is still kept and hasn't been acknowledged.
    pub acknowledged: u64,
    /// The offset that the next message will have.
    pub end: u64,
}

/// One topic of a message queue, which the nodes of a group read between them.
///
/// The runtime calls it from a thread of its own, so a method must not block. When a call takes
/// too long, the runtime drops its future.
#[async_trait]
pub trait Broker: Send + Sync + 'static {
    /// Names the broker in logs and errors, without credentials.
    fn label(&self) -> String;

    /// Whether [`Topic::DeadLetters`] leads anywhere.
    fn has_dead_letter_topic(&self) -> bool {
        false
    }

    /// Whether only the nodes of one namespace can be in the group. If so, another namespace's
    /// messages are left to its own group. If not, they are kept as failed.
    fn has_a_group_per_namespace(&self) -> bool {
        false
    }

    /// Connects, and checks the credentials and that the topics exist. It is called before anything
    /// else, and again until it succeeds. It gives up when the broker is silent for `timeout`.
    async fn open(&mut self, role: Role, timeout: Duration) -> Result<(), StoreError>;

    /// Asks the broker whether it could take messages, without sending one.
    async fn check(&self) -> Result<(), StoreError>;

    /// Returns an outcome for each message, which is `Ok` only once the broker has acknowledged it.
    /// Nothing is kept for sending much past the timeout, even if the future is dropped.
    async fn send(&self, topic: Topic, messages: Vec<Bytes>) -> Vec<Result<(), StoreError>>;

    /// Gives this node's next messages, starting from the oldest if the group is new. The first
    /// call joins the group, and the node stays in it however long it makes no further call.
    ///
    /// Until they are acknowledged, it gives the same messages again. So it is cancel safe.
    async fn receive(&self, portion: Portion) -> Result<Vec<Delivery>, StoreError>;

    /// Tells the group that what [`Self::receive`] last gave is done with. After an error, or if
    /// their partition has gone to another node meanwhile, those messages may come again.
    async fn acknowledge(&self) -> Result<(), StoreError>;

    /// Hands this node's partitions to the rest of the group. Nothing is received after it.
    async fn leave(&self) {}

    /// Reads the whole group's progress, in any order. It fails if any partition can't be read.
    async fn partitions(&self) -> Result<Vec<Partition>, StoreError>;

    /// Leaves the group, and lets go of connections and threads. It is called even if no `open` has
    /// succeeded, and nothing is called after it.
    async fn close(&self) {}
}
