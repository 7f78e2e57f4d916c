use durable_tasks::durable_task;

#[durable_task]
async fn send(_order: std::rc::Rc<u64>) {}

fn main() {}
