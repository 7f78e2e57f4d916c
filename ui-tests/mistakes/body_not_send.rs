use durable_tasks::durable_task;

#[durable_task]
async fn send() {
    let shared = std::rc::Rc::new(1);
    std::future::ready(()).await;
    drop(shared);
}

async fn caller(tasks: durable_tasks::Runtime) {
    let _ = tasks.submit(send()).await;
}

fn main() {
    let _ = caller;
}
