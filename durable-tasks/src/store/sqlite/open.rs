//! Opening a database: its settings and its migrations.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, TransactionBehavior};

use super::error::{Failure, Result};
use super::location::Location;
use crate::store::format::{Format, Migrations};
use crate::store::{Identity, Migration, StoreError, StoreErrorKind};

pub(crate) const FORMAT_TABLE: &str = include_str!("sql/format.sql");
pub(crate) const MIGRATIONS: &[Migration] =
    &[Migration { script: include_str!("sql/migration_1.sql"), locks_out_older: true }];

/// Opens the connection that writes, on a database that it has brought to the latest format.
pub(super) fn writer(
    location: &Location,
    migrations: &Migrations,
    identity: &Identity,
    timeout: Duration,
) -> Result<Connection> {
    let mut connection = match location {
        Location::Memory => keep_plans(Connection::open_in_memory()?)?,
        Location::File(path) => {
            check_path(path)?;
            if !identity.may_migrate && !path.exists() {
                return Err(migrations.forbidden(Format::default(), identity.is_a_visitor).into());
            }
            connect(path)?
        }
    };
    connection.busy_handler(Some(wait_for_lock))?;

    // The switch to WAL fails at once, without asking the busy handler, if another process has
    // the file locked. So the waiting is done here.
    let started = Instant::now();
    loop {
        match check_format(&connection, migrations, identity)
            .and_then(|()| configure(&connection, location))
            .and_then(|()| migrate(&mut connection, migrations))
        {
            Err(Failure(error))
                if error.kind() == StoreErrorKind::Unavailable && started.elapsed() < timeout =>
            {
                sleep(Duration::from_millis(rand::random_range(1..10)));
            }
            result => return result.map(|()| connection),
        }
    }
}

pub(super) fn connect(path: &Path) -> Result<Connection> {
    keep_plans(Connection::open(path)?)
}

/// Otherwise SQLite compiles a statement again for each new value that might change its plan, such as
/// any that is compared with a partial index's column.
fn keep_plans(connection: Connection) -> Result<Connection> {
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    connection.set_prepared_statement_cache_capacity(64);
    Ok(connection)
}

fn check_path(path: &Path) -> Result<()> {
    let problem = match path.parent() {
        Some(folder) if !folder.is_dir() => {
            format!("the folder {} doesn't exist; create it, or correct the URL", folder.display())
        }
        _ if path.is_dir() => "that is a folder; add a file name, such as tasks.db".to_owned(),
        _ => return Ok(()),
    };
    Err(StoreError::misconfigured(problem).into())
}

/// SQLite's own handler backs off to 100 ms between tries, so a busy process could starve another.
/// This one tries often, and gives up after about 100 ms: the committer decides how long to go on.
fn wait_for_lock(tries: i32) -> bool {
    sleep(Duration::from_micros(250));
    tries < 300
}

fn configure(connection: &Connection, location: &Location) -> Result<()> {
    let mode: String = connection.query_row("PRAGMA journal_mode = WAL", [], |row| row.get(0))?;
    if mode != "wal" && *location != Location::Memory {
        let problem = "this file system can't hold a write-ahead log; use a local disk";
        return Err(StoreError::misconfigured(problem).into());
    }
    // A plain fsync on macOS stops at the drive's cache; `fullfsync` does nothing elsewhere.
    // The table's checks are for rows that are written by hand.
    Ok(connection.execute_batch(
        "PRAGMA synchronous = FULL;
         PRAGMA ignore_check_constraints = ON;
         PRAGMA fullfsync = ON;
         PRAGMA temp_store = MEMORY;
         PRAGMA journal_size_limit = 67108864;",
    )?)
}

/// It comes first, so that a database that may not be migrated is left as it was.
fn check_format(connection: &Connection, migrations: &Migrations, who: &Identity) -> Result<()> {
    if who.may_migrate {
        return Ok(());
    }
    let is_a_store = connection.table_exists(None, "durable_tasks_format")?;
    let stored = if is_a_store { stored_format(connection)? } else { Format::default() };
    match migrations.next(stored)? {
        Some(_) => Err(migrations.forbidden(stored, who.is_a_visitor).into()),
        None => Ok(()),
    }
}

fn migrate(connection: &mut Connection, migrations: &Migrations) -> Result<()> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    transaction.execute_batch(FORMAT_TABLE)?;
    while let Some((script, next)) = migrations.next(stored_format(&transaction)?)? {
        transaction.execute_batch(script)?;
        transaction.execute_batch(&next.as_sql())?;
        tracing::info!(version = next.version, "migrating the SQLite store");
    }
    // It needs every column.
    transaction.prepare(include_str!("sql/insert.sql"))?;
    Ok(transaction.commit()?)
}

pub(super) fn stored_format(connection: &Connection) -> Result<Format> {
    Ok(connection
        .prepare_cached("SELECT version, min_version FROM durable_tasks_format")?
        .query_row([], |row| Ok(Format { version: row.get(0)?, min_version: row.get(1)? }))?)
}

#[cfg(test)]
mod tests {
    use rusqlite::StatementStatus;

    use super::*;

    #[test]
    fn a_statement_isnt_compiled_again_for_new_values() {
        let connection = connect(Path::new(":memory:")).unwrap();
        connection.execute_batch(MIGRATIONS[0].script).unwrap();
        let sql = concat!("SELECT seq ", include_str!("sql/due.sql"));
        let mut statement = connection.prepare(sql).unwrap();
        for name in ["a", "b", "c"] {
            assert!(!statement.exists(("default", name, 0, 0, "2000-01-01", false)).unwrap());
        }
        assert_eq!(statement.get_status(StatementStatus::RePrepare), 0);
    }
}
