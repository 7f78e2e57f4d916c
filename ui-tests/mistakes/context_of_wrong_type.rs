use durable_tasks::durable_task;

#[durable_task]
async fn send(#[context] _attempt: u32) {}

async fn caller(tasks: durable_tasks::Runtime) {
    let _ = tasks.submit(send()).await;
}

fn main() {
    let _ = caller;
}
