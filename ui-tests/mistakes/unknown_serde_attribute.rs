use durable_tasks::durable_task;

#[durable_task]
async fn send(#[serde(defualt)] _order: u64) {}

fn main() {}
