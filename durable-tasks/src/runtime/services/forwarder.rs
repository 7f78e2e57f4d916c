//! Empties a fallback store into the first store that is up. A node that only submits can't run
//! what is in a file of its own, so failing a store, it sends that to a broker.
//!
//! A pending task is leased, inserted under the same id, and deleted; one that has finished needs no
//! lease. A crash between two steps leaves one copy or two, and never none.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{POLL, is_open};
use crate::chain::{Landed, Tier, in_groups};
use crate::record::{DEAD_LETTER_NOTE, Record, State, Status, Token, When};
use crate::runtime::node::Node;
use crate::store::{
    Claim, Filter, Insert, Lane, Outcome, Query, Set, StoreError, StoreErrorKind, Take, Target,
    Write,
};
use crate::{flow, lifecycle};

const BATCH: usize = 500;
const MAX_STUCK: usize = 10_000;
/// After a pass that had to leave tasks where they were. Meanwhile workers can run them from there.
const STUCK_PAUSE: Duration = Duration::from_secs(5);

pub(in crate::runtime) fn is_a_fallback(node: &Node, store: &Tier) -> bool {
    store.position > 0 || brokers_for(node, store).next().is_some()
}

fn brokers_for<'a>(node: &'a Node, store: &'a Tier) -> impl Iterator<Item = &'a Arc<Tier>> {
    let is_a_dead_end = node.settings.submit_only && store.is_local;
    node.chain.before(store).filter(move |tier| tier.is_broker && is_a_dead_end)
}

pub(super) async fn run(node: Arc<Node>, source: Arc<Tier>) {
    // The file may be shared with a node that drains the broker into it. Sending on only after
    // writes of our own keeps the two from passing tasks round for good.
    let mut emptied_at = None;
    while is_open(&node) {
        let written = source.committer.progress();
        let end = pass(&node, &source, None, Some(written) != emptied_at).await;
        if let End::Emptied { own_writes } = end {
            emptied_at = Some(written + own_writes);
        }
        let pause = if end == End::Stuck { STUCK_PAUSE } else { POLL };
        let _ = tokio::time::timeout(pause, node.pool.closed()).await;
    }
}

#[derive(PartialEq)]
pub(super) enum End {
    /// Of all that can ever go. What can't is released again, by this many writes.
    Emptied {
        own_writes: u64,
    },
    /// A tier that is up wouldn't take some of the tasks.
    Stuck,
    PutOff,
}

/// Goes on until the deadline, or with none, while the node is open.
pub(super) async fn pass(
    node: &Node,
    source: &Tier,
    deadline: Option<Instant>,
    to_brokers: bool,
) -> End {
    let mut end = End::PutOff;
    let brokers = brokers_for(node, source).filter(|_| to_brokers);
    // What one tier won't take, as when it is full, the next may.
    for destination in node.chain.stores[..source.position].iter().chain(brokers) {
        if destination.health.is_down() {
            continue;
        }
        let mut pass = Pass {
            node,
            source,
            destination,
            deadline,
            moved: 0,
            has_left_some: false,
            is_circular: false,
            stuck: Vec::new(),
        };
        let moving = pass.move_everything().await;
        let is_whole =
            moving.inspect_err(|error| tracing::debug!(%error, "forwarding is put off")).is_ok()
                && pass.may_go_on();
        let own_writes = pass.stuck.len() as u64;
        pass.release_stuck().await;
        if pass.moved > 0 {
            let (from, to) = (source.label(), destination.label());
            tracing::info!(tasks = pass.moved, from, to, "forwarded tasks from a fallback store");
        }
        end = match pass.has_left_some || own_writes >= MAX_STUCK as u64 {
            true if !destination.health.is_down() => End::Stuck,
            false if is_whole => End::Emptied { own_writes },
            _ => End::PutOff,
        };
        if end != End::Stuck || pass.is_circular {
            break;
        }
    }
    end
}

