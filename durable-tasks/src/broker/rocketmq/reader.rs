//! The task that is this node's member of the group.
//!
//! Each member works out its share of the queues from the broker's list of members. A queue changes
//! hands under the broker's lock on it, so a node that joins or leaves repeats nothing.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use rocketmq_model::common::message::message_ext::MessageExt;
use rocketmq_model::result::{PullOutcome, PullStatus};
use tokio::sync::{mpsc, oneshot};
use tokio::task::{AbortHandle, Id, JoinSet};
use tokio::time::{Instant, sleep_until};

use super::cluster::{Cluster, Queue};
use crate::broker::{Delivery, Portion};
use crate::store::StoreError;

const REBALANCE_PERIOD: Duration = Duration::from_secs(1);
/// A dead member's lock lasts a minute. One that is alive lets go within a period or two.
const LOCK_PATIENCE: Duration = Duration::from_secs(5);
const LOCK_RENEWAL: Duration = Duration::from_secs(20);
const PULL_WAIT: Duration = Duration::from_secs(10);
/// By default, a broker gives 32 at most.
const PULL_MESSAGES: i32 = 256;
/// A queue is pulled again until this much of it waits.
const AHEAD_MESSAGES: usize = 256;
const AHEAD_BYTES: usize = 256 << 10;

type Reply<T> = oneshot::Sender<Result<T, StoreError>>;
type Pulled = Result<PullOutcome<MessageExt>, StoreError>;

pub(super) enum Command {
    Receive(Portion, Reply<Vec<Delivery>>),
    Acknowledge(Reply<()>),
    /// The reply is dropped once the group has been left.
    Leave(Reply<()>),
}

/// A queue that this node has. Its offsets are each that of a next message.
struct Held {
    /// Pulled and not yet acknowledged, each with the offset after it.
    messages: VecDeque<(i64, Delivery)>,
    /// How many of them have been given out.
    given: usize,
    pulled_to: i64,
    pull: Option<AbortHandle>,
    acknowledged: i64,
    is_committed: bool,
    locked_at: Option<Instant>,
    /// It isn't pulled again before the next rebalance.
    has_failed: bool,
    /// It is another member's now, and goes once nothing of it is given out.
    is_leaving: bool,
}

impl Drop for Held {
    fn drop(&mut self) {
        self.pull.iter().for_each(AbortHandle::abort);
    }
}

struct Reader {
    cluster: Arc<Cluster>,
    held: BTreeMap<Queue, Held>,
    /// Queues that are this node's share and that another has locked, and since when.
    awaited: BTreeMap<Queue, Instant>,
    masters: Vec<String>,
    pulls: JoinSet<Pulled>,
    /// What has gone wrong since the last rebalance began.
    trouble: Option<StoreError>,
}

pub(super) async fn run(cluster: Arc<Cluster>, mut commands: mpsc::UnboundedReceiver<Command>) {
    let (held, awaited, masters, pulls) = Default::default();
    let mut reader = Reader { cluster, held, awaited, masters, pulls, trouble: None };
    let mut next_rebalance = Instant::now();
    let mut asked: Option<(Portion, Instant, Reply<_>)> = None;
    let leaving = loop {
        if let Some((portion, until, reply)) = asked.take().filter(|(.., reply)| !reply.is_closed())
        {
            let deliveries = reader.give(portion);
            match (deliveries.is_empty(), &reader.trouble) {
                (true, _) if Instant::now() < until => asked = Some((portion, until, reply)),
                (true, Some(trouble)) => drop(reply.send(Err(trouble.clone()))),
                _ => drop(reply.send(Ok(deliveries))),
            }
        }
        reader.pull_ahead();
        let until = asked.as_ref().map_or(next_rebalance, |&(_, until, _)| until);
        tokio::select! {
            command = commands.recv() => match command {
                Some(Command::Receive(portion, reply)) => asked = Some((portion, Instant::now() + portion.wait, reply)),
                Some(Command::Acknowledge(reply)) => drop(reply.send(reader.acknowledge().await)),
                Some(Command::Leave(reply)) => break Some(reply),
                None => break None,
            },
            Some(pulled) = reader.pulls.join_next_with_id() => {
                if let Ok((id, pulled)) = pulled {
                    reader.take_in(id, pulled).await;
                }
            }
            () = sleep_until(until), if asked.is_some() => {}
            () = sleep_until(next_rebalance) => {
                reader.trouble = reader.rebalance().await.err();
                next_rebalance = Instant::now() + REBALANCE_PERIOD;
            }
        }
    };
    reader.leave().await;
    drop(leaving);
}

