//! Interprets `sslmode`, `sslrootcert`, `sslcert` and `sslkey` as libpq does.
//!
//! The tunnel is stricter in one way. After some errors libpq continues without verification or
//! encryption, such as when a named file is missing or a certificate fails under `prefer`. The
//! tunnel refuses to connect instead.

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

/// Where one TLS setting can come from: its names in a URL, its environment variable, and its
/// default file in `~/.postgresql`.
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
const REVOCATION_LIST: Parameter =
    Parameter { names: &["sslcrl"], variable: "PGSSLCRL", file: Some("root.crl") };

impl Parameter {
    /// Returns the setting from the URL, or else from the environment, or else the path of its
    /// default file if that exists.
    fn value(&self, url: &Url) -> Option<String> {
        let given = url.query_pairs().filter(|(name, _)| self.names.contains(&&**name)).last();
        let default_file = || {
            let path = std::env::home_dir()?.join(".postgresql").join(self.file?);
            path.exists().then(|| path.to_string_lossy().into_owned())
        };
        (given.map(|(_, value)| value.into_owned()))
            .or_else(|| std::env::var(self.variable).ok())
            .filter(|value| !value.is_empty())
            .or_else(default_file)
    }
}

/// The TLS settings of a connection, from its URL, the environment and libpq's default files.
#[derive(Clone)]
pub(crate) struct TlsSettings {
    pub mode: PgSslMode,
    roots: TrustedRoots,
    /// The client's certificate and its key.
    identity: Option<(String, String)>,
    /// The certificate revocation list. The tunnel cannot check one, so it refuses TLS if this is
    /// set.
    revocation_list: Option<String>,
}

/// The certificate authorities that may vouch for the server.
#[derive(Clone)]
enum TrustedRoots {
    /// The server's certificate is not checked.
    None,
    /// The authorities that the system trusts.
    System,
    /// Only the authorities in this file are trusted.
    File(String),
}

impl TlsSettings {
    /// Returns whether `name` is a URL parameter that configures TLS.
    pub fn is_parameter(name: &str) -> bool {
        [MODE, ROOTS, CERTIFICATE, KEY, REVOCATION_LIST]
            .iter()
            .any(|setting| setting.names.contains(&name))
    }

    pub fn from_url(url: &Url) -> Result<Self, String> {
        let roots = ROOTS.value(url);
        let is_system = roots.as_deref() == Some("system");
        let mode = match MODE.value(url) {
            Some(mode) => mode.parse().map_err(|_| format!("`{mode}` is not an `sslmode`"))?,
            None if is_system => PgSslMode::VerifyFull,
            None => PgSslMode::Prefer,
        };
        // Anyone can get a certificate for some name from a public authority. The system's
        // authorities are therefore used only if the name is checked too.
        let roots = match (roots.filter(|_| !is_system), mode) {
            (Some(file), _) => TrustedRoots::File(file),
            (None, PgSslMode::VerifyFull) => TrustedRoots::System,
            (None, _) if is_system => {
                return Err("`sslrootcert=system` needs `sslmode=verify-full`".to_owned());
            }
            (None, PgSslMode::VerifyCa) => {
                return Err("`sslmode=verify-ca` needs an `sslrootcert`".to_owned());
            }
            (None, _) => TrustedRoots::None,
        };
        let identity = match (CERTIFICATE.value(url), KEY.value(url)) {
            (Some(_), None) => return Err("`sslcert` needs an `sslkey`".to_owned()),
            (certificate, key) => certificate.zip(key),
        };
        Ok(Self { mode, roots, identity, revocation_list: REVOCATION_LIST.value(url) })
    }

    pub fn is_disabled(&self) -> bool {
        matches!(self.mode, PgSslMode::Disable)
    }

    /// Reads the certificates and the key, and builds the configuration for one connection.
    pub fn client_config(&self) -> Result<Arc<ClientConfig>, String> {
        if self.revocation_list.is_some() {
            return Err("the gate cannot check the revocation list of `sslcrl`".to_owned());
        }
        let trusted = match &self.roots {
            TrustedRoots::None => None,
            TrustedRoots::System => Some(rustls_native_certs::load_native_certs().certs),
            TrustedRoots::File(file) => Some(read_certificates("sslrootcert", file)?),
        };
        #[allow(deprecated, reason = "the rest of the gate uses this provider too")]
        let provider = Arc::new(ring::default_provider());
        let verifier = CertificateVerifier {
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
        let key = PrivateKeyDer::from_pem_slice(&read_pem("sslkey", key)?)
            .map_err(|_| "`sslkey` has no private key that can be read".to_owned())?;
        let config = builder.with_client_auth_cert(read_certificates("sslcert", certificate)?, key);
        config.map(Arc::new).map_err(|error| format!("`sslcert` cannot be used: {error}"))
    }
}

/// Returns the PEM text of a setting, whose value is either a file's path or the text itself.
fn read_pem(name: &str, value: &str) -> Result<Vec<u8>, String> {
    if value.trim_start().starts_with("-----BEGIN") {
        return Ok(value.into());
    }
    std::fs::read(value).map_err(|error| format!("`{name}` cannot be read: {error}"))
}

fn read_certificates(name: &str, value: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read_pem(name, value)?).collect();
    let all = all.ok().filter(|all| !all.is_empty());
    all.ok_or_else(|| format!("`{name}` has no certificate that can be read"))
}

/// Checks a server's certificate as libpq does for the chosen `sslmode`.
#[derive(Debug)]
struct CertificateVerifier {
    /// The trusted authorities. `None` accepts any certificate.
    trusted: Option<Vec<CertificateDer<'static>>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for CertificateVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(trusted) = &self.trusted else { return Ok(ServerCertVerified::assertion()) };
        let parsed = ParsedCertificate::try_from(certificate)?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        let algorithms = self.algorithms.all;
        match verify_server_cert_signed_by_trust_anchor(&parsed, &roots, chain, now, algorithms) {
            // A self-signed certificate is usually marked as an authority's. The library rejects
            // that, after it has checked the dates. libpq accepts such a certificate if it is
            // itself a trusted root.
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
