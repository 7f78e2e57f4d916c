//! Who waits for the result of which task.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::sync::Notify;

use super::handle::TaskError;
use crate::record::{Name, State, Status, TaskId};
use crate::sync::{lock, wait_for};

/// How a task ended, as its handles get it.
#[derive(Clone)]
pub(crate) enum Verdict {
    Success { name: Name, output: Option<Bytes> },
    Error(TaskError),
}

impl Verdict {
    /// `None` if the task hasn't ended.
    pub fn of(name: Name, state: State) -> Option<Self> {
        match state.status {
            Status::Pending | Status::Running => None,
            Status::Success => Some(Self::Success { name, output: state.output }),
            Status::Failed => Some(Self::Error(TaskError::Failed {
                attempts: state.failures,
                error: state.last_error.as_deref().unwrap_or_default().to_owned(),
            })),
            Status::Cancelled => Some(Self::Error(TaskError::Cancelled)),
        }
    }
}

/// A task's id, and a number that tells its handles apart.
pub(crate) type MailboxKey = (TaskId, u64);

/// The application's transaction that a task was submitted within.
#[derive(Clone, Copy)]
pub(crate) struct Transaction {
    /// As in `Store::joins_transactions_of`.
    pub database: &'static str,
    /// Its number, until it is known to have ended.
    pub open_as: Option<i64>,
}

/// Where this node's `submit` left a task.
#[derive(Clone, Copy)]
pub(crate) enum Accepted {
    OnThisChain,
    InABrokerBy(Instant),
    AsDuplicateOf(TaskId),
}

/// Where one handle's result is left.
pub(crate) struct Mailbox {
    key: MailboxKey,
    verdict: Mutex<Option<Verdict>>,
    filled: Notify,
    pub transaction: Mutex<Option<Transaction>>,
    /// Unset if it was opened with only an id.
    pub accepted: OnceLock<Accepted>,
}

impl Mailbox {
    pub fn id(&self) -> TaskId {
        self.key.0
    }

    pub fn peek(&self) -> Option<Verdict> {
        lock(&self.verdict).clone()
    }

    pub async fn filled(&self) -> Verdict {
        wait_for(&self.filled, || self.peek()).await
    }

    /// A success is final. An error gives way to a later verdict, as after a retry.
    fn fill(&self, verdict: &Verdict) {
        let mut held = lock(&self.verdict);
        if !matches!(*held, Some(Verdict::Success { .. })) {
            *held = Some(verdict.clone());
        }
        drop(held);
        self.filled.notify_waiters();
    }
}

#[derive(Default)]
pub(crate) struct Results {
    mailboxes: Mutex<Mailboxes>,
    /// Tells the watcher that someone has begun to wait for a task that isn't in the pool.
    pub newly_awaited: Notify,
}

#[derive(Default)]
struct Mailboxes {
    opened: u64,
    all: BTreeMap<MailboxKey, Arc<Mailbox>>,
    /// The empty ones that someone waits at. Only these are looked up in the store.
    awaited: BTreeMap<MailboxKey, Watch>,
    /// The first and the last time in the latest spell of overdue tasks.
    overdue: Option<(Instant, Instant)>,
    closed: bool,
}

struct Watch {
    since: Instant,
    next_look: Instant,
    /// Since when no store has had the task.
    missing_since: Option<Instant>,
}

impl Watch {
    fn starting(now: Instant) -> Self {
        Self { since: now, next_look: now, missing_since: None }
    }
}

impl Results {
    pub fn open(&self, id: TaskId) -> Arc<Mailbox> {
        let mut mailboxes = lock(&self.mailboxes);
        mailboxes.opened += 1;
        let key = (id, mailboxes.opened);
        let (verdict, transaction, accepted) = Default::default();
        let mailbox =
            Arc::new(Mailbox { key, verdict, filled: Notify::new(), transaction, accepted });
        mailboxes.all.insert(key, Arc::clone(&mailbox));
        mailbox
    }

    pub fn remove(&self, mailbox: &Mailbox) {
        let mut mailboxes = lock(&self.mailboxes);
        mailboxes.all.remove(&mailbox.key);
        mailboxes.awaited.remove(&mailbox.key);
    }