struct Pass<'a> {
    node: &'a Node,
    source: &'a Tier,
    destination: &'a Tier,
    deadline: Option<Instant>,
    moved: usize,
    has_left_some: bool,
    /// The destination has turned out to be the source under another URL.
    is_circular: bool,
    /// Tasks that can't be moved keep their lease for the pass, so that claims get past them. These
    /// writes release them, and each has its weight.
    stuck: Vec<(Set, usize)>,
}

impl Pass<'_> {
    fn may_go_on(&self) -> bool {
        self.deadline.map_or_else(|| is_open(self.node), |deadline| Instant::now() < deadline)
            && !self.source.health.is_down()
            && !self.destination.health.is_down()
            && self.stuck.len() < MAX_STUCK
    }

    fn max_bytes(&self) -> usize {
        self.source.budget.bytes().min(self.destination.budget.bytes())
    }

    async fn move_everything(&mut self) -> Result<(), StoreError> {
        if !self.may_go_on() {
            return Ok(());
        }
        // One call shows that a store is empty. One that holds too much to count in time isn't.
        let counts = self.source.counts().await.ok();
        let has =
            |status| counts.as_ref().is_none_or(|all| all.iter().any(|it| it.status == status));
        // Results first: they may spare the destination's copy of a task from running again.
        for status in [Status::Success, Status::Failed, Status::Cancelled] {
            if has(status) && !self.destination.is_broker {
                self.move_finished(status).await?;
            }
        }
        if has(Status::Pending) {
            for lane in self.source.survey().await?.lanes {
                if !(self.destination.is_broker && lane.lane.name == DEAD_LETTER_NOTE) {
                    self.move_lane(lane.lane).await?;
                }
            }
        }
        Ok(())
    }

    async fn move_lane(&mut self, lane: Lane) -> Result<(), StoreError> {
        // It isn't renewed, so it must outlast the steps that follow.
        let duration = self.node.settings.lease.max(self.node.settings.store_timeout * 2);
        while self.may_go_on() {
            let claim =
                Claim::to_handle(Take::new(lane.clone(), BATCH), self.max_bytes(), duration);
            let records = self.source.committer.claim(claim).await?;
            if records.is_empty() {
                break;
            }
            self.move_all(records).await?;
        }
        Ok(())
    }

    /// Reads the sizes first, so that the records can then be fetched in calls of a bounded size.
    async fn move_finished(&mut self, status: Status) -> Result<(), StoreError> {
        let mut query = Query::new(Filter::Status(status, None), BATCH);
        while self.may_go_on() {
            let page = self.source.find(query.clone(), 0).await?;
            let sizes = page.records.iter().map(|it| (it.id, it.size()));
            for (ids, bytes) in in_groups(sizes, self.max_bytes()) {
                let mut records = self.source.whole(ids, bytes).await?;
                records.retain(|record| record.state.status == status);
                self.move_all(records).await?;
                if !self.may_go_on() {
                    break;
                }
            }
            query.after = page.next;
            if query.after.is_none() {
                break;
            }
        }
        Ok(())
    }

    async fn move_all(&mut self, mut records: Vec<Record>) -> Result<(), StoreError> {
        if self.destination.is_broker {
            let was_tried = |it: &mut Record| !it.state.fits_a_message();
            records.extract_if(.., was_tried).for_each(|record| self.keep(&record));
        }
        let insert = |record: &Record| {
            self.destination.committer.request(Write::Insert(copy_of(record)), record.size())
        };
        let answers: Vec<_> = records.iter().map(insert).collect();
        let (mut arrived, mut twinned, mut result) = (Vec::new(), Vec::new(), Ok(()));
        for (record, answer) in records.into_iter().zip(answers) {
            match answer.await {
                Ok(Landed { outcome: Outcome::Inserted { .. }, .. }) => arrived.push(record),
                Ok(_) => twinned.push(record),
                Err(error)
                    if self.destination.is_broker && error.kind() == StoreErrorKind::TooLarge =>
                {
                    let (task, id, store) = (&*record.name, record.id, self.source.label());
                    tracing::error!(task, %id, store, %error, "only a node that has this store can run this task");
                    self.keep(&record);
                }
                Err(error) => {
                    self.leave(&record);
                    if matches!(error.kind(), StoreErrorKind::Unavailable | StoreErrorKind::Full) {
                        result = Err(error);
                    }
                }
            }
        }
        self.destination.stored_due.notify_one();
        arrived.extend(self.reconcile(twinned).await);
        self.moved += arrived.len();
        self.delete(arrived.iter().map(Target::from).collect()).await;
        result
    }

    /// For tasks that the destination has already. Returns those whose copy here can go.
    async fn reconcile(&mut self, records: Vec<Record>) -> Vec<Record> {
        if records.is_empty() {
            return records;
        }
        let query = Query::new(Filter::Ids(records.iter().map(|it| it.id).collect()), BATCH);
        let twins = self.destination.find(query, 0).await.unwrap_or_default().records;
        let mut can_go = Vec::new();
        for record in records {
            let is_safe = match twins.iter().find(|twin| twin.id == record.id) {
                None => false,
                Some(twin) if is_the_same_record(&record, twin) => {
                    self.is_circular = true;
                    if twin.token != Token::NONE {
                        let (one, other) = (self.source.label(), self.destination.label());
                        tracing::error!(
                            one,
                            other,
                            "these URLs name one store; remove one of them"
                        );
                    }
                    false
                }
                Some(twin) if lifecycle::is_ahead_of_twin(&record, twin) => {
                    let Insert { state, due, .. } = copy_of(&record);
                    let state = State { key_rule: twin.state.key_rule, ..state };
                    let slot = flow::slot_change(&state);
                    let set = Set { due: Some(due), slot, ..Set::new(Target::from(twin), state) };
                    let answer =
                        self.destination.committer.request(Write::Set(set), record.output_len);
                    matches!(answer.await, Ok(Landed { outcome: Outcome::Done, .. }))
                }
                // A node with its stores in another order may be about to delete that copy.
                Some(twin) => {
                    !(twin.state.status == Status::Running && twin.token.is_for_forwarding())
                }
            };
            if is_safe { can_go.push(record) } else { self.leave(&record) }
        }
        can_go
    }

    /// Keeps trying through an outage, because a copy that is left behind would run again.
    async fn delete(&self, mut targets: Vec<Target>) {
        loop {
            let delete = |target| (target, self.source.committer.request(Write::Delete(target), 0));
            let answers: Vec<_> = targets.drain(..).map(delete).collect();
            for (target, answer) in answers {
                if answer.await.is_err() {
                    targets.push(target);
                }
            }
            if targets.is_empty() || !super::open_after(self.node, POLL).await {
                return;
            }
        }
    }

    fn leave(&mut self, record: &Record) {
        self.has_left_some = true;
        self.keep(record);
    }

    /// For one that it is no use to try again.
    fn keep(&mut self, record: &Record) {
        if record.state.status == Status::Running {
            let state = State { output: None, ..record.state.with_status(Status::Pending) };
            let release = Set::new(Target::from(record), state);
            self.stuck.push((release, record.payload_len));
        }
    }

    /// If this fails, recovery takes them back when their leases end.
    async fn release_stuck(&mut self) {
        let release = |(set, weight)| self.source.committer.request(Write::Set(set), weight);
        futures_util::future::join_all(self.stuck.drain(..).map(release)).await;
    }
}

fn copy_of(record: &Record) -> Insert {
    let (status, due) = match record.state.status {
        // By the time that is left, because the two stores' clocks may differ.
        Status::Running => (Status::Pending, When::delayed(record.due_at.since(record.updated_at))),
        finished => (finished, When::At(record.due_at)),
    };
    Insert {
        key: record.key.clone(),
        // A slot stays behind, so it must be given one again.
        state: State {
            unprepared: record.state.unprepared || record.state.key_rule.is_some(),
            ..record.state.with_status(status)
        },
        due,
        history: Some((record.created_at, record.updated_at)),
        ..Insert::new(record.id, record.name.clone(), record.payload.clone())
    }
}

/// As when two URLs lead to one store. Deleting it would then delete the only copy.
fn is_the_same_record(one: &Record, other: &Record) -> bool {
    let marks = |it: &Record| (it.row, it.token, it.owner, it.state.status, it.updated_at);
    marks(one) == marks(other)
}
