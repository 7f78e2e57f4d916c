use durable_tasks::durable_task;

#[durable_task]
async fn count(order: u64) -> u64 {
    order
}

async fn caller(tasks: durable_tasks::Runtime) {
    let _ = tasks.submit(count(1)).await;
}

fn main() {
    let _ = caller;
}