impl Reader {
    /// Takes from the queues in turn, so that none waits behind another's backlog.
    fn give(&mut self, portion: Portion) -> Vec<Delivery> {
        let (mut messages, mut bytes) = (0, 0);
        let mut goes_on = self.held.values().all(|held| held.given == 0);
        while std::mem::take(&mut goes_on) {
            let mut queues = Vec::from_iter(self.held.values_mut().filter(|held| !held.is_leaving));
            let first = rand::random_range(0..queues.len().max(1));
            queues.rotate_left(first);
            for held in queues {
                if messages < portion.messages
                    && bytes < portion.bytes
                    && let Some((_, delivery)) = held.messages.get(held.given)
                {
                    (messages, bytes) = (messages + 1, bytes + delivery.body.len());
                    held.given += 1;
                    goes_on = true;
                }
            }
        }
        let given = self.held.values().flat_map(|held| held.messages.iter().take(held.given));
        given.map(|(_, delivery)| delivery.clone()).collect()
    }

    fn pull_ahead(&mut self) {
        for (queue, held) in self.held.iter_mut().filter(|(_, held)| held.pull.is_none()) {
            let waiting = held.messages.iter().skip(held.given).map(|(_, it)| it.body.len());
            let has_enough =
                waiting.len() >= AHEAD_MESSAGES || waiting.sum::<usize>() >= AHEAD_BYTES;
            if !(has_enough || held.has_failed || held.is_leaving) {
                let (cluster, queue, from) =
                    (Arc::clone(&self.cluster), queue.clone(), held.pulled_to);
                held.pull = Some(self.pulls.spawn(async move {
                    cluster.pull(&queue, from, PULL_MESSAGES, PULL_WAIT).await
                }));
            }
        }
    }

    async fn take_in(&mut self, pull: Id, pulled: Pulled) {
        let is_its = |held: &Held| held.pull.as_ref().is_some_and(|it| it.id() == pull);
        let Some((queue, held)) = self.held.iter_mut().find(|(_, held)| is_its(held)) else {
            return;
        };
        held.pull = None;
        let pulled = match pulled {
            Ok(pulled) => pulled,
            // A broker that is killed forgets the last few seconds' commits.
            Err(error) => {
                return (held.has_failed, held.is_committed, self.trouble) =
                    (true, false, Some(error));
            }
        };
        let (status, from) = (pulled.pull_status(), held.pulled_to);
        let suggested = i64::try_from(pulled.next_begin_offset()).unwrap_or(from);
        let place = |offset| {
            format!(
                "topic {}, broker {}, queue {}, offset {offset}",
                self.cluster.topic, queue.broker, queue.id
            )
        };

        if status == PullStatus::Found {
            // The client stops at a message that it can't unpack, though `suggested` is past them all.
            for message in pulled.into_messages().unwrap_or_default() {
                held.pulled_to = message.queue_offset + 1;
                // The time tells it from one at its offset in an earlier topic of the same name.
                let origin =
                    format!("{}, time {}", place(message.queue_offset), message.born_timestamp);
                held.messages.push_back((
                    held.pulled_to,
                    Delivery { origin, body: message.message.body().unwrap_or_default() },
                ));
            }
            if held.pulled_to == from {
                held.pulled_to += 1;
                let body = "this message's compression is damaged or unknown".into();
                held.messages.push_back((held.pulled_to, Delivery { origin: place(from), body }));
            }
        } else if suggested != from && !held.messages.is_empty() {
            // The offset can move only once those before it are acknowledged.
            held.has_failed = true;
        } else if suggested != from {
            if status == PullStatus::OffsetIllegal && from > 0 {
                let (from, to) = (place(from), suggested);
                tracing::error!(
                    from,
                    to,
                    "the broker no longer has these messages; raise its retention"
                );
            }
            (held.pulled_to, held.acknowledged) = (suggested, suggested);
            held.is_committed = self.cluster.commit(queue, suggested).await.is_ok();
        }
    }

