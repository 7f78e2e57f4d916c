use durable_tasks::durable_task;

#[durable_task]
async fn send(_emails: Vec<&'static str>) {}

async fn caller(tasks: durable_tasks::Runtime) {
    let _ = tasks.submit(send(vec!["kim"])).await;
}

fn main() {
    let _ = caller;
}
