//! Tasks that a test can watch and hold up, and the state through which it does so.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use durable_tasks::durable_task;

use crate::{PATIENCE, ms, until};

#[derive(Clone, Default)]
pub struct Probe(Arc<Inner>);

#[derive(Default)]
struct Inner {
    starts: Mutex<Vec<u64>>,
    interrupted: Mutex<Vec<u64>>,
    /// Tasks with a number below this may pass the gate.
    open_below: AtomicU64,
}

impl Probe {
    /// Returns how often this number has started, this time included.
    pub fn note_start(&self, n: u64) -> u64 {
        let mut starts = self.0.starts.lock().unwrap();
        starts.push(n);
        starts.iter().filter(|&&other| other == n).count() as u64
    }

    /// The numbers of the runs so far, in the order of their starts.
    pub fn starts(&self) -> Vec<u64> {
        self.0.starts.lock().unwrap().clone()
    }

    pub fn sorted_starts(&self) -> Vec<u64> {
        let mut starts = self.starts();
        starts.sort_unstable();
        starts
    }

    pub async fn until_started(&self, runs: usize) {
        until(&format!("{runs} runs have started"), async || self.starts().len() >= runs).await;
    }

    /// The numbers of the runs that were dropped at the gate.
    pub fn interrupted(&self) -> Vec<u64> {
        self.0.interrupted.lock().unwrap().clone()
    }

    pub fn open_gate(&self) {
        self.open_gate_below(u64::MAX);
    }

    pub fn open_gate_below(&self, n: u64) {
        self.0.open_below.store(n, Ordering::SeqCst);
    }

    fn may_pass(&self, n: u64) -> bool {
        n < self.0.open_below.load(Ordering::SeqCst)
    }

    pub async fn pass_gate(&self, n: u64) {
        let mut waiting = AtGate(Some(self), n);
        while !self.may_pass(n) {
            tokio::time::sleep(ms(5)).await;
        }
        waiting.0 = None;
    }

    /// It gives up in the end, so that a test that has failed doesn't also hang.
    pub fn block_at_gate(&self, n: u64) {
        let started = Instant::now();
        while !self.may_pass(n) && started.elapsed() < PATIENCE {
            std::thread::sleep(ms(5));
        }
    }
}

struct AtGate<'a>(Option<&'a Probe>, u64);

impl Drop for AtGate<'_> {
    fn drop(&mut self) {
        if let Some(probe) = self.0 {
            probe.0.interrupted.lock().unwrap().push(self.1);
        }
    }
}

/// Ends at once, with twice its number.
#[durable_task]
pub async fn double(n: u64, #[state] probe: Probe) -> anyhow::Result<u64> {
    probe.0.starts.lock().unwrap().push(n);
    Ok(n * 2)
}

/// The payload of [`double`] and [`gated`].
pub fn numbered(n: u64) -> String {
    format!(r#"{{"n":{n}}}"#)
}

/// Waits at the gate, and ends with its number. Spending one attempt fails it.
#[durable_task(max_attempts = 1)]
pub async fn gated(#[key] n: u64, #[state] probe: Probe) -> anyhow::Result<u64> {
    probe.note_start(n);
    probe.pass_gate(n).await;
    Ok(n)
}
