//! A broker as a tier: its inserts are messages, and its heartbeat is a check.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;

use super::Tier;
use super::watermark::{Backlog, Watermark};
use crate::broker::message::Heading;
use crate::broker::{Broker, Delivery, Portion, Role, Topic};
use crate::compression;
use crate::record::{Timestamp, TraceContext, When};
use crate::store::{Insert, Outcome, StoreError, StoreErrorKind, Write};
use crate::sync::lock;

const FIRST_REST: Duration = Duration::from_secs(5);
const LONGEST_REST: Duration = Duration::from_secs(30);

pub(crate) struct Outlet {
    pub(super) broker: Box<dyn Broker>,
    pub(super) role: Role,
    sending: Mutex<Sending>,
    watermark: Mutex<Watermark>,
    /// Someone waits to hear that the backlog has been drained.
    backlog_is_wanted: AtomicBool,
}

/// A check isn't a send: a broker with a full disk or too few replicas passes it. Were that to
/// close the breaker each time, every caller would pay a deadline.
#[derive(Default)]
struct Sending {
    /// When the latest send began, unless it succeeded.
    failing_since: Option<Instant>,
    has_passed_a_check_since: bool,
    /// How long after a failed send no check counts. It grows each time that one has misled.
    rest: Duration,
}

impl Outlet {
    pub fn new(broker: Box<dyn Broker>, role: Role) -> Self {
        let (sending, watermark, backlog_is_wanted) = Default::default();
        Self { broker, role, sending, watermark, backlog_is_wanted }
    }

    pub(super) async fn commit(&self, writes: &[Write]) -> Result<Vec<Outcome>, StoreError> {
        let message = |write: &Write| match write {
            Write::Insert(insert) => Some(self.message_for(insert)),
            _ => None,
        };
        let messages = Vec::from_iter(writes.iter().filter_map(message));
        let mut sent = match messages.len() {
            0 => self.check().await.map(|()| Vec::new())?,
            _ => self.send(messages).await?,
        }
        .into_iter();
        let outcome = |write: &Write| match write {
            Write::Insert(_) => sent.next().map(|sent| {
                sent.map_or_else(Outcome::Refused, |()| Outcome::Inserted { row: None })
            }),
            _ => Some(Outcome::Done),
        };
        Ok(writes.iter().filter_map(outcome).collect())
    }

    /// A lease is left out, since a broker has none to give. The arguments go uncompressed, so that
    /// any program can read them.
    fn message_for(&self, insert: &Insert) -> Bytes {
        let now = || Timestamp::not_before(SystemTime::now());
        let heading = Heading {
            task_class: &insert.name,
            task_id: insert.id,
            task_namespace: &self.role.namespace,
            task_key: insert.key.as_deref(),
            task_run_at: (insert.due != When::NOW).then(|| insert.due.resolve(now()).as_millis()),
            task_priority: (!insert.state.unprepared).then_some(insert.state.priority),
            task_attempts: None,
            task_error: None,
            traceparent: insert.state.trace.as_ref().map(TraceContext::traceparent),
            tracestate: insert.state.trace.as_ref().and_then(TraceContext::tracestate),
        };
        heading.write(Some(&compression::unpack_or_keep(&insert.payload, compression::LARGEST)))
    }

    /// Fails as a whole if the broker took none, and not for their size.
    async fn send(&self, messages: Vec<Bytes>) -> Result<Vec<Result<(), StoreError>>, StoreError> {
        // Ahead of the send, whose future is dropped if the broker is silent.
        lock(&self.sending).begin();
        let outcomes = self.broker.send(Topic::Tasks, messages).await;
        let errors = || outcomes.iter().filter_map(|outcome| outcome.as_ref().err());
        if errors().count() == outcomes.len()
            && let Some(error) = errors().find(|error| error.kind() != StoreErrorKind::TooLarge)
        {
            return Err(error.clone().in_doubt(errors().any(StoreError::may_have_landed)));
        }
        *lock(&self.sending) = Sending::default();
        Ok(outcomes)
    }

    async fn check(&self) -> Result<(), StoreError> {
        self.broker.check().await?;
        let mut sending = lock(&self.sending);
        if sending.failing_since.is_some_and(|since| since.elapsed() < sending.rest) {
            return Err(StoreError::unavailable(
                "it answers, but has been taking no messages; check its disks, its replicas and \
                 the user's right to send",
            ));
        }
        sending.has_passed_a_check_since = sending.failing_since.is_some();
        Ok(())
    }
}

impl Sending {
    fn begin(&mut self) {
        self.failing_since = Some(Instant::now());
        if std::mem::take(&mut self.has_passed_a_check_since) {
            self.rest = (self.rest * 2).clamp(FIRST_REST, LONGEST_REST);
        }
    }
}

/// The calls that only a broker's tier answers.
impl Tier {
    pub fn has_a_group_per_namespace(&self) -> bool {
        self.outlet().is_ok_and(|outlet| outlet.broker.has_a_group_per_namespace())
    }

    pub async fn receive(&self, portion: Portion) -> Result<Vec<Delivery>, StoreError> {
        let receiving = async { self.outlet()?.broker.receive(portion).await };
        self.call_within(self.timeout + portion.wait, receiving).await
    }

    pub async fn acknowledge(&self) -> Result<(), StoreError> {
        self.call_within(self.timeout, async { self.outlet()?.broker.acknowledge().await }).await
    }

    pub async fn leave(&self) {
        let leaving = async {
            self.outlet()?.broker.leave().await;
            Ok(())
        };
        let _ = self.call_within(self.timeout, leaving).await;
    }

    pub async fn send_dead_letters(&self, messages: Vec<Bytes>) -> Vec<Result<(), StoreError>> {
        let (count, bytes) = (messages.len(), messages.iter().map(Bytes::len).sum());
        let sending = async { Ok(self.outlet()?.broker.send(Topic::DeadLetters, messages).await) };
        let sent = self.call_within(self.budget.time_for(bytes), sending).await;
        sent.unwrap_or_else(|error| vec![Err(error); count])
    }

    pub async fn backlog(&self) -> Result<Backlog, StoreError> {
        let asked_at = Instant::now();
        let reading = self.call_within(self.timeout, async {
            let outlet = self.outlet()?;
            let partitions = outlet.broker.partitions().await?;
            Ok(lock(&outlet.watermark).advance(asked_at, partitions))
        });
        let backlog = reading.await;
        self.health.note_read(backlog.as_ref().err());
        backlog
    }

    /// Whether every message that was sent before `time` had reached a store by `known_by`. If that
    /// isn't known, [`Self::backlog_is_wanted`] has the backlog looked at again.
    pub fn is_drained_up_to(&self, time: Instant, known_by: Instant) -> bool {
        self.outlet().is_ok_and(|outlet| {
            let is_drained = lock(&outlet.watermark).is_drained_up_to(time, known_by);
            outlet.backlog_is_wanted.fetch_or(!is_drained, Ordering::Relaxed);
            is_drained
        })
    }

    pub fn backlog_is_wanted(&self) -> bool {
        self.outlet().is_ok_and(|outlet| outlet.backlog_is_wanted.swap(false, Ordering::Relaxed))
    }
}
