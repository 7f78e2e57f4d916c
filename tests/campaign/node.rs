//! A node of the campaign. It submits and runs tasks of every kind, obeys the words `rest` and
//! `shutdown` on its standard input, and exits when that closes.

#[allow(dead_code, reason = "the checker has the rest")]
mod journal;
mod sabotage;
mod witness;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use anyhow::{Result, ensure};
use durable_tasks::{
    Context, Durability, Placement, Runtime, SubmitError, TaskHandle, durable_task,
};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use support::ms;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::prelude::*;

use self::journal::{
    DELAY, End, Event, Journal, Kind, LEASE, Launch, OWN_ERROR, Sabotage, Time, now,
};

const SUBMITTERS: u64 = 4;
const MOST_SUBMITS: usize = 1_000_000;

static IS_RESTING: AtomicBool = AtomicBool::new(false);

/// Notes the end of a run, also if that is dropped.
struct Run(Journal, u64, End);

impl Drop for Run {
    fn drop(&mut self) {
        self.0.note(Event::Ended { run: self.1, end: self.2 });
    }
}

async fn work(kind: Kind, millis: u64, journal: Journal, context: Context) -> Result<()> {
    static RUNS: AtomicU64 = AtomicU64::new(0);
    let (run, attempt) = (RUNS.fetch_add(1, Ordering::Relaxed), context.attempt());
    journal.note(Event::Started { id: context.id(), kind, attempt, run });
    let mut run = Run(journal, run, End::Dropped);
    tokio::time::sleep(ms(millis)).await;
    let fails = match kind {
        Kind::FailsAlways => true,
        Kind::FailsOnce => attempt == 1,
        Kind::Unique(_) | Kind::Ordered(_) => attempt == 1 && millis.is_multiple_of(8),
        _ => false,
    };
    run.2 = if fails { End::Error } else { End::Success };
    ensure!(!fails, OWN_ERROR);
    Ok(())
}

macro_rules! tasks {
    ($($name:ident($($option:tt)*);)*) => {$(
        #[durable_task(max_attempts = 3, $($option)*)]
        async fn $name(
            #[key] _key: u8,
            kind: Kind,
            millis: u64,
            #[state] journal: Journal,
            #[context] context: Context,
        ) -> Result<()> {
            work(kind, millis, journal, context).await
        }
    )*};
}

tasks! {
    // Long enough that a retry which a stale node has caused is no longer put down to its fault.
    plain(backoff = "2s");
    unique(unique, backoff = "50ms");
    ordered(ordered, backoff = "50ms");
    limited(concurrency = 3);
    rated(rate = "20/s");
}

fn note<T>(
    journal: &Journal,
    kind: Kind,
    since: Time,
    answer: Result<TaskHandle<()>, SubmitError<T>>,
) {
    journal.note(match answer {
        Ok(handle) => {
            let is_a_duplicate = handle.placement() == Placement::Duplicate;
            Event::Accepted { id: handle.id(), kind, since, is_a_duplicate }
        }
        Err(error) => Event::Refused { id: error.id(), may_have_landed: error.may_have_landed() },
    });
}

async fn submit_steadily(tasks: Runtime, journal: Journal, seed: u64, burst: u64) {
    let mut random = StdRng::seed_from_u64(seed);
    for _ in (0..MOST_SUBMITS).take_while(|_| !IS_RESTING.load(Ordering::SeqCst)) {
        let (key, millis, since) = (random.random_range(0..12), random.random_range(0..30), now());
        macro_rules! submit {
            ($task:ident, $kind:expr, $millis:expr) => {{
                let delay = ms(if $kind == Kind::Delayed { DELAY } else { 0 });
                note(
                    &journal,
                    $kind,
                    since,
                    tasks.submit($task(key, $kind, $millis)).delay(delay).await,
                )
            }};
        }
        match random.random_range(0..1000) {
            0..5 => {
                for answer in tasks.submit_all((0..burst).map(|_| plain(key, Kind::Plain, 1))).await
                {
                    note(&journal, Kind::Plain, since, answer);
                }
            }
            5..7 if random.random_ratio(1, 8) => {
                for answer in tasks.submit_all((0..80).map(|_| rated(key, Kind::Rated, 0))).await {
                    note(&journal, Kind::Rated, since, answer);
                }
            }
            5..15 => submit!(plain, Kind::Slow, LEASE * 3 / 2),
            15..25 => submit!(plain, Kind::FailsAlways, millis),
            25..105 => submit!(plain, Kind::FailsOnce, millis * 20),
            105..200 => submit!(plain, Kind::Delayed, millis),
            200..280 => submit!(unique, Kind::Unique(key), millis * 5),
            280..380 => submit!(ordered, Kind::Ordered(key), millis),
            380..430 => submit!(limited, Kind::Limited, millis * 5),
            430..450 => submit!(rated, Kind::Rated, 0),
            _ => submit!(plain, Kind::Plain, millis),
        }
        tokio::time::sleep(ms(random.random_range(0..100))).await;
    }
}

async fn start(Launch { urls, sabotage, .. }: &Launch, journal: &Journal) -> Result<Runtime> {
    let mut builder = Runtime::builder().workers(24).lease(ms(LEASE)).shutdown_timeout(ms(1000));
    for url in urls {
        builder = match sabotage {
            None => builder.store(url),
            Some(Sabotage::WriteAhead) => builder.store(url).durability(Durability::OnOverflow),
            Some(sabotage) => builder.custom_store(sabotage::Sabotaged::new(url, *sabotage)),
        };
    }
    Ok(builder.state(journal.clone()).state(support::Probe::default()).start().await?)
}

/// The director waits for each of these steps without a deadline of its own.
async fn in_time<T>(step: impl Future<Output = T>) -> T {
    tokio::time::timeout(support::secs(60), step).await.expect("the node has hung")
}

fn main() -> Result<()> {
    let launch: Launch = serde_json::from_str(&std::env::args().nth(1).unwrap_or_default())?;
    let journal = Journal::open(&launch.journal);
    let log = tracing_subscriber::fmt::layer().with_ansi(false).log_internal_errors(false);
    tracing_subscriber::registry()
        .with(log.with_writer(std::io::stderr).with_filter(LevelFilter::INFO))
        .with(witness::layer(journal.clone()))
        .init();
    let tokio =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let tasks = tokio.block_on(in_time(start(&launch, &journal)))?;
    let submit = |n| {
        tokio.spawn(submit_steadily(tasks.clone(), journal.clone(), launch.seed + n, launch.burst))
    };
    let mut submitters = Vec::from_iter((0..SUBMITTERS).map(submit));
    println!("started");

    for word in std::io::stdin().lines() {
        if word? == "shutdown" {
            // The submitters go on, and are refused at its end.
            std::process::exit(tokio.block_on(in_time(tasks.shutdown())).is_err().into());
        }
        IS_RESTING.store(true, Ordering::SeqCst);
        submitters.drain(..).try_for_each(|submitter| tokio.block_on(in_time(submitter)))?;
        println!("resting");
    }
    std::process::exit(0)
}
