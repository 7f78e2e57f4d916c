//! One measurement of one library. Each is made in a process of its own, which prints a line for
//! each figure: the number, and what it is.

use std::fmt::Display;
use std::ops::Range;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;
use tokio::task::JoinSet;

use crate::workload::{self, Receipt};

const GIVE_UP_AFTER: Duration = Duration::from_secs(900);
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
    /// The same, with four processes.
    SharedDrain,
    /// A drain, and the process's peak resident size while it stores and drains the backlog.
    DrainAndMemory,
    /// Milliseconds from the submit call to the handler's start, when idle.
    Latency,
    /// End to end for ten periods, each of as many seconds as the number of tasks says.
    Steady,
    /// One of the further processes of a shared drain.
    #[value(hide = true)]
    Help,
}

#[allow(async_fn_in_trait, reason = "only `submit` is called from a spawned task")]
pub trait Contender: Clone + Send + Sync + 'static {
    /// Opens the store and prepares it, but runs nothing yet.
    async fn open(url: &str) -> Result<Self>;

    async fn start_workers(&mut self) -> Result<()>;

    fn submit(&self, receipt: Receipt) -> impl Future<Output = Result<()>> + Send;

    /// Stores these orders in the library's fastest way.
    async fn preload(&self, orders: Range<u64>) -> Result<()>;

    /// Whatever helps once a backlog is stored. It isn't timed.
    async fn prepare_to_drain(&self) -> Result<()> {
        Ok(())
    }

    /// Returns when the store has recorded the completion of all these tasks, which have run.
    async fn all_recorded(&self, tasks: u64) -> Result<()>;
}

#[derive(Parser)]
pub struct Measurement {
    measure: Measure,
    pub tasks: u64,
    pub url: String,
    /// Payloads of 64 KiB.
    #[arg(long)]
    large: bool,
}

pub fn main<C: Contender>() -> Result<()> {
    Measurement::parse().print::<C>()
}

impl Measurement {
    /// Prints the figures, and ends the process.
    pub fn print<C: Contender>(&self) -> Result<()> {
        if self.large {
            workload::use_large_payloads();
        }
        let tokio = tokio::runtime::Runtime::new()?;
        let measuring = async { tokio::time::timeout(GIVE_UP_AFTER, self.run::<C>()).await };
        tokio.block_on(measuring).context("the measurement didn't finish")??;
        // The workers aren't stopped, and dropping the runtime under them would only make noise.
        std::process::exit(0)
    }

    async fn run<C: Contender>(&self) -> Result<()> {
        let (contender, tasks) = (C::open(&self.url).await?, self.tasks);
        match self.measure {
            Measure::EndToEnd => end_to_end(contender, tasks).await,
            Measure::Drain => drain(contender, tasks).await,
            Measure::SharedDrain => shared_drain(contender, tasks, &self.url).await,
            Measure::DrainAndMemory => drain(contender, tasks).await.and_then(|()| peak_memory()),
            Measure::Latency => latency(contender, tasks).await,
            Measure::Steady => steady(contender, Duration::from_secs(tasks)).await,
            Measure::Help => help(contender).await,
        }
    }
}

pub fn worker_stopped(how: Result<(), impl Display>) {
    eprintln!(
        "the worker stopped: {}",
        how.err().map(|error| error.to_string()).unwrap_or_default()
    );
    std::process::exit(1);
}

async fn end_to_end(mut contender: impl Contender, tasks: u64) -> Result<()> {
    contender.start_workers().await?;
    tokio::time::sleep(SETTLE).await;
    let started = Instant::now();
    submitters(&contender, tasks).join_all().await.into_iter().collect::<Result<()>>()?;
    workload::all_handled(tasks).await;
    print_rate("end to end", &contender, (tasks, workload::handled), started).await
}

fn submitters(contender: &impl Contender, tasks: u64) -> JoinSet<Result<()>> {
    let submitter = |first| {
        let contender = contender.clone();
        async move {
            for order in (first..tasks).step_by(SUBMITTERS as usize) {
                contender.submit(Receipt::new(order)).await?;
            }
            Ok(())
        }
    };
    (0..SUBMITTERS).map(submitter).collect()
}

