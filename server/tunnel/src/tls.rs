//! What `sslmode`, `sslrootcert`, `sslcert` and `sslkey` mean to libpq.
//!
//! Where libpq would go on unverified or unencrypted after a fault, such as a named file that is
//! missing or a certificate that fails under `prefer`, the tunnel refuses.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use sqlx::postgres::PgSslMode;
use url::Url;

/// One setting: its names in a URL, its environment variable, and its file in `~/.postgresql`.
struct Parameter {
    names: &'static [&'static str],
    variable: &'static str,
    file: Option<&'static str>,
}

const MODE: Parameter =
    Parameter { names: &["sslmode", "ssl-mode"], variable: "PGSSLMODE", file: None };
const ROOTS: Parameter = Parameter {
    names: &["sslrootcert", "ssl-root-cert", "ssl-ca"],
    variable: "PGSSLROOTCERT",
    file: Some("root.crt"),
};
const CERTIFICATE: Parameter = Parameter {
    names: &["sslcert", "ssl-cert"],
    variable: "PGSSLCERT",
    file: Some("postgresql.crt"),
};
const KEY: Parameter =
    Parameter { names: &["sslkey", "ssl-key"], variable: "PGSSLKEY", file: Some("postgresql.key") };
const REVOKED: Parameter =
    Parameter { names: &["sslcrl"], variable: "PGSSLCRL", file: Some("root.crl") };

impl Parameter {
    fn value(&self, url: &Url) -> Option<String> {
        let given = url.query_pairs().filter(|(name, _)| self.names.contains(&&**name)).last();
        let usual = || {
            let path = std::env::home_dir()?.join(".postgresql").join(self.file?);
            path.exists().then(|| path.to_string_lossy().into_owned())
        };
        (given.map(|(_, value)| value.into_owned()))
            .or_else(|| std::env::var(self.variable).ok())
            .filter(|value| !value.is_empty())
            .or_else(usual)
    }
}

#[derive(Clone)]
pub(crate) struct TlsSettings {
    pub mode: PgSslMode,
    roots: Roots,
    /// The client's certificate and its key.
    identity: Option<(String, String)>,
    revoked: Option<String>,
}

#[derive(Clone)]
enum Roots {
    /// The server's certificate is not checked.
    None,
    System,
    /// Only the authorities in this file are trusted.
    File(String),
}

impl TlsSettings {
    pub fn is_parameter(name: &str) -> bool {
        [MODE, ROOTS, CERTIFICATE, KEY, REVOKED].iter().any(|own| own.names.contains(&name))
    }

    pub fn of(url: &Url) -> Result<Self, String> {
        let roots = ROOTS.value(url);
        let is_system = roots.as_deref() == Some("system");
        let mode = match MODE.value(url) {
            Some(mode) => mode.parse().map_err(|_| format!("`{mode}` is not an `sslmode`"))?,
            None if is_system => PgSslMode::VerifyFull,
            None => PgSslMode::Prefer,
        };
        // Anyone can get a public authority's certificate for some name, so the name must be checked.
        let roots = match (roots.filter(|_| !is_system), mode) {
            (Some(file), _) => Roots::File(file),
            (None, PgSslMode::VerifyFull) => Roots::System,
            (None, _) if is_system => {
                return Err("`sslrootcert=system` needs `sslmode=verify-full`".to_owned());
            }
            (None, PgSslMode::VerifyCa) => {
                return Err("`sslmode=verify-ca` needs an `sslrootcert`".to_owned());
            }
            (None, _) => Roots::None,
        };
        let identity = match (CERTIFICATE.value(url), KEY.value(url)) {
            (Some(_), None) => return Err("`sslcert` needs an `sslkey`".to_owned()),
            (certificate, key) => certificate.zip(key),
        };
        Ok(Self { mode, roots, identity, revoked: REVOKED.value(url) })
    }

    pub fn is_disabled(&self) -> bool {
        matches!(self.mode, PgSslMode::Disable)
    }

    pub fn client_config(&self) -> Result<Arc<ClientConfig>, String> {
        if self.revoked.is_some() {
            return Err("the gate cannot check the revocation list of `sslcrl`".to_owned());
        }
        let trusted = match &self.roots {
            Roots::None => None,
            Roots::System => Some(rustls_native_certs::load_native_certs().certs),
            Roots::File(file) => Some(certificates("sslrootcert", file)?),
        };
        #[allow(deprecated, reason = "the rest of the gate uses this provider too")]
        let provider = Arc::new(ring::default_provider());
        let verifier = Verifier {
            trusted,
            checks_name: matches!(self.mode, PgSslMode::VerifyFull),
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let Some((certificate, key)) = &self.identity else {
            return Ok(Arc::new(builder.with_no_client_auth()));
        };
        let key = PrivateKeyDer::from_pem_slice(&pem("sslkey", key)?)
            .map_err(|_| "`sslkey` has no private key that can be read".to_owned())?;
        let config = builder.with_client_auth_cert(certificates("sslcert", certificate)?, key);
        config.map(Arc::new).map_err(|error| format!("`sslcert` cannot be used: {error}"))
    }
}

/// Returns the contents of a setting, which is a file's path or the PEM text itself.
fn pem(name: &str, value: &str) -> Result<Vec<u8>, String> {
    if value.trim_start().starts_with("-----BEGIN") {
        return Ok(value.into());
    }
    std::fs::read(value).map_err(|error| format!("`{name}` cannot be read: {error}"))
}

fn certificates(name: &str, value: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&pem(name, value)?).collect();
    let all = all.ok().filter(|all| !all.is_empty());
    all.ok_or_else(|| format!("`{name}` has no certificate that can be read"))
}

#[derive(Debug)]
struct Verifier {
    /// `None` accepts any certificate.
    trusted: Option<Vec<CertificateDer<'static>>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(trusted) = &self.trusted else { return Ok(ServerCertVerified::assertion()) };
        let (parsed, mut roots) =
            (ParsedCertificate::try_from(certificate)?, RootCertStore::empty());
        roots.add_parsable_certificates(trusted.iter().cloned());
        let algorithms = self.algorithms.all;
        match verify_server_cert_signed_by_trust_anchor(&parsed, &roots, chain, now, algorithms) {
            // A self-signed certificate is usually marked as an authority's, which the library
            // objects to after it has checked the dates. To libpq it may be its own root.
            Err(Error::InvalidCertificate(CertificateError::Other(_)))
                if trusted.contains(certificate) => {}
            checked => checked?,
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
