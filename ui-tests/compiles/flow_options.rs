//! The options that decide when a task starts, and each form of `on_failed`.

use durable_tasks::durable_task;

/// With all that go together.
#[durable_task(priority = -128, queue = "video", unique = "24h", concurrency = 4, rate = "5/10m")]
pub async fn limited(#[key] order: u64) {
    println!("{order}");
}

/// As Spring writes it.
#[durable_task(cron = "0 0/10 * * * ?", timezone = "asia/shanghai", on_failed = plain)]
pub async fn scheduled() {}

/// Its `on_failed` is a task.
#[durable_task(ordered, aliases = ["old"], on_failed = durable)]
pub async fn in_order(#[key] order: u64, #[serde(default)] note: String) {
    println!("{order} {note}");
}

/// Its `on_failed` may fail.
#[durable_task(ordered = "skip_failed", on_failed = fallible,)]
pub fn lenient(#[key] order: u64) {
    println!("{order}");
}

fn plain(_: ScheduledTask, error: String) {
    drop(error);
}

#[durable_task]
async fn durable(task: InOrderTask, error: String) {
    println!("{} {error}", task.order);
}

async fn fallible(_: LenientTask, error: String) -> anyhow::Result<()> {
    std::future::ready(Err(anyhow::anyhow!(error))).await
}
