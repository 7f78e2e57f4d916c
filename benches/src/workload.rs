//! The task that every library runs, and what its handler notes.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{LazyLock, OnceLock};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, mpsc};

pub const WORKERS: usize = 64;

/// About 100 bytes of JSON, unless [`use_large_payloads`] was called.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Receipt {
    pub order: u64,
    pub email: String,
    pub note: String,
}

impl Receipt {
    pub fn new(order: u64) -> Self {
        let note = LARGE_NOTE.get().map_or("thank you for your order; it ships this week", |it| it);
        let note = note.to_owned();
        Self { order, email: "customer@example.com".to_owned(), note }
    }
}

static LARGE_NOTE: OnceLock<String> = OnceLock::new();

/// 64 KiB of random letters and digits, which compress by only a quarter.
pub fn use_large_payloads() {
    let mut random = fastrand::Rng::with_seed(1);
    LARGE_NOTE.get_or_init(|| (0..64 << 10).map(|_| random.alphanumeric()).collect());
}

/// For a peer whose processes must each have a name of their own.
pub fn worker_name() -> String {
    format!("bench-{}", std::process::id())
}

static HANDLED: AtomicU64 = AtomicU64::new(0);
static GOAL: AtomicU64 = AtomicU64::new(u64::MAX);
static GOAL_REACHED: LazyLock<Notify> = LazyLock::new(Notify::new);
static STARTS: OnceLock<mpsc::UnboundedSender<Instant>> = OnceLock::new();

/// The whole of each library's handler.
pub fn handle() {
    if let Some(starts) = STARTS.get() {
        let _ = starts.send(Instant::now());
    }
    if HANDLED.fetch_add(1, Ordering::SeqCst) + 1 == GOAL.load(Ordering::SeqCst) {
        GOAL_REACHED.notify_one();
    }
}

pub fn handled() -> u64 {
    HANDLED.load(Ordering::SeqCst)
}

pub async fn all_handled(tasks: u64) {
    GOAL.store(tasks, Ordering::SeqCst);
    while handled() < tasks {
        GOAL_REACHED.notified().await;
    }
}

/// From now on, the time at which each handler starts.
pub fn watch_starts() -> mpsc::UnboundedReceiver<Instant> {
    let (sender, starts) = mpsc::unbounded_channel();
    STARTS.get_or_init(|| sender);
    starts
}

/// Asks every millisecond until the answer is yes.
pub async fn poll_until<F>(mut done: impl FnMut() -> F) -> anyhow::Result<()>
where
    F: Future<Output = anyhow::Result<bool>>,
{
    while !done().await? {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    Ok(())
}

/// Asks every millisecond until a query finds no row.
pub async fn until_none<R, F>(mut query: impl FnMut() -> F) -> anyhow::Result<()>
where
    F: Future<Output = sqlx::Result<Option<R>>>,
{
    poll_until(|| {
        let row = query();
        async { Ok(row.await?.is_none()) }
    })
    .await
}
