//! What the nodes and the director write down, outside the store, and what they agree on.

use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use durable_tasks::TaskId;
use serde::{Deserialize, Serialize};

/// Milliseconds on the machine's clock, which every process shares.
pub type Time = u64;

pub const LEASE: Time = 3000;
pub const DELAY: Time = 700;
/// As the attributes in `node.rs` have them.
pub const CONCURRENCY: usize = 3;
pub const STARTS_PER_SECOND: usize = 20;
pub const OWN_ERROR: &str = "it was told to fail";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    Plain,
    /// It outlasts a lease.
    Slow,
    Delayed,
    FailsOnce,
    FailsAlways,
    Unique(u8),
    Ordered(u8),
    Limited,
    Rated,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Fault {
    Kill,
    Freeze,
    Shutdown,
    /// One node can't reach the server.
    Cut,
    DropReply,
    RestartServer,
    /// On SQLite, another program holds the write lock.
    FreezeServer,
    Fill,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Event {
    Accepted {
        id: TaskId,
        kind: Kind,
        since: Time,
        is_a_duplicate: bool,
    },
    Refused {
        id: TaskId,
        may_have_landed: bool,
    },
    Started {
        id: TaskId,
        kind: Kind,
        attempt: u32,
        run: u64,
    },
    Ended {
        run: u64,
        end: End,
    },
    /// The store has taken the end of this process's latest run of the task.
    Stored {
        id: TaskId,
    },
    /// It is written once it is over. Without a node, it hit a server.
    Fault {
        fault: Fault,
        node: Option<u32>,
        since: Time,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum End {
    Success,
    Error,
    Dropped,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Entry {
    pub process: u32,
    pub at: Time,
    pub event: Event,
}

/// A mechanism that a node does without, to show that the checker misses it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Sabotage {
    WriteAhead,
    TokenChecks,
    LeaseRenewal,
}

#[derive(Serialize, Deserialize)]
pub struct Launch {
    pub urls: Vec<String>,
    pub journal: PathBuf,
    pub seed: u64,
    /// How many tasks a `submit_all` has.
    pub burst: u64,
    pub sabotage: Option<Sabotage>,
}

pub fn now() -> Time {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis().try_into().unwrap()
}

/// Entries go to the director through a socket, so that none is lost to a kill or to a full disk.
#[derive(Clone)]
pub struct Journal(Arc<UnixDatagram>);

impl Journal {
    pub fn open(socket: &Path) -> Self {
        let journal = UnixDatagram::unbound().unwrap();
        journal.connect(socket).unwrap();
        Self(journal.into())
    }

    pub fn note(&self, event: Event) {
        let entry = Entry { process: std::process::id(), at: now(), event };
        self.0.send(&serde_json::to_vec(&entry).unwrap()).unwrap();
    }
}
