//! From a Redis URL to clients. No message here repeats any part of the URL that could be a
//! mistyped password.

use std::collections::HashMap;

use percent_encoding::percent_decode_str;
use redis::io::tcp::TcpSettings;
use redis::{Client, ClientTlsConfig, IntoConnectionInfo, TlsCertificates};
use url::Url;

use crate::store::StoreError;

/// A host name or an IP address, and a port.
pub(super) type Endpoint = (String, u16);

#[derive(Clone)]
pub(super) struct Address {
    pub topology: Topology,
    /// The hosts that the URL lists.
    pub hosts: Vec<Endpoint>,
    /// How to reach a server that holds data.
    pub access: Access,
    /// The URL without credentials or options.
    pub label: String,
}

#[derive(Clone)]
pub(super) enum Topology {
    Standalone,
    Cluster,
    Sentinel { service: String, access: Box<Access> },
}

/// All that a client needs but the host.
#[derive(Clone)]
pub(super) struct Access {
    url: Url,
    tls: Option<TlsCertificates>,
}

impl Address {
    pub fn parse(text: &str) -> Result<Self, StoreError> {
        let (scheme, rest) = text.split_once("://").ok_or_else(|| malformed("it has no host"))?;
        let scheme = scheme.to_ascii_lowercase();
        let (plain_scheme, kind) = scheme.split_once('+').unwrap_or((&scheme, ""));
        let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (user, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        let with_host = |host: &str| {
            Url::parse(&format!("{plain_scheme}://{user}{}{tail}", host.trim()))
                .map_err(|error| malformed(&error.to_string()))
        };
        let urls = hosts.split(',').map(with_host).collect::<Result<Vec<_>, _>>()?;
        let default_port = if kind == "sentinel" { 26379 } else { 6379 };
        let endpoint = |url: &Url| {
            let host = url.host_str().ok_or_else(|| malformed("it has no host"))?;
            Ok((host.trim_matches(['[', ']']).to_owned(), url.port().unwrap_or(default_port)))
        };
        let hosts = urls.iter().map(endpoint).collect::<Result<Vec<_>, StoreError>>()?;

        let mut url = urls.into_iter().next().ok_or_else(|| malformed("it has no host"))?;
        if url.fragment().is_some() || url.path().contains('@') {
            return Err(malformed("its host can't be told from the rest"));
        }
        let options: HashMap<_, _> = url.query_pairs().into_owned().collect();
        url.set_query(None);
        let uses_tls = plain_scheme == "rediss";
        let is_known = |option: &String| match option.as_str() {
            "cacert" | "cert" | "key" => uses_tls,
            "sentinel_username" | "sentinel_password" => kind == "sentinel",
            _ => false,
        };
        if !options.keys().all(is_known) {
            return Err(malformed(
                "the only options are cacert, cert and key, with rediss; and sentinel_username \
                 and sentinel_password, with +sentinel",
            ));
        }
        let tls = uses_tls.then(|| certificates(&options)).transpose()?;

        let path = url.path().trim_matches('/').to_owned();
        let topology = match kind {
            "sentinel" => {
                let (service, database) = path.split_once('/').unwrap_or((&path, ""));
                if service.is_empty() {
                    return Err(malformed(
                        "it names no primary, as redis+sentinel://host/mymaster does",
                    ));
                }
                url.set_path(database);
                let access =
                    Box::new(Access { url: sentinel_url(&url, &options), tls: tls.clone() });
                let service = percent_decode_str(service).decode_utf8_lossy().into_owned();
                Topology::Sentinel { service, access }
            }
            "cluster" if matches!(&*path, "" | "0") => Topology::Cluster,
            "cluster" => return Err(malformed("a cluster has only the database 0")),
            _ if hosts.len() == 1 => Topology::Standalone,
            _ => return Err(malformed("several hosts need redis+cluster:// or redis+sentinel://")),
        };
        let access = Access { url, tls };
        let database = access.client(&hosts[0])?.get_connection_info().redis_settings().db();
        let listed = Vec::from_iter(hosts.iter().map(|(host, port)| format!("{host}:{port}")));
        let service = match &topology {
            Topology::Sentinel { service, .. } => format!("/{service}"),
            _ => String::new(),
        };
        let label = format!("{scheme}://{}{service}/{database}", listed.join(","));
        Ok(Self { topology, hosts, access, label })
    }
}

impl Access {
    pub fn client(&self, (host, port): &Endpoint) -> Result<Client, StoreError> {
        let mut url = self.url.clone();
        let host = if host.contains(':') { &format!("[{host}]") } else { host };
        url.set_host(Some(host)).map_err(|error| malformed(&error.to_string()))?;
        url.set_port(Some(*port)).map_err(|()| malformed("it has no host"))?;
        let info = url
            .as_str()
            .into_connection_info()
            .map_err(|error| malformed(&error.to_string()))?
            .set_tcp_settings(TcpSettings::default().set_nodelay(true));
        let client = match &self.tls {
            Some(certificates) => {
                crate::tls::ensure_a_provider();
                Client::build_with_tls(info, certificates.clone())
            }
            None => Client::open(info),
        };
        client.map_err(|error| {
            StoreError::misconfigured(format!(
                "can't use the TLS files of the Redis URL ({error}); they must be in PEM form"
            ))
        })
    }
}

/// Sentinels have credentials of their own, and no databases.
fn sentinel_url(server: &Url, options: &HashMap<String, String>) -> Url {
    let escaped = |option| options.get(option).map(|value: &String| value.replace('%', "%25"));
    let mut url = server.clone();
    url.set_path("");
    // They fail only on a URL without a host.
    let _ = url.set_username(&escaped("sentinel_username").unwrap_or_default());
    let _ = url.set_password(escaped("sentinel_password").as_deref());
    url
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
