use durable_tasks::durable_task;

struct Receipt;

#[durable_task]
async fn send() -> Receipt {
    Receipt
}

fn main() {}
