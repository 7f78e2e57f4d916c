//! The connection to the server, made again, with every check, whenever it is lost.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Client, Cmd, FromRedisValue, InfoDict, RedisError, RedisResult,
};

use super::scripts::{self, Script};
use super::{checks, error};
use crate::store::format::{Format, Migrations};
use crate::store::{StoreError, StoreErrorKind};
use crate::sync::lock;

pub(super) struct Link {
    client: Client,
    label: String,
    migrations: Migrations,
    format_key: String,
    timeout: Duration,
    current: Mutex<Option<MultiplexedConnection>>,
    connecting: tokio::sync::Mutex<()>,
    warned: AtomicBool,
}

impl Link {
    pub fn new(
        client: Client,
        label: String,
        migrations: Migrations,
        prefix: &str,
        timeout: Duration,
    ) -> Self {
        Self {
            client,
            label,
            migrations,
            format_key: format!("{prefix}format"),
            timeout,
            current: Mutex::default(),
            connecting: tokio::sync::Mutex::default(),
            warned: AtomicBool::default(),
        }
    }

    pub async fn call<T: FromRedisValue>(
        &self,
        script: &Script,
        arguments: impl Fn(&mut Cmd),
    ) -> Result<T, StoreError> {
        let mut connection = self.connection().await?;
        let mut distrust = Distrust(Some(self));
        let result = script.call(&mut connection, &self.format_key, arguments).await;
        let result = result.map_err(|error| self.explain(&error));
        if result.as_ref().err().is_none_or(|error| error.kind() == StoreErrorKind::Full) {
            distrust.0 = None;
        }
        result
    }

    pub async fn connection(&self) -> Result<MultiplexedConnection, StoreError> {
        if let Some(connection) = lock(&self.current).clone() {
            return Ok(connection);
        }
        let _one_at_a_time = self.connecting.lock().await;
        if let Some(connection) = lock(&self.current).clone() {
            return Ok(connection);
        }
        // No write has been sent yet, whatever goes wrong here.
        let connection = self.connect().await.map_err(|error| error.in_doubt(false))?;
        Ok(lock(&self.current).insert(connection).clone())
    }

    pub fn disconnect(&self) {
        lock(&self.current).take();
    }

    async fn connect(&self) -> Result<MultiplexedConnection, StoreError> {
        let mut connection =
            tokio::time::timeout(self.timeout, self.greet()).await.map_err(|_| {
                StoreError::unavailable(format!(
                    "the server didn't answer within {:?}; check that it is up and can be reached, \
                 and that the scheme is rediss:// exactly if it uses TLS",
                    self.timeout
                ))
            })??;
        while let Some((body, from, to)) = self.next_migration(&mut connection).await? {
            tracing::info!(version = to.version, "migrating the Redis store");
            let script = scripts::migration(body);
            self.in_time(script.call::<()>(&mut connection, &self.format_key, |command| {
                command.arg(from.version).arg(to.version).arg(to.min_version);
            }))
            .await?;
        }
        Ok(connection)
    }

    async fn greet(&self) -> Result<MultiplexedConnection, StoreError> {
        // The client's own limits, 500 ms for a reply, would undercut the runtime's deadline.
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let connecting = self.client.get_multiplexed_async_connection_with_config(&config);
        let mut connection = connecting.await.map_err(|error| self.explain(&error))?;
        let info = match redis::cmd("INFO").query_async::<InfoDict>(&mut connection).await {
            Ok(info) => Some(info),
            Err(error) if matches!(error.code(), Some("NOPERM" | "ERR")) => None,
            Err(error) => return Err(self.explain(&error)),
        };
        info.as_ref().map_or(Ok(()), checks::refuse_if_unfit)?;
        if !self.warned.swap(true, Ordering::Relaxed) {
            checks::warn_if_forgetful(info.as_ref(), &self.label);
        }
        Ok(connection)
    }

    async fn next_migration(
        &self,
        connection: &mut MultiplexedConnection,
    ) -> Result<Option<(&'static str, Format, Format)>, StoreError> {
        let inspecting = scripts::INSPECT.call(connection, &self.format_key, |_| {});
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
