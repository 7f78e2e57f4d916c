//! The library under another path, as when a framework re-exports it.

pub use durable_tasks as jobs;

/// Its condition makes the attribute name itself again.
#[jobs::durable_task(crate = crate::renamed_crate::jobs)]
pub async fn renamed(#[cfg(test)] order: u64) {
    println!("{order}");
}
