//! Tasks that no other crate calls, in two modules, which may be two units of code generation.

use durable_tasks::durable_task;

#[durable_task]
pub async fn public_task(#[state] _unsupplied: u8) {}

mod inner {
    #[durable_tasks::durable_task]
    fn private_task(#[state] _unsupplied: u16) {}
}
