//! Finding the one server that takes a namespace's writes.
//!
//! All of a namespace's keys are in one slot, so a cluster too needs only one connection. The
//! client's own cluster and Sentinel layers would resend writes, and skip our checks of a server.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, FromRedisValue, RedisError, Value};

use super::address::{Address, Endpoint, Topology};
use super::error;
use crate::store::{StoreError, StoreErrorKind};
use crate::sync::lock;

/// Enough that one is still there, and few enough to ask at once.
const MAX_LEARNT: usize = 8;
const FORGET_AFTER: Duration = Duration::from_secs(30);

pub(super) struct Locator {
    pub address: Address,
    /// Any key of the namespace.
    key: String,
    /// Some servers of the cluster, which can be asked when all that the URL lists are gone.
    learnt: Mutex<Vec<Endpoint>>,
    /// The latest failover that a sentinel has told of: its epoch, the primary since, and when.
    latest: Mutex<Option<(u64, Endpoint, Instant)>>,
}

impl Locator {
    pub fn new(address: Address, key: String) -> Self {
        Self { address, key, learnt: Mutex::default(), latest: Mutex::default() }
    }

    /// For when the primary can't be used. Sentinels that are set up anew count epochs from zero, so
    /// one that none has named for long is given up.
    pub fn doubt_primary(&self) {
        lock(&self.latest).take_if(|(_, _, told_at)| told_at.elapsed() > FORGET_AFTER);
    }

    /// Asks all hosts at once, so that a frozen one costs nothing.
    pub async fn primary(&self) -> Result<Endpoint, StoreError> {
        let mut hosts = [&self.address.hosts[..], &lock(&self.learnt)].concat();
        hosts.sort();
        hosts.dedup();
        let mut answers: FuturesUnordered<_> = hosts.iter().map(|host| self.ask(host)).collect();
        let mut failure = error::unexpected_reply();
        while let Some(answer) = answers.next().await {
            match answer {
                Ok(primary) => return Ok(primary),
                Err(_) if failure.kind() == StoreErrorKind::Misconfigured => {}
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    pub async fn ask(&self, host: &Endpoint) -> Result<Endpoint, StoreError> {
        match &self.address.topology {
            Topology::Standalone => Ok(host.clone()),
            Topology::Cluster => self.ask_cluster(host).await,
            Topology::Sentinel { service, access } => {
                let (epoch, primary) =
                    ask_sentinel(&access.client(host)?, service).await.map_err(|error| {
                        let message = format!(
                            "asking a sentinel for {service:?}, with any sentinel_password: {error}"
                        );
                        StoreError::new(error.kind(), message)
                    })?;
                // One that is cut off with the old primary goes on naming that.
                let mut latest = lock(&self.latest);
                let newer = latest.take().filter(|known| known.0 > epoch).unwrap_or((
                    epoch,
                    primary,
                    Instant::now(),
                ));
                Ok(latest.insert(newer).1.clone())
            }
        }
    }

    async fn ask_cluster(&self, host: &Endpoint) -> Result<Endpoint, StoreError> {
        let mut connection = connect(&self.address.access.client(host)?).await?;
        let mut question = redis::pipe();
        question.cmd("CLUSTER").arg("KEYSLOT").arg(&self.key).cmd("CLUSTER").arg("SLOTS");
        let (slot, ranges): (i64, Vec<Vec<Value>>) =
            question.query_async(&mut connection).await.map_err(explain)?;
        let servers = ranges.iter().find_map(|range| match &range[..] {
            [Value::Int(first), Value::Int(last), servers @ ..] => {
                (*first..=*last).contains(&slot).then_some(servers)
            }
            _ => None,
        });
        // An endpoint that is left out means the host that was asked.
        let endpoint = |server: &Value| match server.as_sequence()? {
            [name, Value::Int(port), ..] => {
                let name = String::from_redis_value_ref(name).ok().filter(|it| !it.is_empty());
                Some((name.unwrap_or_else(|| host.0.clone()), u16::try_from(*port).ok()?))
            }
            _ => None,
        };
        let primary = servers.and_then(<[_]>::first).and_then(endpoint).ok_or_else(|| {
            StoreError::unavailable(format!(
                "no node of the cluster serves slot {slot}; check it with redis-cli --cluster check"
            ))
        })?;
        let others: HashSet<_> = ranges.iter().flatten().filter_map(endpoint).collect();
        *lock(&self.learnt) = others.into_iter().take(MAX_LEARNT).collect();
        Ok(primary)
    }
}

/// The epoch is asked first, so that the address is never older than it.
async fn ask_sentinel(sentinel: &Client, service: &str) -> Result<(u64, Endpoint), StoreError> {
    let mut question = redis::pipe();
    for what in ["MASTER", "GET-MASTER-ADDR-BY-NAME"] {
        question.cmd("SENTINEL").arg(what).arg(service);
    }
    let (details, primary): (HashMap<String, String>, Endpoint) =
        question.query_async(&mut connect(sentinel).await?).await.map_err(explain)?;
    let epoch = details.get("config-epoch").and_then(|epoch| epoch.parse().ok());
    Ok((epoch.unwrap_or_default(), primary))
}

pub(super) async fn connect(client: &Client) -> Result<MultiplexedConnection, StoreError> {
    // The client's own limits, 500 ms for a reply, would undercut the runtime's deadline.
    let config =
        AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    client.get_multiplexed_async_connection_with_config(&config).await.map_err(explain)
}

/// No script has run yet, so no format is in question.
fn explain(error: RedisError) -> StoreError {
    let first = error.clone().into_server_errors().and_then(|errors| errors.first().cloned());
    error::explain(&first.map_or(error, |(_, error)| error.into()), 0)
}
