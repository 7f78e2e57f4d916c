#![deny(unused_must_use)]

use durable_tasks::durable_task;

#[durable_task]
async fn send(_order: u64) {}

fn main() {
    send(1);
}
