use rustls::crypto::{CryptoProvider, ring};

/// rustls panics if it has no default and the build has no provider, or two.
pub(crate) fn ensure_a_provider() {
    if CryptoProvider::get_default().is_none() {
        #[allow(deprecated, reason = "no post-quantum exchange, but far quicker to build")]
        let _ = ring::default_provider().install_default();
    }
}
