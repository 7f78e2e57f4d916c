use durable_tasks::durable_task;

#[durable_task]
async fn send(_context: durable_tasks::Context) {}

fn main() {}
