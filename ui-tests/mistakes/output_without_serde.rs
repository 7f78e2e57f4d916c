use durable_tasks::durable_task;

struct Receipt;

#[durable_task]
async fn send() -> Result<Receipt, String> {
    Ok(Receipt)
}

async fn caller(tasks: durable_tasks::Runtime) {
    let _ = tasks.submit(send()).await;
}

fn main() {
    let _ = caller;
}
