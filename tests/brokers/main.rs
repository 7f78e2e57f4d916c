//! Kafka and RocketMQ: their conformance, and the chain with one of them in it.

#![cfg(unix)]

mod access;
mod conformance;
mod dead_letters;
mod faults;
mod messages;
mod outages;
mod rocketmq_cluster;
mod routing;

use std::time::Duration;

use durable_tasks::Builder;
use support::fleet::Fleet;
use support::probe::numbered;
use support::{Backend, Topic, secs};

/// For tests that aren't about deadlines. A busy JVM can be silent for seconds.
const PATIENT: Duration = secs(20);

fn fleet(backend: &Backend) -> Fleet {
    Fleet::new(env!("CARGO_BIN_EXE_test-node"), backend)
}

/// A node with no store yet.
fn on_broker(url: &str, backend: &Backend) -> Builder {
    backend.builder_without_store().store(url).store_timeout(PATIENT)
}

fn chain(topic: &Topic, backend: &Backend) -> Builder {
    on_broker(&topic.url, backend).store(&backend.url)
}

/// As another service would write it.
fn message(name: &str, n: u64) -> String {
    format!(r#"{{"taskClass":"{name}","taskData":{}}}"#, numbered(n))
}
