//! Connections on which the commonest batches take one round trip, as one prepared statement with no
//! transaction around it. Each needs a session of its own, so behind a pooler there are none.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use sqlx::postgres::{PgConnection, PgDatabaseError, PgRow, PgSeverity};
use sqlx::{AssertSqlSafe, Connection, Executor, Postgres, Row as _};
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use uuid::Uuid;

use super::arguments::Statement;
use super::{BY_INDEX, LOCK_TIMEOUT, lease, plain, pooler};
use crate::store::sql::{self, Connections, Failure, Row, Shortcut};
use crate::store::{Claim, Outcome, StoreError, Take, Write};
use crate::sync::lock;

/// One for each commit that may be under way.
const MOST_CONNECTIONS: usize = 2;
const CONNECT_AT_MOST_EVERY: Duration = Duration::from_secs(1);
/// A firewall may have forgotten a connection that was idle for longer, and a write on it would hang.
const TRUSTED_FOR: Duration = Duration::from_secs(10);

pub(super) struct Express {
    connections: Arc<Connections<Postgres>>,
    berth: Arc<Berth>,
    keeper: AbortHandle,
}

#[derive(Default)]
struct Berth {
    /// Each with the time of its last use.
    idle: Mutex<Vec<(PgConnection, Instant)>>,
    /// The idle ones, and those in use.
    open: AtomicUsize,
    /// A commit has gone without one.
    wanted: Notify,
}

/// Unless the connection is given back, it is lost, and the others are likely to be as broken, or to
/// lead to the same old primary.
struct Loan<'a>(Option<&'a Express>);

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        if let Some(Express { connections, berth, .. }) = self.0 {
            berth.open.fetch_sub(1, Ordering::Relaxed);
            berth.empty();
            connections.distrust();
        }
    }
}

impl Berth {
    /// Returns whether there may ever be a connection.
    async fn add(&self, connections: &Connections<Postgres>) -> bool {
        let connected = tokio::time::timeout(connections.timeout, connect(connections)).await;
        let is_pooled = matches!(connected, Ok(Ok(None)));
        if let Ok(Ok(Some(connection))) = connected {
            self.open.fetch_add(1, Ordering::Relaxed);
            lock(&self.idle).push((connection, Instant::now()));
        }
        !is_pooled
    }

    fn empty(&self) -> Vec<(PgConnection, Instant)> {
        let idle = std::mem::take(&mut *lock(&self.idle));
        self.open.fetch_sub(idle.len(), Ordering::Relaxed);
        idle
    }
}

async fn connect(connections: &Connections<Postgres>) -> sqlx::Result<Option<PgConnection>> {
    let source = &connections.source;
    let options = source.options().statement_cache_capacity(8);
    let Some(pool) = pooler::connect_directly(source.pool_options(), options).await? else {
        return Ok(None);
    };
    let mut connection = pool.acquire().await?.detach();
    // Not as start-up options, which the application's `after_connect` hook would override.
    let patience = (connections.timeout * 2).as_millis().min(i32::MAX as u128);
    let settings = format!(
        "SET default_transaction_isolation = 'read committed'; SET plan_cache_mode = force_generic_plan;
         SET lock_timeout = {LOCK_TIMEOUT}; SET statement_timeout = {patience}; {}",
        BY_INDEX.map(|setting| format!("SET {setting} = off;")).concat()
    );
    connection.execute(AssertSqlSafe(settings)).await?;
    Ok(Some(connection))
}

impl Express {
    /// Only the first connection is waited for. While a later one is being made, writes go without.
    pub async fn open(connections: &Arc<Connections<Postgres>>) -> Self {
        let (connections, berth) = (Arc::clone(connections), Arc::new(Berth::default()));
        let mut is_direct = berth.add(&connections).await;
        let (their_connections, their_berth) = (Arc::clone(&connections), Arc::clone(&berth));
        let keeper = tokio::spawn(async move {
            while is_direct {
                their_berth.wanted.notified().await;
                if their_berth.open.load(Ordering::Relaxed) < MOST_CONNECTIONS {
                    is_direct = their_berth.add(&their_connections).await;
                    tokio::time::sleep(CONNECT_AT_MOST_EVERY).await;
                }
            }
        });
        Self { connections, berth, keeper: keeper.abort_handle() }
    }

