//! Run in the `dev` profile and in the `lto` one.

use durable_tasks::Runtime;
use linkage_tasks as _;

#[tokio::test]
async fn tasks_in_a_crate_that_is_only_named_are_registered() {
    // The check for state goes through every registered task.
    let error = Runtime::builder().start().await.unwrap_err().to_string();
    assert!(error.contains("`public_task`") && error.contains("`private_task`"), "{error}");
}
