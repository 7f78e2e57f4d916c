//! Telling people that a store is down, or that tasks are refused, failing or late.
//!
//! Pass a closure to [`Builder::on_alert`](crate::Builder::on_alert), or with the Cargo feature
//! `alerts`, one of `Alertmanager`, `WeCom` and `Webhook`.

#[cfg(feature = "alerts")]
mod alertmanager;
#[cfg(feature = "alerts")]
mod http;
mod outbox;
mod sink;
mod tally;
#[cfg(feature = "alerts")]
mod webhook;
#[cfg(feature = "alerts")]
mod wecom;

use std::fmt;
use std::time::{Duration, SystemTime};

#[cfg(feature = "alerts")]
pub use self::alertmanager::Alertmanager;
pub(crate) use self::outbox::Outbox;
pub use self::sink::AlertSink;
pub(crate) use self::sink::Sink;
pub(crate) use self::tally::Tally;
#[cfg(feature = "alerts")]
pub use self::webhook::Webhook;
#[cfg(feature = "alerts")]
pub use self::wecom::WeCom;

/// What an [`Alert`] is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum AlertKind {
    /// A store or a broker takes no writes. It is resolved when that comes back.
    StoreDown,
    /// A store has no room. It is resolved after a minute in which it has refused nothing.
    StoreFull,
    /// Every store refused some tasks, and `submit` handed them back.
    TasksRefused,
    /// Some tasks failed for good.
    TasksFailed,
    /// Some `ordered` tasks failed for good, and hold up the later tasks of their keys.
    KeysBlocked,
    /// A store's oldest due task, or a broker's oldest message, has waited longer than
    /// [`Builder::alert_if_late`](crate::Builder::alert_if_late). It is resolved when none has.
    BacklogLate,
}

impl AlertKind {
    /// Its name in `snake_case`.
    #[must_use]
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::StoreDown => "store_down",
            Self::StoreFull => "store_full",
            Self::TasksRefused => "tasks_refused",
            Self::TasksFailed => "tasks_failed",
            Self::KeysBlocked => "keys_blocked",
            Self::BacklogLate => "backlog_late",
        }
    }

    /// Whether it lasts until it is resolved, rather than counting what has happened.
    const fn is_a_condition(self) -> bool {
        !matches!(self, Self::TasksRefused | Self::TasksFailed | Self::KeysBlocked)
    }
}

/// Something that a person should know of. It displays as one sentence, and holds no payload, key
/// or error text: those are in the store and the log.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Alert {
    /// What it is about.
    pub kind: AlertKind,
    /// Whether it says that the trouble has ended.
    pub resolved: bool,
    /// The runtime's namespace.
    pub namespace: String,
    /// The node that noticed, as its log names it at the start.
    pub node: String,
    /// The store or broker that is down, full or behind, without credentials.
    pub store: Option<String>,
    /// The name of the tasks that were refused or failed, or of the one that has waited longest.
    pub task: Option<String>,
    /// How many tasks were refused or failed since the last such alert. Otherwise zero.
    pub count: u64,
    /// How long the oldest due task has waited, if the backlog is late.
    pub waited: Option<Duration>,
    /// When it was noticed.
    pub at: SystemTime,
}

impl Alert {
    pub(crate) fn new(kind: AlertKind, namespace: &str, node: impl ToString) -> Self {
        Self {
            kind,
            resolved: false,
            namespace: namespace.to_owned(),
            node: node.to_string(),
            store: None,
            task: None,
            count: 0,
            waited: None,
            at: SystemTime::now(),
        }
    }

    /// What makes two alerts news of the same thing.
    fn subject(&self) -> (AlertKind, Option<&str>) {
        let subject = if self.kind.is_a_condition() { &self.store } else { &self.task };
        (self.kind, subject.as_deref())
    }
}

impl fmt::Display for Alert {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { count, namespace, .. } = self;
        let store = self.store.as_deref().unwrap_or_default().escape_debug();
        // A name may have been written into the table by hand.
        let task = String::from_iter(self.task.as_deref().unwrap_or_default().chars().take(200));
        let tasks = if *count == 1 { "task" } else { "tasks" };
        write!(f, "[{namespace}] ")?;
        match (self.kind, self.resolved) {
            (AlertKind::StoreDown, false) => write!(f, "{store} is down; the node's log says why"),
            (AlertKind::StoreDown, true) => write!(f, "{store} is back"),
            (AlertKind::StoreFull, false) => write!(f, "{store} is full; give it more room"),
            (AlertKind::StoreFull, true) => write!(f, "{store} has room again"),
            (AlertKind::TasksRefused, _) => {
                write!(f, "every store refused {count} {task:?} {tasks}; the node's log says why")
            }
            (AlertKind::TasksFailed, _) => {
                write!(f, "{count} {task:?} {tasks} failed for good; the store has the errors")
            }
            (AlertKind::KeysBlocked, _) => write!(
                f,
                "{count} failed {task:?} {tasks} will hold up all later ones of the same key; \
                 retry, cancel or delete each"
            ),
            (AlertKind::BacklogLate, false) if self.task.is_none() => write!(
                f,
                "a message has waited over {} s in {store}; check that nodes drain it before its \
                 retention ends",
                self.waited.unwrap_or_default().as_secs()
            ),
            (AlertKind::BacklogLate, false) => write!(
                f,
                "a {task:?} task has been due for {} s in {store}; check that a node runs that \
                 name, or add workers",
                self.waited.unwrap_or_default().as_secs()
            ),
            (AlertKind::BacklogLate, true) => write!(f, "the backlog in {store} has caught up"),
        }
    }
}
