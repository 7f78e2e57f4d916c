//! Keywords as names.

use durable_tasks::durable_task;

/// Its type is `MoveTask`.
#[durable_task]
pub async fn r#move(#[key] r#type: u8, r#fn: u8) {
    println!("{}", r#type + r#fn);
    let _: MoveTask = r#move(r#fn, r#type);
}
