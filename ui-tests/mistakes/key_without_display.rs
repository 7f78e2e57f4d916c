use durable_tasks::durable_task;

#[durable_task]
async fn send(#[key] _orders: Vec<u64>) {}

async fn caller(tasks: durable_tasks::Runtime) {
    let _ = tasks.submit(send(vec![1])).await;
}

fn main() {
    let _ = caller;
}
