//! The first page: charts, task names, nodes and schedules.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use askama::Template;
use axum::response::Response;

use super::chart::{self, Chart};
use super::frame::{Frame, render};
use super::search::Search;
use super::text;
use crate::admin::{Overview, Stats};
use crate::record::Status;
use crate::sync::lock;

const MOST_NAMES: usize = 500;
/// Older counts say how old they are.
const STALE_AFTER: Duration = Duration::from_secs(5);
/// As the columns have them.
pub(super) const STATUSES: [Status; 5] =
    [Status::Pending, Status::Running, Status::Failed, Status::Success, Status::Cancelled];

#[derive(Template)]
#[template(path = "overview.html")]
struct View {
    frame: Frame,
    now: SystemTime,
    warnings: BTreeSet<String>,
    totals: [Tally; 5],
    in_brokers: u64,
    counted_ago: Option<Duration>,
    charts: [Chart; 3],
    names: Vec<Name>,
    names_left_out: usize,
    overview: Option<Arc<Overview>>,
}

struct Tally {
    status: Status,
    /// `None` until the first count has ended.
    tasks: Option<u64>,
    query: String,
}

struct Name {
    name: String,
    query: String,
    tallies: [Tally; 5],
    oldest_due: Option<Duration>,
    is_paused: bool,
    live_nodes: usize,
}

impl Name {
    /// The route and the label of its button.
    fn toggle(&self) -> (&'static str, &'static str) {
        if self.is_paused { ("resume", "Resume") } else { ("pause", "Pause") }
    }
}

pub(super) async fn show(frame: Frame) -> Response {
    let feeds = &frame.shared.feeds;
    let (overview, counts) = tokio::join!(feeds.overview.fresh(), feeds.counts.fresh());
    let stats = counts.value.as_ref().map(|counts| &counts.stats);

    let errors = overview.error.iter().chain(&counts.error);
    let silent = overview.value.iter().flat_map(|it| &it.unreachable);
    let silent = silent.chain(stats.iter().flat_map(|it| &it.unreachable));
    let warnings = (errors.map(|error| format!("The figures are out of date. {error}.")))
        .chain(silent.map(|store| format!("{store} doesn't answer, so what it holds is left out.")))
        .collect();
    let mut names = overview.value.as_ref().map_or_else(Vec::new, |it| names(it, stats));
    let names_left_out = names.split_off(names.len().min(MOST_NAMES)).len();
    let charts = chart::all(&lock(&feeds.history));
    render(&View {
        now: feeds.now(),
        warnings,
        totals: tallies(&Search::default(), stats),
        in_brokers: stats.map_or(0, |stats| stats.in_brokers),
        counted_ago: stats.map(|_| counts.read_at.elapsed()).filter(|&age| age > STALE_AFTER),
        charts,
        names,
        names_left_out,
        overview: overview.value,
        frame,
    })
}

fn tallies(search: &Search, stats: Option<&Stats>) -> [Tally; 5] {
    STATUSES.map(|status| Tally {
        status,
        tasks: stats.map(|stats| stats.count(search.name.as_deref(), status)),
        query: search.with_status(Some(status)).query(),
    })
}

fn names(overview: &Overview, stats: Option<&Stats>) -> Vec<Name> {
    let live = || overview.nodes.iter().filter(|node| node.is_live());
    let mut names = BTreeSet::from_iter(stats.iter().flat_map(|stats| stats.by_name.keys()));
    names.extend(overview.oldest_due.keys().chain(&overview.paused));
    names.extend(live().flat_map(|node| &node.tasks));
    let row = |name: &String| Name {
        name: name.clone(),
        query: Search::named(name).query(),
        tallies: tallies(&Search::named(name), stats),
        oldest_due: overview.oldest_due.get(name).copied(),
        is_paused: overview.paused.contains(name),
        live_nodes: live().filter(|node| node.runs(name)).count(),
    };
    names.into_iter().map(row).collect()
}
