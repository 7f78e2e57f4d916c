//! Runs ordinary tasks in turn on an empty store, and on one where a million others wait.

mod measure;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use durable_tasks::admin::Admin;
use durable_tasks::{Runtime, Task, durable_task};
use sqlx::{AssertSqlSafe, Connection, Executor, MySqlConnection, PgConnection};
use tempfile::TempDir;
use tokio::task::JoinSet;

use self::measure::{drain, end_to_end, ordinary, padding};

const CROWD: usize = 1_000_000;
const AT_ONCE: usize = 4000;
const KEYS: usize = 1000;
const ROUNDS: usize = 7;
const DAY: Duration = Duration::from_secs(86_400);

#[durable_task]
async fn paused(_padding: String) {}

#[durable_task(ordered)]
async fn in_line(#[key] _key: usize, _padding: String) {}

#[derive(Debug, Clone, Copy)]
enum Crowd {
    Delayed,
    Paused,
    Blocked,
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut stores = Vec::from_iter(std::env::args().skip(1));
    if stores.is_empty() {
        stores = ["sqlite", "redis", "postgres", "mysql"].map(String::from).into();
    }
    println!("| Store | Crowd | Measure | Empty, tasks/s | Crowded | Crowded / empty | Range |");
    println!("|---|---|---|--:|--:|--:|--:|");
    for store in &stores {
        for crowd in [Crowd::Delayed, Crowd::Paused, Crowd::Blocked] {
            compare(store, crowd).await?;
        }
    }
    Ok(())
}

async fn compare(store: &str, crowd: Crowd) -> Result<()> {
    // Beside the program, since the temporary folder may be in memory.
    let folder = tempfile::tempdir_in(std::env::current_exe()?.parent().context("no folder")?)?;
    let urls = [new_store(store, 1, &folder).await?, new_store(store, 2, &folder).await?];
    fill(&urls[1], crowd).await?;

    let count = if store == "mysql" { 4000 } else { 20_000 };
    for measure in ["end to end", "drain"] {
        let mut rounds = Vec::new();
        // The first only warms the caches.
        for round in 0..=ROUNDS {
            let mut rates = [0.0; 2];
            for side in [round % 2, 1 - round % 2] {
                rates[side] = match measure {
                    "drain" => drain(&urls[side], count).await?,
                    _ => end_to_end(&urls[side], count).await?,
                };
            }
            rounds.extend((round > 0).then_some([rates[0], rates[1], rates[1] / rates[0]]));
        }
        let [empty, crowded, ratios] = [0, 1, 2].map(|column| {
            let mut figures = Vec::from_iter(rounds.iter().map(|round| round[column]));
            figures.sort_by(f64::total_cmp);
            figures
        });
        let (middle, last) = (ROUNDS / 2, ROUNDS - 1);
        println!(
            "| {store} | {crowd:?} | {measure} | {:.0} | {:.0} | {:.2} | {:.2} to {:.2} |",
            empty[middle], crowded[middle], ratios[middle], ratios[0], ratios[last]
        );
    }
    let admin = Admin::builder().store(&urls[1]).store_timeout(DAY).open().await?;
    let waiting = admin.stats().await?.pending;
    admin.close().await;
    ensure!(waiting == CROWD as u64, "{waiting} of the crowd are still waiting");
    Ok(())
}

async fn fill(url: &str, crowd: Crowd) -> Result<()> {
    let tasks = Runtime::builder().store(url).submit_only().store_timeout(DAY).start().await?;
    match crowd {
        // Of the measured tasks' own name, and so in their lane.
        Crowd::Delayed => submit(&tasks, CROWD, DAY, |_| ordinary(padding())).await?,
        Crowd::Paused => {
            tasks.pause(PausedTask::NAME).await?;
            submit(&tasks, CROWD, Duration::ZERO, |_| paused(padding())).await?;
        }
        Crowd::Blocked => {
            submit(&tasks, KEYS, DAY, |key| in_line(key, padding())).await?;
            let behind = |n| in_line(n / (CROWD / KEYS - 1), padding());
            submit(&tasks, CROWD - KEYS, Duration::ZERO, behind).await?;
        }
    }
    tasks.shutdown().await?;
    Ok(())
}

async fn submit<T: Task>(
    tasks: &Runtime,
    count: usize,
    delay: Duration,
    task: impl Fn(usize) -> T,
) -> Result<()> {
    let mut underway = JoinSet::new();
    for n in 0..count {
        underway.spawn(tasks.submit(task(n)).delay(delay));
        let most = if n + 1 < count { AT_ONCE } else { 0 };
        while underway.len() > most
            && let Some(accepted) = underway.join_next().await
        {
            accepted??;
        }
    }
    Ok(())
}

/// The URL of an empty database with this number, in place of any that had it.
async fn new_store(store: &str, number: u8, folder: &TempDir) -> Result<String> {
    let server = |variable| std::env::var(variable).context("use benches/crowd/run");
    let name = format!("crowd_bench_{number}");
    let statements = [format!("DROP DATABASE IF EXISTS {name}"), format!("CREATE DATABASE {name}")];
    let url = match store {
        "sqlite" => return Ok(format!("sqlite://{}", folder.path().join(name).display())),
        "redis" => {
            let url = format!("{}/{number}", server("REDIS_URL")?);
            redis::cmd("FLUSHDB").exec(&mut redis::Client::open(&*url)?.get_connection()?)?;
            return Ok(url);
        }
        "postgres" => {
            let url = server("POSTGRES_URL")?;
            for sql in statements {
                PgConnection::connect(&url).await?.execute(AssertSqlSafe(sql)).await?;
            }
            url
        }
        "mysql" => {
            let url = server("MYSQL_URL")?;
            for sql in statements {
                MySqlConnection::connect(&url).await?.execute(AssertSqlSafe(sql)).await?;
            }
            url
        }
        _ => bail!("{store:?} is no store; give sqlite, redis, postgres or mysql"),
    };
    let (host, rest) = url.rsplit_once('/').context("the URL has no database")?;
    Ok(format!("{host}/{name}{}", rest.find('?').map_or("", |at| &rest[at..])))
}
