use durable_tasks::durable_task;

#[durable_task(cron = "0 0 30 2 *")]
async fn send() {}

async fn caller(tasks: durable_tasks::Runtime) {
    let _ = tasks.submit(send()).await;
}

fn main() {
    let _ = caller;
}
