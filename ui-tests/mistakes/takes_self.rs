use durable_tasks::durable_task;

pub struct Mailer;

impl Mailer {
    #[durable_task]
    pub async fn send(&self, _order: u64) {}
}

async fn caller(tasks: durable_tasks::Runtime) {
    let _ = tasks.submit(Mailer.send(1)).await;
}

fn main() {
    let _ = caller;
}
