//! Processes and servers are killed, frozen, filled and cut off.

#![cfg(unix)]

mod crashes;
mod leases;
mod redis_access;
mod redis_failover;
mod server_outages;
mod sharing;
mod slow_link;
mod sqlite_outages;

use std::time::Duration;

use support::fleet::{Fleet, NodeSettings};
use support::{Backend, secs};

/// Short, so that tests can outlast several, yet long enough to renew on a loaded machine.
const LEASE: Duration = secs(1);

fn fleet(backend: &Backend) -> Fleet {
    Fleet::new(env!("CARGO_BIN_EXE_test-node"), backend)
}

fn short_lease() -> NodeSettings {
    NodeSettings { lease: Some(LEASE), ..NodeSettings::default() }
}
