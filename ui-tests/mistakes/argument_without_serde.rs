use durable_tasks::durable_task;

struct Address;

#[durable_task]
async fn send(_order: u64, _address: Address) {}

async fn caller(tasks: durable_tasks::Runtime) {
    let _ = tasks.submit(send(1, Address)).await;
}

fn main() {
    let _ = caller;
}
