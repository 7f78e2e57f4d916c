use durable_tasks::durable_task;

#[durable_task]
async fn send<'a>(_email: &'a str) {}

async fn caller(tasks: durable_tasks::Runtime) {
    let _ = tasks.submit(send("kim")).await;
}

fn main() {
    let _ = caller;
}
