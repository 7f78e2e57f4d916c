#![deny(unused_must_use)]

use durable_tasks::durable_task;

#[durable_task]
async fn send(_order: u64) {}

fn caller(tasks: &durable_tasks::Runtime) {
    tasks.submit(send(1));
}

fn main() {
    let _ = caller;
}
