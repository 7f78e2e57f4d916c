use durable_tasks::durable_task;

#[durable_task(ordered = "strict")]
async fn send(#[key] _order: u64) {}

async fn caller(tasks: durable_tasks::Runtime) {
    let _ = tasks.submit(send(1)).await;
}

fn main() {
    let _ = caller;
}
