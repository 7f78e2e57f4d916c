//! An HTTP client, and a loopback server that keeps what is posted to it.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use axum::http::{HeaderMap, StatusCode, Uri};
use serde_json::Value;

/// It follows no redirect, and trusts no certificate: the tests speak plain HTTP.
pub fn client() -> reqwest::Client {
    #[allow(deprecated, reason = "no TLS is spoken, but the client must have a provider")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    builder.redirect(reqwest::redirect::Policy::none()).build().unwrap()
}

#[derive(Clone)]
pub struct Request {
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: Value,
    pub at: Instant,
}

pub struct Web {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Web {
    /// `answer` is given the request and how many came before it. For `None`, no answer ever comes.
    pub async fn start(
        answer: impl Fn(&Request, usize) -> Option<(u16, Value)> + Clone + Send + Sync + 'static,
    ) -> Self {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let kept = Arc::clone(&requests);
        let handle = async move |uri, headers, body: String| {
            let request = Request {
                uri,
                headers,
                body: serde_json::from_str(&body).unwrap(),
                at: Instant::now(),
            };
            let answer = answer(&request, kept.lock().unwrap().len());
            kept.lock().unwrap().push(request);
            match answer {
                Some((status, body)) => (StatusCode::from_u16(status).unwrap(), body.to_string()),
                None => std::future::pending().await,
            }
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let router = axum::Router::new().fallback(axum::routing::post(handle));
        tokio::spawn(axum::serve(listener, router).into_future());
        Self { url, requests }
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    pub async fn until_requests(&self, requests: usize) -> Vec<Request> {
        crate::until("the requests have come", async || self.requests().len() >= requests).await;
        self.requests()
    }
}
