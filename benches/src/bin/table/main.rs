//! Runs the measurements in turn, us and the peers interleaved, and prints them as tables.

mod databases;
mod proxy;
mod scenarios;

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use benches::measure::{Measure, percentile};
use clap::{Parser, ValueEnum};

use crate::databases::Store;
use crate::scenarios::{Comparison, Entrant, Scenario};

/// Measures durable-tasks beside the fastest peers on each store.
#[derive(Parser)]
#[command(name = "benches/run")]
struct Plan {
    #[arg(default_value = "peers")]
    scenarios: Vec<Scenario>,
    /// Only these stores.
    #[arg(long, value_delimiter = ',', default_value = "sqlite,redis,postgres,mysql")]
    stores: Vec<Store>,
    /// How often each figure is measured. The median is shown.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Divides every number of tasks, for a quick look.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    shrink: u64,
}

/// What one process has measured: each figure's name and value.
type Figures = Vec<(String, f64)>;

fn main() -> Result<()> {
    let plan = Plan::parse();
    for &scenario in &plan.scenarios {
        println!("\n{}\n", word(&scenario));
        if scenario == Scenario::Steady {
            let periods = String::from_iter((1..=10).map(|period| format!(" {period} |")));
            println!("| Store | Minute | Control |{periods} Control |");
            println!("|---|---|{}", "--:|".repeat(12));
        } else {
            println!("| Store | Measure | Library | Tasks | Median | Range | First / this |");
            println!("|---|---|---|--:|--:|--:|--:|");
        }
        for &store in &plan.stores {
            for mut comparison in scenario.comparisons(store) {
                comparison
                    .entrants
                    .iter_mut()
                    .for_each(|it| it.tasks = it.tasks.div_ceil(plan.shrink));
                let heat = Heat { scenario, store, comparison };
                match scenario {
                    Scenario::Steady => heat.print_periods(plan.rounds)?,
                    _ => heat.print_rows(plan.rounds)?,
                }
            }
        }
    }
    Ok(())
}

struct Heat {
    scenario: Scenario,
    store: Store,
    comparison: Comparison,
}

impl Heat {
    fn print_rows(&self, rounds: u32) -> Result<()> {
        let entrants = &self.comparison.entrants;
        let mut results = vec![Vec::new(); entrants.len()];
        for _ in 0..rounds {
            for (place, (entrant, results)) in entrants.iter().zip(&mut results).enumerate() {
                match self.measure(entrant, self.comparison.measure) {
                    Ok(figures) => results.push(figures),
                    Err(error) if place == 0 => return Err(error),
                    Err(error) => eprintln!("{error:#}"),
                }
            }
        }

        for (index, (figure, _)) in results[0][0].iter().enumerate() {
            let (digits, mut first) = (if figure.ends_with("ms") { 2 } else { 0 }, None);
            for (Entrant { command, tasks }, results) in entrants.iter().zip(&results) {
                print!("| {} | {figure} | {command} | {tasks} | ", word(&self.store));
                let mut values = Vec::from_iter(results.iter().map(|figures| figures[index].1));
                let median = percentile(&mut values, 50);
                let (Some(low), Some(high)) = (values.first(), values.last()) else {
                    println!("failed | | |");
                    continue;
                };
                let ratio =
                    first.map(|first: f64| format!("{:.2}", first / median)).unwrap_or_default();
                let failures = match rounds as usize - values.len() {
                    0 => String::new(),
                    failures => format!("; {failures} failed"),
                };
                println!(
                    "{median:.digits$} | {low:.digits$} to {high:.digits$}{failures} | {ratio} |"
                );
                first.get_or_insert(median);
            }
        }
        Ok(())
    }

    fn print_periods(&self, rounds: u32) -> Result<()> {
        let before = self.control(rounds)?;
        let figures = self.measure(&self.comparison.entrants[0], Measure::Steady)?;
        let after = self.control(rounds)?;
        for (unit, [before, after]) in [("tasks/s", [before, after]), ("MB", Default::default())] {
            let values = figures.iter().filter(|(figure, _)| figure.ends_with(unit));
            let cells = String::from_iter(values.map(|(_, value)| format!(" {value:.0} |")));
            println!("| {} | {unit} | {before} |{cells} {after} |", word(&self.store));
        }
        Ok(())
    }

    /// The rate on an empty store, which shows how the machine's own speed drifts.
    fn control(&self, rounds: u32) -> Result<String> {
        let mut rates = Vec::new();
        for _ in 0..rounds {
            let figures = self.measure(&self.comparison.entrants[1], Measure::EndToEnd)?;
            rates.extend(figures.into_iter().map(|(_, rate)| rate));
        }
        Ok(format!("{:.0}", percentile(&mut rates, 50)))
    }

    fn measure(&self, entrant: &Entrant, measure: Measure) -> Result<Figures> {
        let this_program = std::env::current_exe()?;
        let mut words = entrant.command.split(' ');
        let mut command =
            Command::new(this_program.with_file_name(words.next().unwrap_or_default()));
        command.args(words).args((self.scenario == Scenario::Large).then_some("--large"));
        command.args([word(&measure), entrant.tasks.to_string()]);
        // In the target folder, because the system's temporary folder may be in memory.
        self.store.with_empty(this_program.parent().unwrap_or(&this_program), |url| {
            command.arg(match self.scenario {
                Scenario::Delay => proxy::delayed(url)?,
                _ => url.to_owned(),
            });
            let (mut process, mut figures) = (command.stdout(Stdio::piped()).spawn()?, Vec::new());
            for line in BufReader::new(process.stdout.take().context("no output")?).lines() {
                let line = line?;
                let (value, figure) = line.split_once(' ').context("a line isn't a figure")?;
                figures.push((figure.to_owned(), value.parse()?));
                if measure == Measure::Steady {
                    figures.push(("MB".to_owned(), self.store.megabytes(url)?));
                }
            }
            ensure!(process.wait()?.success(), "{} failed on {:?}", entrant.command, self.store);
            Ok(figures)
        })?
    }
}

fn word(value: &impl ValueEnum) -> String {
    value.to_possible_value().map(|it| it.get_name().to_owned()).unwrap_or_default()
}
