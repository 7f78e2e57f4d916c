//! The connection to the server, made again, with every check, whenever it is lost.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{Client, Cmd, FromRedisValue, InfoDict, RedisError, RedisResult};
use tokio::sync::watch;

use super::address::{Address, Endpoint, Topology};
use super::primary::{self, Locator};
use super::scripts::{self, Script};
use super::{checks, error};
use crate::store::format::{Format, Migrations};
use crate::store::{StoreError, StoreErrorKind};
use crate::sync::lock;

const ASK_A_SENTINEL_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Link {
    locator: Locator,
    migrations: Migrations,
    is_a_visitor: bool,
    /// What each script declares.
    keys: Vec<String>,
    timeout: Duration,
    current: Mutex<Option<(Endpoint, MultiplexedConnection)>>,
    connecting: tokio::sync::Mutex<()>,
    /// The server of the latest connection.
    pub server: watch::Sender<Option<Client>>,
    warned: AtomicBool,
}

impl Link {
    pub fn new(
        address: Address,
        migrations: Migrations,
        prefix: &str,
        is_a_visitor: bool,
        timeout: Duration,
    ) -> Arc<Self> {
        let mut keys = vec![format!("{prefix}format")];
        if let Topology::Cluster = address.topology {
            // While a slot moves, a script would stop halfway, at the first key that has left. One
            // that declares a missing key is refused before it starts.
            keys.push(format!("{prefix}never-set"));
        }
        let has_sentinels = matches!(address.topology, Topology::Sentinel { .. });
        let link = Arc::new(Self {
            locator: Locator::new(address, format!("{prefix}format")),
            migrations,
            is_a_visitor,
            keys,
            timeout,
            current: Mutex::default(),
            connecting: tokio::sync::Mutex::default(),
            server: watch::Sender::default(),
            warned: AtomicBool::default(),
        });
        if has_sentinels {
            tokio::spawn(follow_sentinels(Arc::downgrade(&link)));
        }
        link
    }

    pub async fn call<T: FromRedisValue>(
        &self,
        script: &Script,
        arguments: impl Fn(&mut Cmd),
    ) -> Result<T, StoreError> {
        let mut connection = self.connection().await?;
        let mut distrust = Distrust(Some(self));
        let result = script.call(&mut connection, &self.keys, arguments).await;
        let result = result.map_err(|error| self.explain(&error));
        if result.as_ref().err().is_none_or(|error| error.kind() == StoreErrorKind::Full) {
            distrust.0 = None;
        }
        result
    }

    pub async fn connection(&self) -> Result<MultiplexedConnection, StoreError> {
        if let Some((_, connection)) = lock(&self.current).clone() {
            return Ok(connection);
        }
        let _one_at_a_time = self.connecting.lock().await;
        if let Some((_, connection)) = lock(&self.current).clone() {
            return Ok(connection);
        }
        // No write has been sent yet, whatever goes wrong here.
        let connected = self.connect().await.inspect_err(|_| self.locator.doubt_primary());
        let connected = connected.map_err(|error| error.in_doubt(false))?;
        Ok(lock(&self.current).insert(connected).1.clone())
    }

    pub fn disconnect(&self) {
        lock(&self.current).take();
    }

    async fn connect(&self) -> Result<(Endpoint, MultiplexedConnection), StoreError> {
        let (endpoint, client, mut connection) =
            tokio::time::timeout(self.timeout, self.greet()).await.map_err(|_| {
                StoreError::unavailable(format!(
                    "the server didn't answer within {:?}; check that it is up and can be reached, \
                 and that the scheme is rediss:// exactly if it uses TLS",
                    self.timeout
                ))
            })??;
        while let Some((body, from, to)) = self.next_migration(&mut connection).await? {
            if self.is_a_visitor {
                return Err(self.migrations.forbidden(from, true));
            }
            tracing::info!(version = to.version, "migrating the Redis store");
            let script = scripts::migration(body);
            self.in_time(script.call::<()>(&mut connection, &self.keys, |command| {
                command.arg(from.version).arg(to.version).arg(to.min_version);
            }))
            .await?;
        }
        self.server.send_replace(Some(client));
        Ok((endpoint, connection))
    }

    async fn greet(&self) -> Result<(Endpoint, Client, MultiplexedConnection), StoreError> {
        let Address { access, topology, label, .. } = &self.locator.address;
        let endpoint = self.locator.primary().await?;
        let client = access.client(&endpoint)?;
        let mut connection = primary::connect(&client).await?;
        let info = match redis::cmd("INFO").query_async::<InfoDict>(&mut connection).await {
            Ok(info) => Some(info),
            Err(error) if matches!(error.code(), Some("NOPERM" | "ERR")) => None,
            Err(error) => return Err(self.explain(&error)),
        };
        info.as_ref().map_or(Ok(()), |info| checks::refuse_if_unfit(info, topology))?;
        if !self.warned.swap(true, Ordering::Relaxed) {
            checks::warn_if_forgetful(info.as_ref(), label);
        }
        Ok((endpoint, client, connection))
    }

    async fn next_migration(
        &self,
        connection: &mut MultiplexedConnection,
    ) -> Result<Option<(&'static str, Format, Format)>, StoreError> {
        let inspecting = scripts::INSPECT.call(connection, &self.keys, |_| {});
        let (version, min_version, denied): (u32, u32, Vec<String>) =
            self.in_time(inspecting).await?;
        if !denied.is_empty() {
            return Err(StoreError::misconfigured(format!(
                "this user has no permission for {} on the namespace's keys; {}",
                denied.join(", "),
                error::ACL_RULES
            )));
        }
        let stored = Format { version, min_version };
        Ok(self.migrations.next(stored)?.map(|(body, next)| (body, stored, next)))
    }

    async fn in_time<T>(
        &self,
        call: impl Future<Output = RedisResult<T>>,
    ) -> Result<T, StoreError> {
        let answer = tokio::time::timeout(self.timeout, call).await;
        answer.map_err(|_| StoreError::silent(self.timeout))?.map_err(|error| self.explain(&error))
    }

    fn explain(&self, error: &RedisError) -> StoreError {
        error::explain(error, self.migrations.latest())
    }
}

/// A primary that has been replaced goes on taking writes, which it will throw away, until a
/// sentinel reaches it. So the sentinels are asked in turn.
async fn follow_sentinels(link: Weak<Link>) {
    for turn in 0_usize.. {
        tokio::time::sleep(ASK_A_SENTINEL_EVERY).await;
        let Some(link) = link.upgrade() else { return };
        let sentinels = &link.locator.address.hosts;
        let asking = link.locator.ask(&sentinels[turn % sentinels.len()]);
        if let Ok(Ok(primary)) = tokio::time::timeout(ASK_A_SENTINEL_EVERY, asking).await {
            lock(&link.current).take_if(|(endpoint, _)| *endpoint != primary);
        }
    }
}

/// Gives up the connection when a call fails, or is dropped for taking too long: a connection to
/// a host that has vanished reports no error for many minutes.
struct Distrust<'a>(Option<&'a Link>);

impl Drop for Distrust<'_> {
    fn drop(&mut self) {
        if let Some(link) = self.0 {
            link.disconnect();
        }
    }
}
