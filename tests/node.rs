//! The process that the fault tests kill and freeze. It takes orders on its standard input, and
//! exits when that closes, so that it never outlives its test.

#[allow(dead_code, reason = "the tests submit them")]
#[path = "flow/tasks.rs"]
mod flow_tasks;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use durable_tasks::store::{StoreError, Write};
use durable_tasks::{Context, Durability, Runtime, durable_task};
use opentelemetry::context::FutureExt;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use support::Probe;
use support::fleet::{Launch, Order, Step, Work};
use support::ledger::{Event, LedgerWriter};
use support::tap::{BrokerTap, Tap};
use tokio::task::JoinSet;

const THREADS: usize = 2;

#[durable_task(max_attempts = 1)]
async fn work(work: Work, #[state] ledger: LedgerWriter, #[context] context: Context) {
    ledger.note(Event::Started(context.id()));
    let (Work::Sleep(duration) | Work::Abort(duration)) = work;
    tokio::time::sleep(duration).await;
    if let Work::Abort(_) = work {
        std::process::abort();
    }
    ledger.note(Event::Ended(context.id()));
}

#[durable_task]
async fn unrecorded(_padding: String) {}

fn main() -> anyhow::Result<()> {
    let launch: Launch = serde_json::from_str(&std::env::args().nth(1).unwrap_or_default())?;
    let ledger = LedgerWriter::open(&launch.ledger);
    let tokio =
        tokio::runtime::Builder::new_multi_thread().worker_threads(THREADS).enable_all().build()?;
    let tasks = tokio.block_on(start(launch, ledger.clone()))?;
    ledger.note(Event::Ready);

    let handle = tokio.handle().clone();
    let (orders, received) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        for order in received {
            handle.block_on(carry_out(order, &tasks, &ledger)).unwrap();
            ledger.note(Event::Done(peak_memory()));
        }
    });
    for line in std::io::stdin().lines() {
        orders.send(serde_json::from_str(&line?)?)?;
    }
    std::process::exit(0)
}

async fn start(launch: Launch, ledger: LedgerWriter) -> Result<Runtime, durable_tasks::Error> {
    let stage = flow_tasks::Stage::beside(&launch.ledger);
    let Launch { url, namespace, settings, .. } = launch;
    let mut builder = Runtime::builder().namespace(namespace);
    for url in std::iter::once(url).chain(settings.fallbacks) {
        builder = match settings.exit_before {
            Some(step) if url.starts_with("kafka") || url.starts_with("rocketmq") => builder
                .custom_broker(BrokerTap::new(&url, move || {
                    if step == Step::Acknowledge {
                        std::process::exit(9);
                    }
                })),
            Some(step) => {
                builder.custom_store(Tap::new(&url, move |writes| exit_before(step, writes)))
            }
            None => builder.store(url),
        };
    }
    builder = builder.state(ledger).state(Probe::default()).state(stage);
    builder =
        builder.only_queues(settings.queues.iter().map(|(name, _)| &**name).chain(["default"]));
    for (name, workers) in settings.queues {
        if name == "video" {
            builder = builder.state(flow_tasks::Encoder);
        }
        builder = builder.queue(name, workers);
    }
    if let Some(schedule) = settings.replay_schedule {
        builder = builder.replay_schedule(schedule);
    }
    if let Some(workers) = settings.workers {
        builder = builder.workers(workers);
    }
    if let Some(capacity) = settings.queue_capacity {
        builder = builder.queue_capacity(capacity);
    }
    if let Some(lease) = settings.lease {
        builder = builder.lease(lease);
    }
    if settings.submit_only {
        builder = builder.submit_only();
    }
    if settings.on_overflow {
        builder = builder.durability(Durability::OnOverflow);
    }
    builder.start().await
}

async fn exit_before(step: Step, writes: Arc<[Write]>) -> Result<(), StoreError> {
    let is_the_step = |write: &Write| {
        matches!((step, write), (Step::Insert, Write::Insert(_)) | (Step::Delete, Write::Delete(_)))
    };
    if writes.iter().any(is_the_step) {
        std::process::exit(9);
    }
    Ok(())
}

async fn carry_out(order: Order, tasks: &Runtime, ledger: &LedgerWriter) -> anyhow::Result<()> {
    match order {
        Order::Submit { work, tasks: count, submitters, delay } => {
            let mut all = JoinSet::new();
            for first in 0..submitters {
                let share = (first..count).step_by(submitters as usize).count();
                all.spawn(submit(tasks.clone(), ledger.clone(), work, share, delay));
            }
            all.join_all().await;
        }
        Order::Flood(count) => {
            for first in (0..count).step_by(500) {
                let batch = (first..count.min(first + 500)).map(|_| unrecorded("x".repeat(100)));
                for accepted in tasks.submit_all(batch).await {
                    accepted?;
                }
            }
        }
        Order::BlockThreads(duration) => {
            // Each keeps its thread until all have one.
            let barrier = Arc::new(std::sync::Barrier::new(THREADS));
            let mut all = JoinSet::new();
            for barrier in vec![barrier; THREADS] {
                all.spawn(async move {
                    barrier.wait();
                    std::thread::sleep(duration);
                });
            }
            all.join_all().await;
        }
        Order::SubmitInTrace(parent, state) => {
            let headers = [("traceparent".to_owned(), parent), ("tracestate".to_owned(), state)];
            let trace = TraceContextPropagator::new().extract(&HashMap::from(headers));
            tasks.submit(support::probe::double(0)).with_context(trace).await?;
        }
        Order::Idle => tasks.idle().await,
        Order::Shutdown => drop(tasks.shutdown().await?),
    }
    Ok(())
}

async fn submit(tasks: Runtime, ledger: LedgerWriter, what: Work, count: usize, delay: Duration) {
    for _ in 0..count {
        ledger.note(match tasks.submit(work(what)).delay(delay).await {
            Ok(handle) => Event::Accepted(handle.id()),
            Err(error) => Event::Refused {
                id: error.id(),
                may_have_landed: error.may_have_landed(),
                message: error.to_string(),
            },
        });
    }
}

/// Zero where the system doesn't tell.
fn peak_memory() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or_default();
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap_or_default() * 1024
}