async fn preload(contender: &impl Contender, tasks: u64) -> Result<()> {
    for first in (0..tasks).step_by(PRELOAD_BATCH as usize) {
        contender.preload(first..tasks.min(first + PRELOAD_BATCH)).await?;
    }
    contender.prepare_to_drain().await
}

async fn drain(mut contender: impl Contender, tasks: u64) -> Result<()> {
    preload(&contender, tasks).await?;
    let started = Instant::now();
    contender.start_workers().await?;
    workload::all_handled(tasks).await;
    print_rate("drain", &contender, (tasks, workload::handled), started).await
}

async fn shared_drain(mut contender: impl Contender, tasks: u64, url: &str) -> Result<()> {
    preload(&contender, tasks).await?;
    let (mut helpers, by_helpers) = (Vec::new(), Arc::new(AtomicU64::new(0)));
    for _ in 0..3 {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["help", "0", url]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut helper = command.spawn()?;
        let mut lines = BufReader::new(helper.stdout.take().context("no output")?).lines();
        lines.next_line().await?.context("a further process didn't start")?;
        let by_helpers = Arc::clone(&by_helpers);
        tokio::spawn(async move {
            while let Some(runs) = lines.next_line().await? {
                by_helpers.fetch_add(runs.parse()?, Ordering::SeqCst);
            }
            anyhow::Ok(())
        });
        helpers.push(helper);
    }

    let started = Instant::now();
    for helper in &mut helpers {
        helper.stdin.as_mut().context("no input")?.write_all(b"start\n").await?;
    }
    contender.start_workers().await?;
    let handled = || workload::handled() + by_helpers.load(Ordering::SeqCst);
    workload::poll_until(|| async { Ok(handled() >= tasks) }).await?;
    print_rate("drain", &contender, (tasks, handled), started).await?;
    // This ends their input. One that lived on could write to the next measurement's store.
    for mut helper in helpers {
        helper.wait().await?;
    }
    Ok(())
}

/// Starts at a line of input, prints how many more tasks it has run, and exits when its input ends.
async fn help(mut contender: impl Contender) -> Result<()> {
    let next_line = || tokio::task::spawn_blocking(|| std::io::stdin().lines().next());
    println!("ready");
    next_line().await?;
    contender.start_workers().await?;
    let (input, mut told) = (next_line(), 0);
    while !input.is_finished() {
        tokio::time::sleep(Duration::from_millis(5)).await;
        let runs = workload::handled() - told;
        if runs > 0 {
            println!("{runs}");
            told += runs;
        }
    }
    Ok(())
}

async fn print_rate(
    what: &str,
    contender: &impl Contender,
    (tasks, runs): (u64, impl Fn() -> u64),
    started: Instant,
) -> Result<()> {
    contender.all_recorded(tasks).await?;
    println!("{} {what}, tasks/s", tasks as f64 / started.elapsed().as_secs_f64());
    ensure!(runs() == tasks, "{} runs of {tasks} tasks", runs());
    Ok(())
}

async fn latency(mut contender: impl Contender, tasks: u64) -> Result<()> {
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
    ensure!(workload::handled() == tasks, "{} runs of {tasks} tasks", workload::handled());
    println!("{} median latency, ms", percentile(&mut waits, 50));
    println!("{} p99 latency, ms", percentile(&mut waits, 99));
    Ok(())
}

async fn steady(mut contender: impl Contender, period: Duration) -> Result<()> {
    contender.start_workers().await?;
    let mut submitters = submitters(&contender, u64::MAX);
    for number in 1..=10 {
        let (started, before) = (Instant::now(), workload::handled());
        if let Ok(Some(ended)) = tokio::time::timeout(period, submitters.join_next()).await {
            ended??;
        }
        let rate = (workload::handled() - before) as f64 / started.elapsed().as_secs_f64();
        println!("{rate} period {number}, tasks/s");
    }
    Ok(())
}

/// Leaves the values sorted.
pub fn percentile(values: &mut [f64], percent: usize) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() * percent / 100).copied().unwrap_or(f64::NAN)
}

fn peak_memory() -> Result<()> {
    let status =
        std::fs::read_to_string("/proc/self/status").context("memory is measured on Linux")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
    let kibibytes: f64 = line.trim().trim_end_matches("kB").trim().parse()?;
    println!("{} memory, MB", kibibytes * 1024.0 / 1e6);
    Ok(())
}
