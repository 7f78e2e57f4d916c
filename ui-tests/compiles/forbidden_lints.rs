//! Under `forbid`, an `allow` in generated code would be an error.

#![forbid(dead_code, unused_imports, unused_mut, unsafe_code, clippy::unwrap_used, clippy::panic)]

#[durable_tasks::durable_task]
async fn never_submitted_here(#[key] order: u64, #[serde(default)] copies: u8) {
    println!("{order} {copies}");
}
