//! Who is compared with whom, at what, and with how many tasks.

use benches::measure::Measure::{self, Drain, DrainAndMemory, EndToEnd, Latency, SharedDrain};
use clap::ValueEnum;

use crate::databases::Store::{self, Mysql, Postgres, Redis, Sqlite};

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Scenario {
    /// End to end, drain and latency, beside every peer.
    Peers,
    /// Beside a bare rusqlite loop, and beside `tokio::spawn`.
    Floors,
    /// Ten times the backlog.
    Backlog,
    /// Payloads of 64 KiB.
    Large,
    /// 200 task names.
    Names,
    /// Four worker processes.
    Processes,
    /// 1 ms added to each round trip.
    Delay,
    /// The store is the second of a chain whose first is frozen.
    Fallback,
    /// Ten minutes of load.
    Steady,
}

pub struct Entrant {
    /// A program in `bin`, and its options.
    pub command: &'static str,
    pub tasks: u64,
}

/// The first entrant is the one that each ratio is of.
pub struct Comparison {
    pub measure: Measure,
    pub entrants: Vec<Entrant>,
}

/// Its worker exits on a backlog above 8,000.
const APALIS_REDIS_BACKLOG: u64 = 7_900;

/// Each library with its tasks for end to end and for a drain. Fewer go to one that would take minutes.
fn libraries(store: Store) -> &'static [(&'static str, u64, u64)] {
    match store {
        Sqlite => &[
            ("ours", 200_000, 200_000),
            ("riverqueue", 5_000, 200_000),
            ("apalis-sqlite", 10_000, 200_000),
        ],
        Redis => &[
            ("ours", 200_000, 200_000),
            ("apalis-redis", 200_000, APALIS_REDIS_BACKLOG),
            ("bullmq-official", 50_000, 200_000),
            ("rusty-sidekiq", 30_000, 200_000),
        ],
        Postgres => &[
            ("ours", 200_000, 200_000),
            ("riverqueue", 10_000, 200_000),
            ("apalis-postgres", 10_000, 200_000),
            ("graphile-worker", 5_000, 200_000),
        ],
        Mysql => &[("ours", 30_000, 30_000), ("apalis-mysql", 3_000, 5_000)],
    }
}

impl Scenario {
    pub fn comparisons(self, store: Store) -> Vec<Comparison> {
        let compare = |measure, entrants: &[(&'static str, u64)]| {
            let entrants = entrants.iter().map(|&(command, tasks)| Entrant { command, tasks });
            Comparison { measure, entrants: entrants.collect() }
        };
        let all = |measure, scale: fn(u64) -> u64| {
            let entrant = |&(command, end_to_end, drain): &(_, _, _)| match measure {
                EndToEnd => (command, scale(end_to_end)),
                Latency => (command, scale(500)),
                _ => (command, scale(drain)),
            };
            compare(measure, &Vec::from_iter(libraries(store).iter().map(entrant)))
        };
        let usual = libraries(store)[0].1;
        let variant = |command, measure| compare(measure, &[(command, usual), ("ours", usual)]);
        match (self, store) {
            (Self::Peers, _) => {
                let alike = ["ours", "apalis-redis"].map(|it| (it, APALIS_REDIS_BACKLOG));
                let alike = (store == Redis).then(|| compare(Drain, &alike));
                [EndToEnd, Drain, Latency]
                    .map(|it| all(it, |n| n))
                    .into_iter()
                    .chain(alike)
                    .collect()
            }
            (Self::Floors, Sqlite) => vec![
                compare(EndToEnd, &[("ours", usual), ("bare-rusqlite", usual)]),
                compare(EndToEnd, &[("ours --on-overflow", 2_000_000), ("tokio-spawn", 2_000_000)]),
            ],
            (Self::Backlog, _) => {
                vec![compare(DrainAndMemory, &[("ours", usual * 10), ("ours", usual)])]
            }
            (Self::Large, _) => [EndToEnd, Drain].map(|it| all(it, |_| 2_000)).into(),
            (Self::Names, _) => {
                [EndToEnd, Drain].map(|it| variant("ours-with-200-names", it)).into()
            }
            (Self::Processes, _) => vec![all(SharedDrain, |n| n.min(100_000))],
            (Self::Delay, Redis | Postgres | Mysql) => {
                vec![all(EndToEnd, |n| n / 4), all(Drain, |n| n.min(50_000)), all(Latency, |_| 100)]
            }
            (Self::Fallback, Postgres) => vec![variant("ours --as-fallback", EndToEnd)],
            (Self::Steady, _) => vec![compare(Measure::Steady, &[("ours", 60), ("ours", usual)])],
            (Self::Floors | Self::Delay | Self::Fallback, _) => Vec::new(),
        }
    }
}
