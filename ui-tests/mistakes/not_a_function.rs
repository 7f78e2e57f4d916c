use durable_tasks::durable_task;

#[durable_task]
pub struct Send;

fn main() {}
