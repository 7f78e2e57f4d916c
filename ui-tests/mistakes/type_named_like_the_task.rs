use durable_tasks::durable_task;

pub struct EmailTask;

#[durable_task]
async fn email(_task: EmailTask) {}

async fn caller(tasks: durable_tasks::Runtime) {
    let _ = tasks.submit(email(EmailTask)).await;
}

fn main() {
    let _ = caller;
}
