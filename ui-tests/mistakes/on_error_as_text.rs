use durable_tasks::durable_task;

#[durable_task(on_error = "judge")]
async fn send(_order: u64) -> std::io::Result<()> {
    Ok(())
}

async fn caller(tasks: durable_tasks::Runtime) {
    let _ = tasks.submit(send(1)).await;
}

fn main() {
    let _ = caller;
}
