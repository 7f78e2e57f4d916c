//! The tasks of these tests, which the node processes have too. Each run goes in the ledger.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, bail, ensure};
use durable_tasks::{Context, durable_task};
use serde::{Deserialize, Serialize};
use support::ledger::{Event, LedgerWriter};
use support::ms;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Act {
    Pass,
    Sleep(u64),
    /// Waits until the gate with its number is opened.
    Gate,
    FailFirst(u32),
    Fail,
    Panic,
    Abort,
}

#[derive(Clone)]
pub struct Stage {
    pub ledger: LedgerWriter,
    folder: PathBuf,
}

/// State that only the `video` queue needs.
#[derive(Clone)]
pub struct Encoder;

pub struct OnStage<'a>(&'a Stage, String, u64);

impl Stage {
    pub fn beside(ledger: &Path) -> Self {
        Self { ledger: LedgerWriter::open(ledger), folder: ledger.parent().unwrap().to_owned() }
    }

    pub fn open_gate(&self, n: u64) {
        std::fs::write(self.gate(n), "").unwrap();
    }

    fn gate(&self, n: u64) -> PathBuf {
        self.folder.join(format!("gate-{n}"))
    }

    pub async fn pass_gate(&self, n: u64) {
        while !self.gate(n).exists() {
            tokio::time::sleep(ms(10)).await;
        }
    }

    pub fn enter(&self, key: &str, n: u64) -> OnStage<'_> {
        self.ledger.note(Event::Entered(key.to_owned(), n, SystemTime::now()));
        OnStage(self, key.to_owned(), n)
    }

    async fn play(&self, key: &str, n: u64, act: Act, context: &Context) -> Result<u64> {
        let _on_stage = self.enter(key, n);
        match act {
            Act::Pass => {}
            Act::Sleep(millis) => tokio::time::sleep(ms(millis)).await,
            Act::Gate => self.pass_gate(n).await,
            Act::FailFirst(attempts) => ensure!(context.attempt() > attempts, "not yet"),
            Act::Fail => bail!("declined"),
            Act::Panic => panic!("as it was told to"),
            Act::Abort => std::process::abort(),
        }
        Ok(n)
    }
}

impl Drop for OnStage<'_> {
    fn drop(&mut self) {
        self.0.ledger.note(Event::Exited(self.1.clone(), self.2));
    }
}

macro_rules! acting {
    ($($name:ident($($option:tt)*);)*) => {$(
        #[durable_task(max_attempts = 3, backoff = "20ms", $($option)*)]
        pub async fn $name(
            #[key] key: String,
            n: u64,
            act: Act,
            #[state] stage: Stage,
            #[context] context: Context,
        ) -> Result<u64> {
            stage.play(&key, n, act, &context).await
        }
    )*};
}

acting! {
    plain(aliases = ["old_plain"]);
    other();
    urgent(priority = 5);
    lowly(priority = -5);
    once(unique);
    daily(unique = "24h");
    step(ordered);
    lenient(ordered = "skip_failed");
    capped(concurrency = 3);
    metered(rate = "20/s");
    charge(on_failed = refund, timeout = "1s");
}

#[durable_task]
pub async fn refund(task: ChargeTask, error: String, #[state] stage: Stage) {
    let _on_stage = stage.enter(&format!("refund {}: {error}", task.key), task.n);
    stage.pass_gate(1000 + task.n).await;
}

#[durable_task(queue = "video")]
pub async fn export(n: u64, #[state] stage: Stage, #[state] _encoder: Encoder) {
    let _on_stage = stage.enter("export", n);
    stage.pass_gate(n).await;
}

pub fn second(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap().as_secs()
}

/// Its number is its tick. It waits at gate 0.
#[durable_task(cron = "* * * * * *", queue = "cron")]
pub async fn tick(#[state] stage: Stage, #[context] context: Context) {
    let _on_stage = stage.enter("tick", context.scheduled_at().map_or(0, second));
    stage.pass_gate(0).await;
}

/// Awaits this many children, who each do the same, and gives the number of leaves.
#[durable_task(max_attempts = 1)]
pub async fn family(depth: u32, width: u32, #[context] context: Context) -> Result<u32> {
    if depth == 0 {
        return Ok(1);
    }
    let mut results = tokio::task::JoinSet::new();
    for child in context.runtime().submit_all((0..width).map(|_| family(depth - 1, width))).await {
        results.spawn(child?.result());
    }
    Ok(results.join_all().await.into_iter().sum::<Result<_, _>>()?)
}

/// Goes through ten steps, each behind the gate with its number, and saves its place after each.
#[durable_task(max_attempts = 1)]
pub async fn long(#[state] stage: Stage, #[context] context: Context) -> Result<()> {
    for step in context.restored()?.unwrap_or(0)..10 {
        let _on_stage = stage.enter("long", step);
        context.progress(step, 10);
        tokio::select! {
            () = stage.pass_gate(step) => {}
            () = context.shutting_down() => {
                context.give_back();
                return Ok(());
            }
        }
        if let Err(error) = context.checkpoint(&(step + 1)).await {
            drop(stage.enter(&error.to_string(), step));
            return Err(error.into());
        }
    }
    context.progress(10, 10);
    Ok(())
}

pub const LEASE: Duration = Duration::from_secs(2);
