//! No queue at all: one transaction inserts 64 rows, and the next updates them. The table has no
//! index.

use std::time::Instant;

use anyhow::Result;
use benches::measure::Measurement;
use benches::workload::{Receipt, WORKERS};
use clap::Parser;
use rusqlite::Connection;

fn main() -> Result<()> {
    let Measurement { tasks, url, .. } = Measurement::parse();
    let mut database = Connection::open(url.trim_start_matches("sqlite://"))?;
    database.execute_batch(
        "PRAGMA journal_mode = WAL;
         PRAGMA synchronous = FULL;
         CREATE TABLE tasks (id INTEGER PRIMARY KEY, status TEXT, data TEXT)",
    )?;
    let started = Instant::now();
    for first in (0..tasks).step_by(WORKERS) {
        let orders = first..tasks.min(first + WORKERS as u64);
        let inserting = database.transaction()?;
        let mut insert =
            inserting.prepare_cached("INSERT INTO tasks VALUES (?1, 'running', ?2)")?;
        for order in orders.clone() {
            insert.execute((order as i64, serde_json::to_string(&Receipt::new(order))?))?;
        }
        drop(insert);
        inserting.commit()?;

        let updating = database.transaction()?;
        let mut update =
            updating.prepare_cached("UPDATE tasks SET status = 'success' WHERE id = ?1")?;
        for order in orders {
            update.execute([order as i64])?;
        }
        drop(update);
        updating.commit()?;
    }
    println!("{} end to end, tasks/s", tasks as f64 / started.elapsed().as_secs_f64());
    Ok(())
}
