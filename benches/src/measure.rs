//! One measurement of one library. Each is made in a process of its own.

use std::fmt::Display;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use tokio::task::JoinSet;

use crate::workload::{self, Receipt};

const GIVE_UP_AFTER: Duration = Duration::from_secs(300);
const SUBMITTERS: u64 = 64;
const PRELOAD_BATCH: u64 = 1000;
/// Lets the workers connect and fall idle.
const SETTLE: Duration = Duration::from_millis(300);

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Measure {
    /// Tasks per second with 64 submitters, each awaiting one submit at a time.
    EndToEnd,
    /// Tasks per second from a stored backlog.
    Drain,
    /// Median milliseconds from the submit call to the handler's start, when idle.
    Latency,
    /// The process's peak resident megabytes while it stores and drains a backlog.
    Memory,
}

pub trait Contender: Clone + Send + Sync + 'static {
    /// Opens the store and prepares it, but runs nothing yet.
    async fn open(url: &str) -> Result<Self>;

    async fn start_workers(&mut self) -> Result<()>;

    fn submit(&self, receipt: Receipt) -> impl Future<Output = Result<()>> + Send;

    /// Stores these orders in the library's fastest way.
    async fn preload(&self, orders: Range<u64>) -> Result<()>;

    /// Returns when the store has recorded the completion of all these tasks, which have run.
    async fn all_recorded(&self, tasks: u64) -> Result<()>;
}

#[derive(Parser)]
pub struct Measurement {
    measure: Measure,
    tasks: u64,
    url: String,
}

impl Measurement {
    /// Prints the figure, and ends the process.
    pub fn print<C: Contender>(&self) -> Result<()> {
        let measuring = run::<C>(self.measure, &self.url, self.tasks);
        let tokio = tokio::runtime::Runtime::new()?;
        let figure = tokio.block_on(async { tokio::time::timeout(GIVE_UP_AFTER, measuring).await });
        println!("{}", figure.context("the measurement didn't finish")??);
        // The workers aren't stopped, and dropping the runtime under them would only make noise.
        std::process::exit(0)
    }
}

pub fn worker_stopped(how: Result<(), impl Display>) {
    eprintln!(
        "the worker stopped: {}",
        how.err().map(|error| error.to_string()).unwrap_or_default()
    );
    std::process::exit(1);
}

async fn run<C: Contender>(measure: Measure, url: &str, tasks: u64) -> Result<f64> {
    let contender = C::open(url).await?;
    let figure = match measure {
        Measure::EndToEnd => end_to_end(contender, tasks).await?,
        Measure::Drain => drain(contender, tasks).await?,
        Measure::Latency => latency(contender, tasks).await?,
        Measure::Memory => drain(contender, tasks).await.and_then(|_| peak_megabytes())?,
    };
    ensure!(workload::handled() == tasks, "{} runs of {tasks} tasks", workload::handled());
    Ok(figure)
}

async fn end_to_end(mut contender: impl Contender, tasks: u64) -> Result<f64> {
    contender.start_workers().await?;
    tokio::time::sleep(SETTLE).await;
    let started = Instant::now();
    let mut submitters = JoinSet::new();
    for first in 0..SUBMITTERS {
        let contender = contender.clone();
        submitters.spawn(async move {
            for order in (first..tasks).step_by(SUBMITTERS as usize) {
                contender.submit(Receipt::new(order)).await?;
            }
            anyhow::Ok(())
        });
    }
    submitters.join_all().await.into_iter().collect::<Result<()>>()?;
    rate(&contender, tasks, started).await
}

async fn drain(mut contender: impl Contender, tasks: u64) -> Result<f64> {
    for first in (0..tasks).step_by(PRELOAD_BATCH as usize) {
        contender.preload(first..tasks.min(first + PRELOAD_BATCH)).await?;
    }
    let started = Instant::now();
    contender.start_workers().await?;
    rate(&contender, tasks, started).await
}

async fn rate(contender: &impl Contender, tasks: u64, started: Instant) -> Result<f64> {
    workload::all_handled(tasks).await;
    contender.all_recorded(tasks).await?;
    Ok(tasks as f64 / started.elapsed().as_secs_f64())
}

async fn latency(mut contender: impl Contender, tasks: u64) -> Result<f64> {
    let mut starts = workload::watch_starts();
    contender.start_workers().await?;
    tokio::time::sleep(SETTLE).await;
    let mut waits = Vec::new();
    for order in 0..tasks {
        let submitted = Instant::now();
        contender.submit(Receipt::new(order)).await?;
        waits.push((starts.recv().await.context("no start")? - submitted).as_secs_f64() * 1000.0);
        // Uneven, so that submits don't fall in step with a peer's polling.
        tokio::time::sleep(Duration::from_millis(7 + order % 7)).await;
    }
    Ok(median(&mut waits))
}

pub fn median(values: &mut [f64]) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}

fn peak_megabytes() -> Result<f64> {
    let status =
        std::fs::read_to_string("/proc/self/status").context("memory is measured on Linux")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
    Ok(line.trim().trim_end_matches("kB").trim().parse::<f64>()? * 1024.0 / 1e6)
}
