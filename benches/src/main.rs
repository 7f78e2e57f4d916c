//! Measures durable-tasks beside the fastest peers on each store.

mod contenders;
mod databases;
mod measure;
mod table;
mod workload;

use anyhow::{Result, bail};
use clap::{Parser, Subcommand, ValueEnum};

use crate::contenders::{apalis_postgres, apalis_redis, bullmq, graphile, ours, river};
use crate::measure::Measurement;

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
    One {
        library: Library,
        #[command(flatten)]
        measurement: Measurement,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Library {
    DurableTasks,
    DurableTasksAsFallback,
    Riverqueue,
    ApalisRedis,
    ApalisPostgres,
    ApalisMysql,
    BullmqOfficial,
    GraphileWorker,
}

fn main() -> Result<()> {
    let Arguments { plan, command } = Arguments::parse();
    let Some(Command::One { library, measurement }) = command else {
        return plan.print();
    };
    match library {
        Library::DurableTasks => measurement.print::<ours::Ours<false>>(),
        Library::DurableTasksAsFallback => measurement.print::<ours::Ours<true>>(),
        Library::Riverqueue => measurement.print::<river::River>(),
        Library::ApalisRedis => measurement.print::<apalis_redis::Apalis>(),
        Library::ApalisPostgres => measurement.print::<apalis_postgres::Apalis>(),
        Library::ApalisMysql => bail!("run apalis-mysql-bench, which is beside this program"),
        Library::BullmqOfficial => measurement.print::<bullmq::BullMq>(),
        Library::GraphileWorker => measurement.print::<graphile::Graphile>(),
    }
}
