use durable_tasks::durable_task;

pub struct Order;

impl Order {
    #[durable_task]
    pub async fn send(_order: Self) {}
}

async fn caller(tasks: durable_tasks::Runtime) {
    let _ = tasks.submit(Order::send(Order)).await;
}

fn main() {
    let _ = caller;
}