    /// `None` if the statement has changed nothing, and its writes must go the usual way. That also
    /// finds out what to do about an error.
    async fn run(&self, statement: Statement) -> Option<Result<Vec<PgRow>, StoreError>> {
        let (mut connection, used_at) = lock(&self.berth.idle).pop()?;
        let mut loan = Loan(Some(self));
        if used_at.elapsed() > TRUSTED_FOR {
            tokio::time::timeout(self.connections.timeout / 4, connection.ping())
                .await
                .ok()?
                .ok()?;
        }
        let rows = match statement.fetch_prepared(&mut connection).await {
            Ok(rows) => Some(Ok(rows)),
            Err(error) if has_rolled_back(&error) => match Failure::of::<Postgres>(error) {
                failure if failure.discredits_the_connection() => return None,
                _ => None,
            },
            Err(error) => {
                return Some(Err(StoreError::from(Failure::of::<Postgres>(error)).in_doubt(true)));
            }
        };
        lock(&self.berth.idle).push((connection, Instant::now()));
        loan.0 = None;
        rows
    }

    async fn usual(&self, writes: &Arc<[Write]>) -> Result<Vec<Outcome>, StoreError> {
        sql::commit(&self.connections, writes).await.inspect_err(|_| drop(self.berth.empty()))
    }

    async fn plain(&self, writes: &Arc<[Write]>) -> Option<Result<Vec<Outcome>, StoreError>> {
        let statement = plain::statement(&self.connections.scope, writes)?;
        let made = match self.run(statement).await? {
            Ok(rows) => rows.first()?.try_get::<Vec<Uuid>, _>(0).map_err(Failure::of::<Postgres>),
            Err(error) => return Some(Err(error)),
        };
        Some(async { self.outcomes(writes, made?).await }.await.map_err(|it| it.in_doubt(true)))
    }

    async fn outcomes(
        &self,
        writes: &[Write],
        made: Vec<Uuid>,
    ) -> Result<Vec<Outcome>, StoreError> {
        let some_made = (made.len() < writes.len()).then(|| HashSet::<Uuid>::from_iter(made));
        let (mut outcomes, mut left_out) = (Vec::with_capacity(writes.len()), Vec::new());
        for (index, write) in writes.iter().enumerate() {
            let is_made = (some_made.as_ref().zip(write.task()))
                .is_none_or(|(made, id)| made.contains(&Uuid::from_bytes(*id.as_bytes())));
            outcomes.push(match (write, is_made) {
                (Write::Insert(_), true) => Outcome::Inserted { row: None },
                (_, true) => Outcome::Done,
                (_, false) => Outcome::Stale,
            });
            left_out.extend((matches!(write, Write::Insert(_)) && !is_made).then_some(index));
        }
        // Their ids are in use, and the usual way says by whom.
        if !left_out.is_empty() {
            let answers =
                self.usual(&left_out.iter().map(|&it| writes[it].clone()).collect()).await?;
            left_out.into_iter().zip(answers).for_each(|(index, answer)| outcomes[index] = answer);
        }
        Ok(outcomes)
    }

    async fn claim(&self, claim: &Claim) -> Option<Result<Vec<Outcome>, StoreError>> {
        let Claim { takes, max_bytes, .. } = claim;
        let statement = lease::statement(&self.connections.scope, claim, takes, *max_bytes);
        Some(self.run(statement).await?.and_then(|rows| {
            let records = rows.into_iter().map(|row| sql::record(&Row::<Postgres>(row)));
            let records = records.collect::<sql::Result<Vec<_>>>();
            let mut records = records.map_err(|it| StoreError::from(it).in_doubt(true))?;
            sql::sort_by_take(&mut records, takes);
            Ok(vec![Outcome::Claimed(records)])
        }))
    }
}

/// A fatal error, such as the server's shutdown, may come after the commit.
fn has_rolled_back(error: &sqlx::Error) -> bool {
    let error = error.as_database_error().and_then(|it| it.try_downcast_ref::<PgDatabaseError>());
    error.is_some_and(|error| error.severity() == PgSeverity::Error)
}

#[async_trait]
impl Shortcut for Express {
    async fn commit(&self, writes: &Arc<[Write]>) -> Result<Vec<Outcome>, StoreError> {
        let quickly = match &**writes {
            _ if lock(&self.berth.idle).is_empty() => {
                self.berth.wanted.notify_one();
                None
            }
            [Write::Claim(claim)] if claim.takes.iter().all(Take::is_plain) => {
                self.claim(claim).await
            }
            _ => self.plain(writes).await,
        };
        match quickly {
            Some(outcomes) => outcomes,
            None => self.usual(writes).await,
        }
    }

    async fn close(&self) {
        self.keeper.abort();
        for (connection, _) in self.berth.empty() {
            let _ = connection.close().await;
        }
    }
}

impl Drop for Express {
    fn drop(&mut self) {
        self.keeper.abort();
    }
}
