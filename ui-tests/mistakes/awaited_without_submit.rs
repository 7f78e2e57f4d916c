use durable_tasks::durable_task;

#[durable_task]
async fn send(_order: u64) {}

async fn caller() {
    send(1).await;
}

fn main() {
    let _ = caller;
}
