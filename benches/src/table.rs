//! Runs the measurements in turn, us and the peers interleaved, and prints them as a table.

use std::process::Command;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};

use crate::Library;
use crate::measure::{Measure, median};

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Store {
    Sqlite,
    Redis,
}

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
    /// An empty Redis database, which is emptied again after each measurement.
    #[arg(long, env = "REDIS_URL", hide_env_values = true, default_value = "")]
    redis_url: String,
}

/// Enough tasks for a few seconds of each library's time.
fn tasks(library: Library, measure: Measure) -> u64 {
    match (measure, library) {
        (Measure::Memory, _) => 1_000_000,
        (Measure::Latency, _) => 200,
        (Measure::EndToEnd, Library::Riverqueue) => 10_000,
        // Its worker exits on a backlog above 8,000.
        (Measure::Drain, Library::ApalisRedis) => 7_900,
        (_, Library::Riverqueue | Library::BullmqOfficial) => 50_000,
        (_, Library::DurableTasks | Library::ApalisRedis) => 200_000,
    }
}

impl Plan {
    pub fn print(&self) -> Result<()> {
        println!("| Store | Measure | Library | Tasks | Median | Range | Ours / this |");
        println!("|---|---|---|--:|--:|--:|--:|");
        for &store in
            Store::value_variants().iter().filter(|&&it| self.store.is_none_or(|only| only == it))
        {
            if store == Store::Redis {
                let keys: u64 = redis::cmd("DBSIZE").query(&mut self.redis()?)?;
                ensure!(keys == 0, "the Redis database has keys; give an empty one");
            }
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
        };
        let tasks = |library| tasks(library, measure).div_ceil(self.shrink);
        let mut figures = vec![Vec::new(); libraries.len()];
        for _ in 0..self.rounds {
            for (&library, figures) in libraries.iter().zip(&mut figures) {
                figures.push(self.measure_once(store, library, measure, tasks(library))?);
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

    fn measure_once(
        &self,
        store: Store,
        library: Library,
        measure: Measure,
        tasks: u64,
    ) -> Result<f64> {
        // In the target folder, because the system's temporary folder may be in memory.
        let program = std::env::current_exe()?;
        let folder = tempfile::tempdir_in(program.parent().unwrap_or(&program))?;
        let url = match store {
            Store::Sqlite => format!("sqlite://{}", folder.path().join("bench.db").display()),
            Store::Redis => self.redis_url.clone(),
        };
        let arguments = ["one", &word(&library), &word(&measure), &tasks.to_string(), &url];
        let output = Command::new(&program).args(arguments).output()?;
        if store == Store::Redis {
            redis::cmd("FLUSHDB").arg("SYNC").exec(&mut self.redis()?)?;
        }
        ensure!(
            output.status.success(),
            "{library:?}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(String::from_utf8(output.stdout)?.trim().parse()?)
    }

    fn redis(&self) -> Result<redis::Connection> {
        ensure!(!self.redis_url.is_empty(), "REDIS_URL isn't set; use benches/run");
        Ok(redis::Client::open(self.redis_url.as_str())?.get_connection()?)
    }
}

fn word(value: &impl ValueEnum) -> String {
    value.to_possible_value().map(|it| it.get_name().to_owned()).unwrap_or_default()
}
