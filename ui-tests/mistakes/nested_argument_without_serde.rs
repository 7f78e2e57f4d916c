use durable_tasks::durable_task;

struct Address;

#[durable_task]
async fn send(_addresses: Vec<Option<Address>>) {}

async fn caller(tasks: durable_tasks::Runtime) {
    let _ = tasks.submit(send(vec![Some(Address)])).await;
}

fn main() {
    let _ = caller;
}
