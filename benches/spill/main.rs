//! Measures how fast tasks spill into each broker, beside its bare client sending the same bytes.

#![recursion_limit = "256"]

mod senders;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::task::JoinSet;

use crate::senders::{BareKafka, BareRocketMq, Ours, Sender};

const ROUNDS: usize = 5;
const TURN: Duration = Duration::from_secs(3);
/// Until then, the server's code is still being compiled.
const WARM_UP_ROUNDS: usize = 3;

#[derive(Clone, Copy)]
struct Load {
    name: &'static str,
    submitters: u64,
    /// How many tasks each of them submits with one call.
    at_once: u64,
}

const LOADS: [Load; 3] = [
    Load { name: "1 submitter", submitters: 1, at_once: 1 },
    Load { name: "64 submitters", submitters: 64, at_once: 1 },
    Load { name: "bursts of 10,000", submitters: 1, at_once: 10_000 },
];

#[tokio::main]
async fn main() -> Result<()> {
    let url = |variable| std::env::var(variable).context("run this with benches/spill/run");
    let (kafka, rocketmq) = (url("KAFKA_URL")?, url("ROCKETMQ_URL")?);
    println!("| Broker | Load | Ours, tasks/s | Range | Bare client | Range | Ours / bare |");
    println!("|---|---|--:|--:|--:|--:|--:|");
    compare("Kafka", Ours::open(&kafka).await?, BareKafka::open(&kafka)?).await?;
    compare("RocketMQ", Ours::open(&rocketmq).await?, BareRocketMq::open(&rocketmq).await?).await
}

async fn compare(broker: &str, ours: impl Sender, bare: impl Sender) -> Result<()> {
    let (ours, bare) = (Arc::new(ours), Arc::new(bare));
    let wanted = std::env::args().nth(1).unwrap_or_default().to_lowercase();
    let is_wanted =
        |load: &Load| format!("{broker} {}", load.name).to_lowercase().contains(&wanted);
    for load in LOADS.into_iter().filter(is_wanted) {
        let mut rates = [Vec::new(), Vec::new()];
        for _ in 0..WARM_UP_ROUNDS + ROUNDS {
            rates[0].push(rate(&ours, load).await?);
            rates[1].push(rate(&bare, load).await?);
        }
        let [(our_median, ours), (bare_median, bare)] = rates.map(|mut rates| {
            let rates = &mut rates[WARM_UP_ROUNDS..];
            rates.sort_by(f64::total_cmp);
            let (median, low, high) = (rates[ROUNDS / 2], rates[0], rates[ROUNDS - 1]);
            (median, format!("{median:.0} | {low:.0} to {high:.0}"))
        });
        println!(
            "| {broker} | {} | {ours} | {bare} | {:.2} |",
            load.name,
            our_median / bare_median
        );
    }
    Ok(())
}

/// Acknowledged messages per second, over one turn.
async fn rate(sender: &Arc<impl Sender>, load: Load) -> Result<f64> {
    let started = Instant::now();
    let submit = |sender: Arc<_>| async move {
        let mut sent = 0;
        while started.elapsed() < TURN {
            match load.at_once {
                1 => Sender::send_one(&*sender).await?,
                count => Sender::send_many(&*sender, count).await?,
            }
            sent += load.at_once;
        }
        anyhow::Ok(sent)
    };
    let submitters: JoinSet<_> = (0..load.submitters).map(|_| submit(Arc::clone(sender))).collect();
    let sent = submitters.join_all().await.into_iter().sum::<Result<u64>>()?;
    Ok(sent as f64 / started.elapsed().as_secs_f64())
}
