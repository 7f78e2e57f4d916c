use durable_tasks::durable_task;

#[durable_task]
async fn send(#[state] _mailer: std::cell::Cell<u8>) {}

async fn caller(tasks: durable_tasks::Runtime) {
    let _ = tasks.submit(send()).await;
}

fn main() {
    let _ = caller;
}