    /// Has the store watched for this mailbox's task.
    pub fn watch(&self, mailbox: &Mailbox) {
        let mut mailboxes = lock(&self.mailboxes);
        if mailbox.peek().is_some() {
            return;
        }
        if mailboxes.closed {
            return mailbox.fill(&Verdict::Error(TaskError::ShutDown));
        }
        let now = Instant::now();
        let missing_since = mailboxes.awaited.get(&mailbox.key).and_then(|it| it.missing_since);
        mailboxes.awaited.insert(mailbox.key, Watch { missing_since, ..Watch::starting(now) });
    }

    /// Gives every handle of a task the verdict that this node has reached.
    pub fn deliver(&self, id: TaskId, verdict: &Verdict) {
        let Mailboxes { all, awaited, .. } = &mut *lock(&self.mailboxes);
        for (key, mailbox) in all.range(of_task(id)) {
            mailbox.fill(verdict);
            awaited.remove(key);
        }
    }

    /// Gives one handle what the store said, unless it has been served since it was asked.
    pub fn deliver_lookup(&self, key: MailboxKey, verdict: &Verdict) {
        let Mailboxes { all, awaited, .. } = &mut *lock(&self.mailboxes);
        if let (Some(_), Some(mailbox)) = (awaited.remove(&key), all.get(&key)) {
            mailbox.fill(verdict);
        }
    }

    /// Notes that no store has the task, and returns since when that has been so.
    pub fn note_missing(&self, key: MailboxKey) -> Instant {
        let (mut mailboxes, now) = (lock(&self.mailboxes), Instant::now());
        mailboxes.awaited.get_mut(&key).map_or(now, |it| *it.missing_since.get_or_insert(now))
    }

    pub fn note_found(&self, key: MailboxKey) {
        if let Some(watch) = lock(&self.mailboxes).awaited.get_mut(&key) {
            watch.missing_since = None;
        }
    }

    pub fn accepted(&self, key: MailboxKey) -> Option<Accepted> {
        lock(&self.mailboxes).all.get(&key)?.accepted.get().copied()
    }

    /// Notes a task that is overdue, and returns how long there have been some, with no pause
    /// as long as `pause`.
    pub fn note_overdue(&self, pause: Duration) -> Duration {
        let (mut mailboxes, now) = (lock(&self.mailboxes), Instant::now());
        let spell = mailboxes.overdue.filter(|(_, last)| last.elapsed() < pause);
        let (first, _) = mailboxes.overdue.insert((spell.map_or(now, |(first, _)| first), now));
        first.elapsed()
    }

    pub fn transaction_of(&self, key: MailboxKey) -> Option<Transaction> {
        lock(&self.mailboxes).all.get(&key).and_then(|mailbox| *lock(&mailbox.transaction))
    }

    pub fn note_transaction_ended(&self, key: MailboxKey) {
        if let Some(mailbox) = lock(&self.mailboxes).all.get(&key) {
            lock(&mailbox.transaction).iter_mut().for_each(|it| it.open_as = None);
        }
    }

    /// Makes the handles of a failed task wait again, because it is being retried.
    pub fn reopen(&self, id: TaskId) {
        let Mailboxes { all, awaited, .. } = &mut *lock(&self.mailboxes);
        let now = Instant::now();
        for (&key, mailbox) in all.range(of_task(id)) {
            if lock(&mailbox.verdict).take_if(|it| matches!(it, Verdict::Error(_))).is_some() {
                awaited.insert(key, Watch::starting(now));
            }
        }
    }

    /// The awaited mailboxes whose turn has come, and when the next one's will. `schedule` gives
    /// a mailbox's next turn from when the wait for it began.
    pub fn due_for_lookup(
        &self,
        now: Instant,
        schedule: impl Fn(Instant) -> Instant,
    ) -> (Vec<MailboxKey>, Option<Instant>) {
        let mut mailboxes = lock(&self.mailboxes);
        let mut due = Vec::new();
        for (&key, watch) in &mut mailboxes.awaited {
            if watch.next_look <= now {
                watch.next_look = schedule(watch.since);
                due.push(key);
            }
        }
        (due, mailboxes.awaited.values().map(|watch| watch.next_look).min())
    }

    /// Ends every wait, now and from now on.
    pub fn close(&self) {
        let Mailboxes { all, awaited, closed, .. } = &mut *lock(&self.mailboxes);
        *closed = true;
        for mailbox in std::mem::take(awaited).keys().filter_map(|key| all.get(key)) {
            mailbox.fill(&Verdict::Error(TaskError::ShutDown));
        }
    }
}

fn of_task(id: TaskId) -> RangeInclusive<MailboxKey> {
    (id, 0)..=(id, u64::MAX)
}
