use durable_tasks::durable_task;

#[durable_task]
async fn send(#[state] #[key] _shop: String) {}

async fn caller(tasks: durable_tasks::Runtime) {
    let _ = tasks.submit(send()).await;
}

fn main() {
    let _ = caller;
}
