//! From a URL to connection options. No message here repeats a part that could be a password.

use sqlx::ConnectOptions;
use url::Url;

use super::dialect::{Dialect, Options};
use crate::store::StoreError;

pub(super) fn parse<D: Dialect>(url: &str) -> Result<Options<D>, StoreError> {
    let malformed = |problem: &str| {
        StoreError::misconfigured(format!(
            "the {} URL is malformed ({problem}); write it like {}, with any / ? # or % in the \
             password percent-encoded",
            D::NAME,
            D::EXAMPLE_URL
        ))
    };
    let url = Url::parse(url).map_err(|error| malformed(&error.to_string()))?;
    if url.cannot_be_a_base() || url.fragment().is_some() || url.path().contains('@') {
        return Err(malformed("its host can't be told from the rest"));
    }
    // sqlx ignores an option that it doesn't know, such as a mistyped sslmode, or logs its value.
    let [files, others] = D::URL_OPTIONS;
    for (option, value) in url.query_pairs() {
        if files.contains(&&*option) {
            std::fs::File::open(&*value).map_err(|error| {
                StoreError::misconfigured(format!(
                    "can't read the file that the URL's {option} option names ({error}); \
                     correct its path"
                ))
            })?;
        } else if !others.iter().any(|known| option.split('[').next() == Some(known)) {
            let known = [others, files].concat().join(", ");
            return Err(malformed(&format!("the only options are {known}")));
        }
    }
    Options::<D>::from_url(&url).map_err(|error| malformed(&error.to_string()))
}
