use durable_tasks::durable_task;

#[durable_task]
async fn send(_order: std::rc::Rc<u64>) {}

async fn caller(tasks: durable_tasks::Runtime) {
    let _ = tasks.submit(send(1.into())).await;
}

fn main() {
    let _ = caller;
}
