use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

/// The PEM files `ca`, `cert` and `key`: a new authority, and its certificate for 127.0.0.1.
pub struct Certificates(TempDir);

impl Certificates {
    pub fn generate() -> Self {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "test authority");
        let authority =
            CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let subject = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        let cert = subject.signed_by(&key, &authority).unwrap();
        let files = Self(tempfile::tempdir().unwrap());
        for (name, pem) in
            [("ca", authority.pem()), ("cert", cert.pem()), ("key", key.serialize_pem())]
        {
            std::fs::write(files.path(name), pem).unwrap();
        }
        files
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    pub fn pem(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }
}
