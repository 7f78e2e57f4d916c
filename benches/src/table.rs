//! Runs the measurements in turn, us and the peers interleaved, and prints them as a table.

use std::process::Command;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};

use crate::Library;
use crate::databases::Store;
use crate::measure::{Measure, median};

#[derive(Args)]
pub struct Plan {
    /// Only this store.
    #[arg(long)]
    store: Option<Store>,
    /// Only this measure.
    #[arg(long)]
    measure: Option<Measure>,
    /// How often each figure is measured. The median is shown.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Divides every number of tasks, for a quick look.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    shrink: u64,
}

/// Enough tasks for a few seconds of each library's time.
fn tasks(store: Store, library: Library, measure: Measure) -> u64 {
    match (measure, library) {
        (Measure::Memory, _) if store == Store::Mysql => 200_000,
        (Measure::Memory, _) => 1_000_000,
        (Measure::Latency, _) => 200,
        (
            Measure::EndToEnd,
            Library::Riverqueue | Library::ApalisPostgres | Library::GraphileWorker,
        ) => 10_000,
        (_, Library::ApalisMysql) => 5_000,
        _ if store == Store::Mysql => 50_000,
        // Its worker exits on a backlog above 8,000.
        (Measure::Drain, Library::ApalisRedis) => 7_900,
        (_, Library::Riverqueue | Library::BullmqOfficial | Library::ApalisPostgres) => 50_000,
        (
            _,
            Library::DurableTasks
            | Library::DurableTasksAsFallback
            | Library::ApalisRedis
            | Library::GraphileWorker,
        ) => 200_000,
    }
}

impl Plan {
    pub fn print(&self) -> Result<()> {
        println!("| Store | Measure | Library | Tasks | Median | Range | Ours / this |");
        println!("|---|---|---|--:|--:|--:|--:|");
        for &store in
            Store::value_variants().iter().filter(|&&it| self.store.is_none_or(|only| only == it))
        {
            for &measure in Measure::value_variants() {
                if self.measure.is_none_or(|only| only == measure) {
                    self.print_rows(store, measure)?;
                }
            }
        }
        Ok(())
    }

    fn print_rows(&self, store: Store, measure: Measure) -> Result<()> {
        let libraries: &[Library] = match (measure, store) {
            (Measure::Memory, _) => &[Library::DurableTasks],
            (_, Store::Sqlite) => &[Library::DurableTasks, Library::Riverqueue],
            (_, Store::Redis) => {
                &[Library::DurableTasks, Library::ApalisRedis, Library::BullmqOfficial]
            }
            (Measure::Drain, Store::Postgres) => &[
                Library::DurableTasks,
                Library::Riverqueue,
                Library::ApalisPostgres,
                Library::GraphileWorker,
            ],
            (_, Store::Postgres) => &[
                Library::DurableTasks,
                Library::DurableTasksAsFallback,
                Library::Riverqueue,
                Library::ApalisPostgres,
                Library::GraphileWorker,
            ],
            (_, Store::Mysql) => &[Library::DurableTasks, Library::ApalisMysql],
        };
        let tasks = |library| tasks(store, library, measure).div_ceil(self.shrink);
        let mut figures = vec![Vec::new(); libraries.len()];
        for _ in 0..self.rounds {
            for (&library, figures) in libraries.iter().zip(&mut figures) {
                figures.push(measure_once(store, library, measure, tasks(library))?);
            }
        }

        let (unit, digits) = match measure {
            Measure::EndToEnd | Measure::Drain => ("tasks/s", 0),
            Measure::Latency => ("ms", 2),
            Measure::Memory => ("MB", 0),
        };
        let ours = median(&mut figures[0]);
        for (&library, figures) in libraries.iter().zip(&mut figures) {
            let (middle, low, high) = (median(figures), figures[0], figures[figures.len() - 1]);
            let ratio = if library == Library::DurableTasks {
                String::new()
            } else {
                format!("{:.2}", ours / middle)
            };
            println!(
                "| {} | {}, {unit} | {} | {} | {middle:.digits$} | {low:.digits$} to {high:.digits$} | {ratio} |",
                word(&store),
                word(&measure),
                word(&library),
                tasks(library),
            );
        }
        Ok(())
    }
}

fn measure_once(store: Store, library: Library, measure: Measure, tasks: u64) -> Result<f64> {
    let program = std::env::current_exe()?;
    let mut command = Command::new(&program);
    if library == Library::ApalisMysql {
        command = Command::new(program.with_file_name("apalis-mysql-bench"));
    } else {
        command.args(["one", &word(&library)]);
    }
    command.args([word(&measure), tasks.to_string()]);
    // In the target folder, because the system's temporary folder may be in memory.
    let folder = program.parent().unwrap_or(&program);
    let output = store.with_empty(folder, |url| command.arg(url).output())??;
    ensure!(output.status.success(), "{library:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?.trim().parse()?)
}

fn word(value: &impl ValueEnum) -> String {
    value.to_possible_value().map(|it| it.get_name().to_owned()).unwrap_or_default()
}
