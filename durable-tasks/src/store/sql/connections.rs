//! Connections, and transactions on them.
//!
//! A connection is used again only after its transaction has ended. One whose future is dropped,
//! at any point, is closed, and so never goes back to a pool inside a transaction.

use std::sync::Mutex;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use sqlx::pool::{PoolConnection, PoolOptions};
use sqlx::{ConnectOptions, Connection, Pool};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::dialect::Options;
use super::{Dialect, Failure, Purpose, Result, Scope, Session};
use crate::store::{LONGEST_COUNT, SLOWEST_BYTES_PER_SECOND, StoreError};
use crate::sync::lock;

pub(crate) enum Source<D: Dialect> {
    Url(Options<D>),
    /// The application's pool, and the Tokio runtime that drives its connections.
    Pool(Pool<D>, Handle),
}

impl<D: Dialect> Clone for Source<D> {
    fn clone(&self) -> Self {
        match self {
            Self::Url(options) => Self::Url(options.clone()),
            Self::Pool(pool, host) => Self::Pool(pool.clone(), host.clone()),
        }
    }
}

impl<D: Dialect> Source<D> {
    /// Read again for each connection, since an application may rotate its pool's password.
    pub fn options(&self) -> Options<D> {
        D::own_options(match self {
            Self::Url(options) => options.clone(),
            Self::Pool(pool, _) => (*pool.connect_options()).clone(),
        })
        .disable_statement_logging()
    }

    /// For a pool of one connection that has the application's hooks, such as `after_connect`.
    pub fn pool_options(&self) -> PoolOptions<D> {
        let options = match self {
            Self::Url(_) => PoolOptions::new(),
            Self::Pool(pool, _) => pool.options().clone(),
        };
        options.max_connections(1).min_connections(0).max_lifetime(None).idle_timeout(None)
    }

    /// A connection outside any pool, driven by the calling thread.
    pub async fn connect(&self, timeout: Duration) -> Result<D::Connection> {
        let connecting = async {
            let connection = match self {
                Self::Url(_) => self.options().connect().await,
                Self::Pool(..) => {
                    let pool = self.pool_options().connect_lazy_with(self.options());
                    pool.acquire().await.map(PoolConnection::detach)
                }
            };
            let mut connection = connection.map_err(Failure::of::<D>)?;
            D::prepare(&mut connection, timeout).await?;
            Ok(connection)
        };
        tokio::time::timeout(timeout, connecting).await.map_err(|_| StoreError::silent(timeout))?
    }
}

pub(crate) struct Connections<D: Dialect> {
    pub source: Source<D>,
    pub scope: Scope,
    pub timeout: Duration,
    idle: Mutex<Vec<D::Connection>>,
    looks: Semaphore,
    /// Apart, so that long reads don't hold up those that running tasks depends on.
    scans: Semaphore,
    searches: Semaphore,
}

impl<D: Dialect> Connections<D> {
    pub fn new(source: Source<D>, scope: Scope, timeout: Duration, first: D::Connection) -> Self {
        let [looks, scans, searches] = [2, 1, 1].map(Semaphore::new);
        Self { source, scope, timeout, idle: vec![first].into(), looks, scans, searches }
    }

