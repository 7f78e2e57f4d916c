//! Two tasks with one name. This has a program to itself, because no runtime can start in it.

use durable_tasks::{Runtime, durable_task};

const FIRST_LINE: u32 = line!() + 2;
#[durable_task]
async fn send() {}

mod elsewhere {
    #[durable_tasks::durable_task]
    async fn send() {}

    #[durable_tasks::durable_task(aliases = ["export"])]
    async fn export_all() {}
}

#[durable_task(name = "export")]
async fn export_one() {}

#[tokio::test]
async fn start_names_each_clash_with_both_places() {
    let builder = || Runtime::builder().store("sqlite::memory:");
    for builder in [builder(), builder().submit_only()] {
        let error = builder.start().await.unwrap_err().to_string();
        for (name, first, second) in [("send", 0, 4), ("export", 7, 11)] {
            let [first, second] =
                [first, second].map(|it| format!("{}:{}", file!(), FIRST_LINE + it));
            assert!(
                error.contains(&format!("{first} and {second} are both named `{name}`")),
                "{error}"
            );
        }
    }
}
