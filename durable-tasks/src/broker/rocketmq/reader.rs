//! This node as a member of the group.
//!
//! Each member works out its share of a broker's queues from that broker's list of members. A queue
//! changes hands under the broker's lock on it, so a node that joins or leaves repeats nothing. Each
//! has a task of its own, so a silent broker holds up no other.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::cluster::{Cluster, Queue};
use super::held::{Commit, Held};
use crate::broker::{Delivery, Portion};
use crate::store::StoreError;

const REBALANCE_PERIOD: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// A dead member's lock lasts a minute. One that is alive lets go within a period or two.
const LOCK_PATIENCE: Duration = Duration::from_secs(5);
const LOCK_RENEWAL: Duration = Duration::from_secs(20);
const PULL_WAIT: Duration = Duration::from_secs(10);
/// By default, a broker gives 32 at most.
const PULL_MESSAGES: i32 = 256;

pub(super) struct Reader {
    cluster: Arc<Cluster>,
    state: watch::Sender<State>,
}

#[derive(Default)]
struct State {
    held: BTreeMap<Queue, Held>,
    /// By broker, as of its last rebalance.
    addresses: BTreeMap<String, Option<String>>,
    /// What last went wrong, and when.
    trouble: Option<(StoreError, Instant)>,
    is_leaving: bool,
    has_left: bool,
}

impl State {
    fn recent_trouble(&self) -> Result<(), StoreError> {
        if self.held.values().any(|held| !held.is_failing) {
            return Ok(());
        }
        let is_recent = |(_, at): &(StoreError, Instant)| at.elapsed() < REBALANCE_PERIOD * 2;
        self.trouble.clone().filter(is_recent).map_or(Ok(()), |(error, _)| Err(error))
    }

