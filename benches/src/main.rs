//! Measures durable-tasks beside the fastest peers on each store.

mod contenders;
mod measure;
mod table;
mod workload;

use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand, ValueEnum};

use crate::contenders::{apalis, bullmq, ours, river};
use crate::measure::Measure;

const GIVE_UP_AFTER: Duration = Duration::from_secs(300);

/// Measures durable-tasks beside the fastest peers on each store.
#[derive(Parser)]
#[command(name = "benches/run")]
struct Arguments {
    #[command(flatten)]
    plan: table::Plan,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Makes one measurement in this process and prints the figure, as for a profiler.
    One { library: Library, measure: Measure, tasks: u64, url: String },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Library {
    DurableTasks,
    Riverqueue,
    ApalisRedis,
    BullmqOfficial,
}

fn main() -> Result<()> {
    let Arguments { plan, command } = Arguments::parse();
    let Some(Command::One { library, measure, tasks, url }) = command else {
        return plan.print();
    };
    let measuring = async {
        match library {
            Library::DurableTasks => measure::run::<ours::Ours>(measure, &url, tasks).await,
            Library::Riverqueue => measure::run::<river::River>(measure, &url, tasks).await,
            Library::ApalisRedis => measure::run::<apalis::Apalis>(measure, &url, tasks).await,
            Library::BullmqOfficial => measure::run::<bullmq::BullMq>(measure, &url, tasks).await,
        }
    };
    let tokio = tokio::runtime::Runtime::new()?;
    let figure = tokio.block_on(async { tokio::time::timeout(GIVE_UP_AFTER, measuring).await });
    println!("{}", figure.context("the measurement didn't finish")??);
    // The workers aren't stopped, and dropping the runtime under them would only make noise.
    std::process::exit(0)
}