    /// Commits what `work` does, unless it fails.
    pub async fn transact<T>(
        &self,
        purpose: Purpose,
        work: impl for<'a> FnOnce(Session<'a, D>) -> BoxFuture<'a, Result<T>>,
    ) -> Result<T> {
        let (_turn, bytes) = match purpose {
            Purpose::Write(bytes) => (None, bytes),
            Purpose::Scan => (self.scans.acquire().await.ok(), 0),
            Purpose::Search => (self.searches.acquire().await.ok(), 0),
            Purpose::Look | Purpose::Peek => (self.looks.acquire().await.ok(), 0),
        };
        let transfer = Duration::from_secs((bytes / SLOWEST_BYTES_PER_SECOND) as u64);
        let counting = if purpose == Purpose::Scan { LONGEST_COUNT } else { Duration::ZERO };
        let begin = D::begin(purpose, self.timeout * 2 + transfer + counting);

        let mut loan = self.borrow(purpose).await?;
        let connection = loan.connection()?;
        let result = match Session::begin(connection, &self.scope, &begin).await {
            Ok(session) => work(session).await,
            Err(failure) => Err(failure),
        };
        let ending = match &result {
            Ok(_) => "COMMIT",
            Err(failure) if failure.discredits_the_connection() => {
                self.distrust();
                return result;
            }
            Err(_) => "ROLLBACK",
        };
        match D::script(connection, &D::end(purpose, ending)).await {
            Ok(_) => self.give_back(loan),
            Err(failure) if result.is_ok() => {
                return Err(StoreError::from(failure).in_doubt(true).into());
            }
            Err(_) => {}
        }
        result
    }

    /// Runs statements that are a transaction by themselves.
    pub async fn script(&self, sql: &str) -> Result<()> {
        let _turn = self.looks.acquire().await;
        let mut loan = self.borrow(Purpose::Look).await?;
        D::script(loan.connection()?, sql).await?;
        self.give_back(loan);
        Ok(())
    }

    /// After one has failed, the others are likely to be as broken, or to lead to the same old primary.
    pub fn distrust(&self) {
        lock(&self.idle).clear();
    }

    pub async fn close(&self) {
        let idle = std::mem::take(&mut *lock(&self.idle));
        join_all(idle.into_iter().map(Connection::close)).await;
    }

    /// Writes never use the application's pool: with all of its connections taken, or every thread
    /// of its runtime blocked, leases must still be renewed.
    async fn borrow(&self, purpose: Purpose) -> Result<Loan<D>> {
        match (&self.source, purpose) {
            (Source::Url(_), _) | (_, Purpose::Write(_)) => {
                let idle = lock(&self.idle).pop();
                Ok(Loan::Own(match idle {
                    Some(connection) => connection,
                    None => self.source.connect(self.timeout).await?,
                }))
            }
            (Source::Pool(pool, host), _) => {
                // A connection that was opened on our thread would die with it, inside their pool.
                let (acquiring, timeout) = (pool.acquire(), self.timeout);
                let acquiring =
                    host.spawn(async move { tokio::time::timeout(timeout, acquiring).await });
                let acquired = acquiring.await.ok().and_then(Result::ok);
                let acquired = acquired.unwrap_or(Err(sqlx::Error::PoolTimedOut));
                let connection = Some(acquired.map_err(Failure::of::<D>)?);
                Ok(Loan::Pooled(Pooled { connection, is_clean: false, host: host.clone() }))
            }
        }
    }

    fn give_back(&self, loan: Loan<D>) {
        match loan {
            Loan::Own(connection) => lock(&self.idle).push(connection),
            Loan::Pooled(mut pooled) => pooled.is_clean = true,
        }
    }
}

enum Loan<D: Dialect> {
    Own(D::Connection),
    Pooled(Pooled<D>),
}

impl<D: Dialect> Loan<D> {
    fn connection(&mut self) -> Result<&mut D::Connection, StoreError> {
        match self {
            Self::Own(connection) => Ok(connection),
            Self::Pooled(pooled) => {
                pooled.connection.as_deref_mut().ok_or_else(StoreError::not_opened)
            }
        }
    }
}

struct Pooled<D: Dialect> {
    connection: Option<PoolConnection<D>>,
    /// Otherwise it is closed on drop.
    is_clean: bool,
    host: Handle,
}

impl<D: Dialect> Drop for Pooled<D> {
    fn drop(&mut self) {
        // The pool spawns its upkeep here, which may open connections.
        let _on_their_runtime = self.host.enter();
        drop(self.connection.take().filter(|_| !self.is_clean).map(PoolConnection::detach));
    }
}
