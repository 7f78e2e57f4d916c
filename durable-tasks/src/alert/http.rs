//! Posting JSON. A URL or a header may hold a key, so no message here shows more than the host.

use std::error::Error;
use std::time::{Duration, SystemTime};

use reqwest::header::{HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{Client, Response, Url, redirect};

use super::sink::Undelivered;

const TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(600);

/// What a user has given for an HTTP sink.
#[derive(Clone)]
pub(super) struct Destination {
    url: String,
    pub headers: Vec<(String, String)>,
}

pub(super) struct Endpoint {
    pub url: Url,
    pub label: String,
    client: Client,
}

impl Destination {
    pub fn new(url: &str) -> Self {
        Self { url: url.trim().to_owned(), headers: Vec::new() }
    }

    pub fn connect(self, service: &str) -> Result<Endpoint, String> {
        let url = Url::parse(&self.url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| {
            format!("the {service} URL is malformed; write it like https://host/path")
        })?;
        let mut headers = HeaderMap::new();
        for (name, value) in self.headers {
            let header = HeaderName::try_from(name.trim())
                .ok()
                .zip(HeaderValue::try_from(value.trim()).ok());
            let (name, mut value) = header.ok_or_else(|| {
                format!("a {service} header has a character that HTTP doesn't allow; remove it")
            })?;
            value.set_sensitive(true);
            headers.append(name, value);
        }

        crate::tls::ensure_a_provider();
        // A redirect would turn the POST into a GET, which delivers nothing, and may well succeed.
        let mut client = Client::builder().timeout(TIMEOUT).redirect(redirect::Policy::none());
        if url.scheme() == "http" {
            // So that it works on a machine that has no certificates.
            client = client.tls_certs_only([]);
        }
        let client = client.default_headers(headers).build().map_err(|error| {
            format!(
                "the {service} client can't be set up ({}); install CA certificates",
                causes(error)
            )
        })?;
        Ok(Endpoint {
            label: format!("{service} at {}", url.origin().ascii_serialization()),
            url,
            client,
        })
    }
}

impl Endpoint {
    pub async fn post(&self, body: &serde_json::Value) -> Result<Response, Undelivered> {
        let response = self.client.post(self.url.clone()).json(body).send().await?;
        if response.status().is_success() {
            return Ok(response);
        }
        let seconds =
            response.headers().get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
        Err(Undelivered {
            reason: format!("it answered {}; check the URL and its credentials", response.status()),
            wait: Duration::from_secs(seconds.unwrap_or_default()).min(LONGEST_RETRY_AFTER),
        })
    }
}

impl From<reqwest::Error> for Undelivered {
    fn from(error: reqwest::Error) -> Self {
        Self { reason: format!("{}; check that it is up", causes(error)), wait: Duration::ZERO }
    }
}

fn causes(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
    Vec::from_iter(causes.map(ToString::to_string)).join(": ")
}

pub(super) fn rfc_3339(time: SystemTime) -> String {
    format!("{:.3}", jiff::Timestamp::try_from(time).unwrap_or_default())
}
