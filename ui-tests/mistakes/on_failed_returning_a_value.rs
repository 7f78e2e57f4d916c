use durable_tasks::durable_task;

async fn give_up(_: SendTask, _: String) -> u32 {
    1
}

#[durable_task(on_failed = give_up)]
async fn send(#[key] _order: u64) {}

async fn caller(tasks: durable_tasks::Runtime) {
    let _ = tasks.submit(send(1)).await;
}

fn main() {
    let _ = caller;
}
