//! A `pub` task in a private module, with types that are less visible than it is.

#[derive(Debug)]
struct AppError;

impl From<AppError> for Box<dyn std::error::Error + Send + Sync> {
    fn from(_: AppError) -> Self {
        "failed".into()
    }
}

#[allow(private_interfaces)]
mod jobs {
    #[durable_tasks::durable_task]
    pub async fn fails() -> Result<(), super::AppError> {
        Err(super::AppError)
    }
}

#[test]
fn it_is_a_task() {
    assert_eq!(crate::name(&jobs::fails()), "fails");
}
