use durable_tasks::durable_task;

pub struct Mailer;

#[durable_task]
async fn send(#[state] _mailer: Mailer) {}

async fn caller(tasks: durable_tasks::Runtime) {
    let _ = tasks.submit(send()).await;
}

fn main() {
    let _ = caller;
}
