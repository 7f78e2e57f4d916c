//! The embedded store: one SQLite file, which the processes of one machine may share.

mod cell;
mod clock;
mod commit;
mod error;
mod group;
mod list;
mod location;
mod open;
mod presence;
mod read;
mod report;
mod row;
mod slot;
mod thread;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use rusqlite::Connection;

pub(crate) use self::clock::Clock;
use self::group::Group;
use self::location::Location;
pub(super) use self::open::{FORMAT_TABLE, MIGRATIONS};
use self::presence::Presence;
use self::thread::ConnectionThread;
use super::format::Migrations;
use super::{
    Count, Identity, Migration, Outcome, Page, Query, Report, Store, StoreError, Survey, Write,
};
use crate::record::{NodeId, Timestamp};

pub(crate) struct SqliteStore {
    location: Location,
    clock: Clock,
    migrations: Migrations,
    opened: Option<Opened>,
}

struct Opened {
    scope: Arc<Scope>,
    writer: ConnectionThread,
    group: Arc<Group>,
    /// For the short reads that running tasks depends on.
    reader: ConnectionThread,
    /// For reads that grow with the table, which must not hold up the others.
    scanner: ConnectionThread,
    /// For the lists that may, which must not wait for a count either.
    lister: ConnectionThread,
}

/// What every statement is made in the name of.
struct Scope {
    namespace: String,
    node: NodeId,
    format: u32,
    presence: Option<Presence>,
    clock: Clock,
}

impl SqliteStore {
    pub fn new(after_scheme: &str, further: &[Migration]) -> Result<Self, StoreError> {
        Ok(Self {
            location: Location::parse(after_scheme)?,
            clock: Clock::default(),
            migrations: Migrations::new(MIGRATIONS, further),
            opened: None,
        })
    }

    pub fn in_memory(clock: Clock) -> Self {
        let migrations = Migrations::new(MIGRATIONS, &[]);
        Self { location: Location::Memory, clock, migrations, opened: None }
    }

    async fn on<T: Send + 'static>(
        &self,
        thread: fn(&Opened) -> &ConnectionThread,
        work: impl FnOnce(&mut Connection, &Scope) -> error::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let opened = self.opened.as_ref().ok_or_else(StoreError::not_opened)?;
        let scope = Arc::clone(&opened.scope);
        thread(opened).call(move |connection| work(connection, &scope)).await
    }
}

impl Opened {
    fn new(
        location: &Location,
        migrations: &Migrations,
        identity: Identity,
        clock: Clock,
        timeout: Duration,
    ) -> error::Result<Self> {
        let writer = open::writer(location, migrations, &identity, timeout)?;
        let Identity { namespace, node, is_a_visitor, .. } = identity;
        let writer = ConnectionThread::spawn("sqlite-writer", writer)?;
        let (reader, scanner, lister, presence) = match location {
            // A database in memory belongs to one connection.
            Location::Memory => (writer.clone(), writer.clone(), writer.clone(), None),
            Location::File(path) => (
                ConnectionThread::spawn("sqlite-reader", open::connect(path)?)?,
                ConnectionThread::spawn("sqlite-scanner", open::connect(path)?)?,
                ConnectionThread::spawn("sqlite-lister", open::connect(path)?)?,
                (!is_a_visitor).then(|| Presence::announce(path, node)).transpose().map_err(
                    |error| {
                        StoreError::misconfigured(format!(
                            "can't lock a file in the folder {}-nodes ({error}); \
                         this user must be able to create and write that folder",
                            path.display()
                        ))
                    },
                )?,
            ),
        };
        let format = migrations.latest();
        let scope = Arc::new(Scope { namespace, node, format, presence, clock });
        Ok(Self { scope, writer, group: Arc::default(), reader, scanner, lister })
    }
}

#[async_trait]
impl Store for SqliteStore {
    fn label(&self) -> String {
        self.location.label()
    }

    fn is_local(&self) -> bool {
        true
    }

    fn takes_two_commits(&self) -> bool {
        self.location != Location::Memory
    }

    async fn open(&mut self, identity: Identity, timeout: Duration) -> Result<(), StoreError> {
        let (location, migrations) = (self.location.clone(), self.migrations.clone());
        let clock = self.clock.clone();
        let opening = move || Opened::new(&location, &migrations, identity, clock, timeout);
        let opened = tokio::task::spawn_blocking(opening)
            .await
            .map_err(|error| StoreError::unavailable(format!("opening was cut short: {error}")))?;
        self.opened = Some(opened.map_err(|failure| failure.0)?);
        Ok(())
    }

    async fn commit(&self, writes: Arc<[Write]>) -> Result<Vec<Outcome>, StoreError> {
        let group = Arc::clone(&self.opened.as_ref().ok_or_else(StoreError::not_opened)?.group);
        let answer = group.join(writes);
        let committing = move |db: &mut Connection, scope: &Scope| {
            group.commit_all(db, scope);
            Ok(())
        };
        // An earlier call may take this batch along, and then this one isn't waited for.
        tokio::select! {
            biased;
            answer = answer => answer.unwrap_or_else(|_| Err(thread::closed())),
            Err(error) = self.on(|it| &it.writer, committing) => Err(error),
        }
    }

    async fn survey(&self) -> Result<Survey, StoreError> {
        self.on(|it| &it.reader, read::survey).await
    }

    async fn find(&self, query: Query) -> Result<Page, StoreError> {
        let thread: fn(&Opened) -> &ConnectionThread =
            if query.filter.may_read_far() { |it| &it.lister } else { |it| &it.reader };
        self.on(thread, move |db, scope| read::find(db, scope, &query)).await
    }

    async fn reports(&self) -> Result<Vec<Report>, StoreError> {
        self.on(|it| &it.reader, |db, scope| Ok(report::all(db, scope)?)).await
    }

    async fn counts(&self) -> Result<Vec<Count>, StoreError> {
        self.on(|it| &it.scanner, read::counts).await
    }

    async fn finish_time(&self, nth: u64) -> Result<Option<Timestamp>, StoreError> {
        self.on(|it| &it.scanner, move |db, scope| read::finish_time(db, scope, nth)).await
    }

    async fn close(&self) {
        let withdraw = |connection: &mut Connection, scope: &Scope| {
            let Some(presence) = &scope.presence else { return Ok(()) };
            presence.withdraw();
            let mut gone = presence.dead_nodes();
            gone.insert(scope.node);
            read::forget_nodes_without_leases(connection, scope, &mut gone)
        };
        // On the writer, so that it follows every commit. A file left behind is removed later.
        let _ = self.on(|it| &it.writer, withdraw).await;
        if let Some(opened) = &self.opened {
            // The last connection to close folds the log into the database file.
            for thread in [&opened.lister, &opened.scanner, &opened.reader, &opened.writer] {
                thread.close().await;
            }
        }
    }
}
