use durable_tasks::durable_task;

#[durable_task]
async fn send() -> Result<(), u32> {
    Err(500)
}

async fn caller(tasks: durable_tasks::Runtime) {
    let _ = tasks.submit(send()).await;
}

fn main() {
    let _ = caller;
}