    async fn acknowledge(&mut self) -> Result<(), StoreError> {
        for held in self.held.values_mut() {
            if let Some((next, _)) =
                held.messages.drain(..std::mem::take(&mut held.given)).next_back()
            {
                (held.acknowledged, held.is_committed) = (next, false);
            }
        }
        self.pull_ahead();
        self.commit_and_let_go().await
    }

    async fn commit_and_let_go(&mut self) -> Result<(), StoreError> {
        let cluster = &self.cluster;
        let settle = async |(queue, held): (&Queue, &mut Held)| {
            // The broker takes any offset, even from a member that has lost the queue.
            if !held.is_committed && cluster.committed(queue).await? < held.acknowledged {
                cluster.commit(queue, held.acknowledged).await?;
            }
            held.is_committed = true;
            if held.is_leaving && held.given == 0 {
                cluster.unlock(queue).await?;
            }
            Ok(())
        };
        let settled = join_all(self.held.iter_mut().map(settle)).await;
        self.held.retain(|_, held| !held.is_leaving || held.given > 0);
        settled.into_iter().collect()
    }

    async fn rebalance(&mut self) -> Result<(), StoreError> {
        self.held.values_mut().for_each(|held| held.has_failed = false);
        let share = self.share().await;
        if let Ok(share) = &share {
            self.awaited.retain(|queue, _| share.contains(queue));
            // One that was leaving is taken anew, because another member may have got further with it.
            self.held
                .iter_mut()
                .for_each(|(queue, held)| held.is_leaving |= !share.contains(queue));
        }
        let committed = self.commit_and_let_go().await;

        let cluster = Arc::clone(&self.cluster);
        let needs_lock = |queue: &Queue| {
            let is_stale = |at: Instant| at.elapsed() > LOCK_RENEWAL;
            self.held.get(queue).is_none_or(|held| held.locked_at.is_none_or(is_stale))
        };
        let look = async |queue: Queue| {
            // In this order, so that the last holder's last commit is seen.
            let is_locked = cluster.lock(&queue).await?;
            Ok::<_, StoreError>((is_locked, cluster.committed(&queue).await?, queue))
        };
        let looks = join_all(share?.into_iter().filter(needs_lock).map(look)).await;
        for (is_locked, offset, queue) in looks.iter().flatten() {
            self.hold(queue, *is_locked, *offset);
        }
        committed.and(looks.into_iter().try_for_each(|look| look.map(drop)))
    }

    /// Every member finds the same division, without a word to the others.
    async fn share(&mut self) -> Result<Vec<Queue>, StoreError> {
        let cluster = &self.cluster;
        let route = cluster.route(&cluster.topic).await?;
        self.masters = route.masters;
        let ask = async |master: &String| {
            cluster.heartbeat(master, true).await?;
            cluster.members(master).await
        };
        let lists = join_all(self.masters.iter().map(ask)).await;
        let mut members = Vec::from_iter(lists.iter().flatten().flatten());
        members.sort();
        members.dedup();
        let Ok(own) = members.binary_search(&&cluster.member) else {
            let unlisted =
                || StoreError::unavailable("it doesn't list this node in its group; see its log");
            return Err(lists.into_iter().find_map(Result::err).unwrap_or_else(unlisted));
        };
        Ok(route.queues.into_iter().skip(own).step_by(members.len()).collect())
    }

    fn hold(&mut self, queue: &Queue, is_locked: bool, offset: i64) {
        let locked_at = is_locked.then(Instant::now);
        if let Some(held) = self.held.get_mut(queue) {
            held.locked_at = locked_at;
        } else if is_locked
            || self.awaited.entry(queue.clone()).or_insert_with(Instant::now).elapsed()
                >= LOCK_PATIENCE
        {
            self.awaited.remove(queue);
            let held = Held {
                messages: VecDeque::new(),
                given: 0,
                pulled_to: offset,
                pull: None,
                acknowledged: offset,
                is_committed: true,
                locked_at,
                has_failed: false,
                is_leaving: false,
            };
            self.held.insert(queue.clone(), held);
        }
    }

    async fn leave(&mut self) {
        self.held.values_mut().for_each(|held| (held.is_leaving, held.given) = (true, 0));
        let _ = self.commit_and_let_go().await;
        join_all(self.masters.iter().map(|master| self.cluster.unregister(master))).await;
    }
}
