//! `stats`: the counts, the nodes and the schedules.

use std::collections::BTreeSet;
use std::io::{IsTerminal, stdout};
use std::time::{Duration, Instant};

use durable_tasks::admin::{Admin, CronSchedule, NodeInfo, Overview, QueueUsage, TierHealth};
use durable_tasks::{Stats, Status};
use serde_json::{Map, Value, json};

use crate::failure::{Failure, Result};
use crate::output;

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

pub async fn stats(admin: &Admin, watch: Option<Duration>, as_json: bool) -> Result {
    loop {
        let asked_at = Instant::now();
        let text = tokio::try_join!(admin.stats(), admin.overview()).map(|(stats, overview)| {
            let figures = Figures { admin, stats, overview };
            if as_json { output::json(&figures.to_json().to_string()) } else { figures.to_text() }
        });
        let Some(period) = watch else { return output::print(&text?) };
        match text {
            // It goes on through an outage, which may be just what is being watched.
            Err(error) => _ = Failure::from(error).report(),
            Ok(text) if as_json => output::print(&text)?,
            Ok(text) if stdout().is_terminal() => output::print(&format!("{CLEAR_SCREEN}{text}"))?,
            Ok(text) => output::print(&format!("{text}\n"))?,
        }
        tokio::time::sleep(period.max(asked_at.elapsed() * 4)).await;
    }
}

struct Figures<'a> {
    admin: &'a Admin,
    stats: Stats,
    overview: Overview,
}

impl Figures<'_> {
    fn names(&self) -> BTreeSet<&String> {
        let Overview { oldest_due, paused, .. } = &self.overview;
        self.stats.by_name.keys().chain(oldest_due.keys()).chain(paused).collect()
    }

    fn to_text(&self) -> String {
        let Self { admin, stats, overview } = self;
        let row = |name: Option<&str>| {
            let [pending, running, success, failed, cancelled] =
                Status::ALL.map(|status| stats.count(name, status).to_string());
            let oldest_due = name.and_then(|name| overview.oldest_due.get(name));
            let oldest_due = oldest_due.copied().map(output::span).unwrap_or_default();
            let notes = [
                name.filter(|&name| overview.paused.contains(name)).map(|_| "paused"),
                name.filter(|name| !overview.is_runnable(name)).map(|_| "no live node"),
            ];
            let notes = Vec::from_iter(notes.into_iter().flatten()).join(", ");
            let name = name.unwrap_or("(all)").to_owned();
            [name, pending, running, success, failed, cancelled, oldest_due, notes]
        };
        let names = self.names().into_iter().map(|name| Some(name.as_str()));
        let (store, now) = (admin.stores().concat(), output::time(overview.now));
        let mut parts = vec![
            output::plain(&format!("{store}, namespace {}, at {now}", admin.namespace())),
            output::table(
                [
                    "NAME",
                    ">PENDING",
                    ">RUNNING",
                    ">SUCCESS",
                    ">FAILED",
                    ">CANCELLED",
                    ">OLDEST DUE",
                    "",
                ],
                names.chain([None]).map(row),
            ),
        ];
        parts.push(match &overview.nodes[..] {
            [] => "No node is running.".to_owned(),
            nodes => {
                let headings = ["HOST", ">PID", "STATE", ">UP FOR", "WORKERS BUSY", "TIERS"];
                output::table(headings, nodes.iter().map(node_row))
            }
        });
        if !overview.schedules.is_empty() {
            let row = |CronSchedule { name, schedule, timezone, next_tick, .. }| {
                [name, schedule, timezone, next_tick.map(output::time).unwrap_or_default()]
            };
            let rows = overview.schedules.iter().cloned().map(row);
            parts.push(output::table(["CRON TASK", "SCHEDULE", "TIME ZONE", "NEXT TICK"], rows));
        }
        parts.join("\n\n")
    }

    fn to_json(&self) -> Value {
        let Self { admin, stats, overview } = self;
        let with_counts = |name: Option<&str>, mut object: Value| {
            for status in Status::ALL {
                object[status.as_str()] = stats.count(name, status).into();
            }
            object
        };
        let of_name = |name: &String| {
            let object = json!({
                "oldest_due_seconds": overview.oldest_due.get(name).map(Duration::as_secs_f64),
                "paused": overview.paused.contains(name),
                "runnable": overview.is_runnable(name),
            });
            (name.clone(), with_counts(Some(name), object))
        };
        let node = |node: &NodeInfo| {
            json!({
                // As text, because many readers of JSON would round it.
                "id": node.id.to_string(),
                "host": node.host,
                "pid": node.pid,
                "version": node.version,
                "live": node.is_live(),
                "stopping": node.is_stopping,
                "silent_seconds": node.age.as_secs_f64(),
                "uptime_seconds": node.uptime.as_secs(),
                "queues": node.queues,
                "tiers": node.tiers,
                "totals": node.totals,
            })
        };
        let schedule = |CronSchedule { name, schedule, timezone, next_tick, .. }: &_| {
            let next_tick = next_tick.map(output::time);
            json!({ "name": name, "schedule": schedule, "timezone": timezone, "next_tick": next_tick })
        };
        let whole = json!({
            "namespace": admin.namespace(),
            "at": output::time(overview.now),
            "by_name": Map::from_iter(self.names().into_iter().map(of_name)),
            "nodes": Value::from_iter(overview.nodes.iter().map(node)),
            "schedules": Value::from_iter(overview.schedules.iter().map(schedule)),
        });
        with_counts(None, whole)
    }
}

fn node_row(node: &NodeInfo) -> [String; 6] {
    let state = match node.is_live() {
        false => format!("silent for {}", output::span(node.age)),
        true => if node.is_stopping { "stopping" } else { "live" }.to_owned(),
    };
    let queue = |QueueUsage { name, busy, workers, .. }: &_| format!("{name} {busy}/{workers}");
    let tier = |TierHealth { label, up, full, .. }: &_| {
        format!(
            "{label} {}",
            if !up {
                "DOWN"
            } else if *full {
                "FULL"
            } else {
                "up"
            }
        )
    };
    let queues = Vec::from_iter(node.queues.iter().map(queue)).join(", ");
    let tiers = Vec::from_iter(node.tiers.iter().map(tier)).join(", ");
    [node.host.clone(), node.pid.to_string(), state, output::span(node.uptime), queues, tiers]
}
