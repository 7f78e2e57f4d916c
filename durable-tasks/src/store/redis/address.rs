//! From a `redis:` or `rediss:` URL to a client. No message here repeats any part of the URL that
//! could be a mistyped password.

use std::collections::HashMap;

use redis::io::tcp::TcpSettings;
use redis::{Client, ClientTlsConfig, IntoConnectionInfo, TlsCertificates};
use rustls::crypto::{CryptoProvider, ring};
use url::Url;

use crate::store::StoreError;

pub(super) struct Address {
    pub client: Client,
    /// The URL without credentials or options.
    pub label: String,
}

impl Address {
    pub fn parse(url: &str) -> Result<Self, StoreError> {
        let mut url = Url::parse(url).map_err(|error| malformed(&error.to_string()))?;
        if url.fragment().is_some() {
            return Err(malformed("it has a # in it"));
        }
        let tls = url.scheme() == "rediss";
        let files: HashMap<_, _> = url.query_pairs().into_owned().collect();
        if files.keys().any(|name| !tls || !matches!(name.as_str(), "cacert" | "cert" | "key")) {
            return Err(malformed("the only options are cacert, cert and key, with rediss://"));
        }
        url.set_query(None);
        let info = url
            .as_str()
            .into_connection_info()
            .map_err(|error| malformed(&error.to_string()))?
            .set_tcp_settings(TcpSettings::default().set_nodelay(true));
        let label = format!("{}://{}/{}", url.scheme(), info.addr(), info.redis_settings().db());

        let client = if tls {
            // rustls panics if it has no default and the build has no provider, or two.
            if CryptoProvider::get_default().is_none() {
                #[allow(deprecated, reason = "no post-quantum exchange, but far quicker to build")]
                let _ = ring::default_provider().install_default();
            }
            Client::build_with_tls(info, certificates(&files)?)
        } else {
            Client::open(info)
        };
        let client = client.map_err(|error| {
            StoreError::misconfigured(format!(
                "can't use the TLS files of {label} ({error}); they must be in PEM form"
            ))
        })?;
        Ok(Self { client, label })
    }
}

fn certificates(files: &HashMap<String, String>) -> Result<TlsCertificates, StoreError> {
    let read = |option: &str| {
        files.get(option).map(std::fs::read).transpose().map_err(|error| {
            StoreError::misconfigured(format!(
                "can't read the file that the URL's {option} option names ({error}); correct its path"
            ))
        })
    };
    let client_tls = match (read("cert")?, read("key")?) {
        (Some(client_cert), Some(client_key)) => Some(ClientTlsConfig { client_cert, client_key }),
        (None, None) => None,
        _ => return Err(malformed("the options cert and key go together")),
    };
    Ok(TlsCertificates { client_tls, root_cert: read("cacert")? })
}

fn malformed(problem: &str) -> StoreError {
    StoreError::misconfigured(format!(
        "the Redis URL is malformed ({problem}); write it like redis://user:password@host:6379/0, \
         with any / ? # or % in the password percent-encoded"
    ))
}