    /// Takes from the queues in turn, so that none waits behind another's backlog.
    fn give(&mut self, portion: Portion) -> Vec<Delivery> {
        let (mut messages, mut bytes) = (0, 0);
        let mut goes_on = self.held.values().all(|held| held.given == 0);
        let mut queues = Vec::from_iter(self.held.values_mut().filter(|held| !held.is_leaving));
        let first = rand::random_range(0..queues.len().max(1));
        queues.rotate_left(first);
        while std::mem::take(&mut goes_on) {
            for held in &mut queues {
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
}

impl Reader {
    pub fn new(cluster: Arc<Cluster>) -> Arc<Self> {
        Arc::new(Self { cluster, state: watch::Sender::default() })
    }

    pub async fn receive(&self, portion: Portion) -> Result<Vec<Delivery>, StoreError> {
        let has_some =
            |held: &Held| held.given > 0 || !held.is_leaving && !held.messages.is_empty();
        let _ = timeout(
            portion.wait,
            self.until(|state| state.held.values().any(has_some).then_some(())),
        )
        .await;
        let mut deliveries = Vec::new();
        self.state.send_modify(|state| deliveries = state.give(portion));
        if deliveries.is_empty() {
            self.state.borrow().recent_trouble()?;
        }
        Ok(deliveries)
    }

    /// Waits for the commits, but for those to a broker that is failing. They are made when it is back.
    pub async fn acknowledge(&self) {
        self.state.send_modify(|state| state.held.values_mut().for_each(Held::acknowledge));
        let is_settled = |held: &Held| held.commit == Commit::Done || held.is_failing;
        self.until(|state| state.held.values().all(is_settled).then_some(())).await;
    }

    pub async fn leave(&self) {
        self.state.send_modify(|state| {
            state.is_leaving = true;
            state.held.values_mut().for_each(|held| (held.is_leaving, held.given) = (true, 0));
        });
        self.until(|state| state.has_left.then_some(())).await;
    }

    /// Stays in the group until it is told to leave.
    pub async fn run(self: Arc<Self>) {
        let cluster = &self.cluster;
        let rebalancing = async {
            loop {
                // The brokers that are known are read on, even with no name server.
                let _ = cluster.refresh_route().await;
                join_all(cluster.brokers().iter().map(|broker| self.rebalance(broker))).await;
                sleep(REBALANCE_PERIOD).await;
            }
        };
        tokio::select! {
            () = rebalancing => {}
            () = self.until(|state| state.is_leaving.then_some(())) => {}
        }
        self.until(|state| state.held.is_empty().then_some(())).await;
        join_all(cluster.brokers().iter().map(|broker| cluster.unregister(broker))).await;
        self.state.send_modify(|state| state.has_left = true);
    }

    /// Every member finds the same division, without a word to the others.
    async fn rebalance(self: &Arc<Self>, broker: &str) {
        let cluster = &self.cluster;
        let listing = async {
            cluster.heartbeat(broker, true).await?;
            cluster.members(broker).await
        };
        let (listing, address) = (listing.await, cluster.address_of(broker).ok());
        self.state.send_modify(|state| {
            let before = state.addresses.insert(broker.to_owned(), address.clone());
            // A queue that isn't being pulled wouldn't notice a restart or a failover by itself.
            if listing.is_err() || before.is_some_and(|before| before != address) {
                let its = state.held.iter_mut().filter(|(queue, _)| queue.broker == broker);
                its.for_each(|(_, held)| held.note_failure());
            }
        });
        let mut members = match listing {
            Ok(members) => members,
            Err(error) => return self.note(error),
        };
        members.sort();
        members.dedup();
        let all = cluster.queues();
        // By this broker alone, because the members may remember different ones.
        let turn = members.iter().cycle().skip(broker.bytes().map(usize::from).sum());
        let its = all.iter().filter(|queue| queue.broker == broker).zip(turn);
        let share = Vec::from_iter(its.filter(|(_, it)| **it == cluster.member).map(|it| it.0));
        self.state.send_modify(|state| {
            for (queue, held) in &mut state.held {
                // One that has begun to leave is taken anew: another may have got further with it.
                held.is_leaving |=
                    !all.contains(queue) || queue.broker == broker && !share.contains(&queue);
            }
            for &queue in share.iter().filter(|_| !state.is_leaving) {
                state.held.entry(queue.clone()).or_insert_with(|| {
                    tokio::spawn(Arc::clone(self).keep(queue.clone()));
                    Held::default()
                });
            }
        });
    }

    async fn keep(self: Arc<Self>, queue: Queue) {
        let is_done = |held: &Held| (held.is_leaving && held.given == 0).then_some(());
        let holding = async {
            let offset = self.take_over(&queue).await;
            self.change(&queue, |held| held.start_at(offset));
            tokio::join!(self.pull(&queue), self.commit(&queue), self.renew_lock(&queue));
        };
        tokio::select! {
            () = holding => {}
            () = self.until_held(&queue, is_done) => {}
        }
        let _ = self.commit_once(&queue).await;
        let _ = self.cluster.unlock(&queue).await;
        self.state.send_modify(|state| drop(state.held.remove(&queue)));
    }

    /// Returns where the group has got to. It is read after the lock, so that the last holder's last
    /// commit is seen.
    async fn take_over(&self, queue: &Queue) -> i64 {
        let since = Instant::now();
        loop {
            let taking = async {
                let may_read = self.cluster.lock(queue).await? || since.elapsed() >= LOCK_PATIENCE;
                if may_read { self.cluster.committed(queue).await.map(Some) } else { Ok(None) }
            };
            match taking.await {
                Ok(Some(offset)) => return offset,
                Ok(None) => {}
                Err(error) => self.note(error),
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn renew_lock(&self, queue: &Queue) {
        loop {
            sleep(LOCK_RENEWAL).await;
            let _ = self.cluster.lock(queue).await;
        }
    }

    async fn pull(&self, queue: &Queue) {
        let place =
            format!("topic {}, broker {}, queue {}", self.cluster.topic, queue.broker, queue.id);
        loop {
            let next =
                |held: &Held| Some((held.next_pull()?, held.is_being_checked(), held.is_failing));
            let (offset, is_a_check, is_failing) = self.until_held(queue, next).await;
            let messages = if is_a_check { 1 } else { PULL_MESSAGES };
            let wait = if is_a_check || is_failing { Duration::ZERO } else { PULL_WAIT };
            match self.cluster.pull(queue, offset, messages, wait).await {
                // A failure meanwhile has made a check due, and this isn't it.
                Ok(pulled) => self.change(queue, |held| {
                    if held.is_being_checked() == is_a_check {
                        held.take_in(pulled, &place);
                    }
                }),
                Err(error) => self.fail(queue, error).await,
            }
        }
    }

    async fn commit(&self, queue: &Queue) {
        loop {
            self.until_held(queue, |held| (held.due_commit() != Commit::Done).then_some(())).await;
            if let Err(error) = self.commit_once(queue).await {
                self.fail(queue, error).await;
            }
        }
    }

    async fn commit_once(&self, queue: &Queue) -> Result<(), StoreError> {
        let owed =
            self.until_held(queue, |held| Some((held.due_commit(), held.acknowledged))).await;
        match owed {
            (Commit::Done, _) => {}
            (Commit::Owed, offset) if self.cluster.committed(queue).await? >= offset => {}
            (_, offset) => self.cluster.commit(queue, offset).await?,
        }
        self.change(queue, |held| {
            if (held.commit, held.acknowledged) == owed && !held.is_being_checked() {
                held.commit = Commit::Done;
            }
        });
        Ok(())
    }

    async fn fail(&self, queue: &Queue, error: StoreError) {
        self.note(error);
        self.change(queue, Held::note_failure);
        sleep(RETRY_PAUSE).await;
    }

    fn note(&self, error: StoreError) {
        self.state.send_modify(|state| state.trouble = Some((error, Instant::now())));
    }

    fn change(&self, queue: &Queue, change: impl FnOnce(&mut Held)) {
        self.state.send_modify(|state| state.held.get_mut(queue).map_or((), change));
    }

    async fn until_held<T>(&self, queue: &Queue, check: impl Fn(&Held) -> Option<T>) -> T {
        self.until(|state| check(state.held.get(queue)?)).await
    }

    async fn until<T>(&self, check: impl Fn(&State) -> Option<T>) -> T {
        let mut changes = self.state.subscribe();
        loop {
            if let Some(value) = check(&changes.borrow_and_update()) {
                return value;
            }
            // It can't fail: the sender is ours.
            let _ = changes.changed().await;
        }
    }
}
