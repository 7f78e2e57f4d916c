use durable_tasks::durable_task;

#[durable_task]
async fn send(#[context] _context: &durable_tasks::Context) {}

async fn caller(tasks: durable_tasks::Runtime) {
    let _ = tasks.submit(send()).await;
}

fn main() {
    let _ = caller;
}
