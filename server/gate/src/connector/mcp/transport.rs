//! The way to an upstream server, and the secrets that go with it.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use countersign_types::escape::visible;
use rmcp::ClientHandler;
use rmcp::model::ProtocolVersion;
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, RoleClient, RunningService};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;
use url::Url;

use super::pipe::Pipe;
use super::remote::Remote;
use super::tap::Tap;
use crate::secrets::{redact, root_cause};
use crate::{process, web};

pub(super) const MAX_MESSAGE_BYTES: usize = 32 << 20;

#[derive(Clone, Debug)]
pub enum Transport {
    /// The process gets `env` and the gate's `PATH`, and no other variable.
    Command {
        words: Vec<SecretString>,
        /// Those of `words` that came from the environment or a file.
        secret_words: Vec<SecretString>,
        env: BTreeMap<String, SecretString>,
        folder: PathBuf,
    },
    Url {
        url: SecretString,
        headers: BTreeMap<String, SecretString>,
    },
}

impl Transport {
    pub(super) fn target(&self) -> String {
        let exposed = |values: &BTreeMap<String, SecretString>| -> BTreeMap<_, _> {
            values.iter().map(|(name, it)| (name.clone(), it.expose_secret().to_owned())).collect()
        };
        match self {
            Self::Command { words, env, folder, .. } => {
                let words: Vec<_> = words.iter().map(ExposeSecret::expose_secret).collect();
                json!([words, exposed(env), folder.to_string_lossy()])
            }
            Self::Url { url, headers } => json!([url.expose_secret(), exposed(headers)]),
        }
        .to_string()
    }

    /// Text about this server, fit for the operator's log.
    pub(super) fn redact(&self, text: &str) -> String {
        visible(&match self {
            Self::Command { env, secret_words, .. } => {
                let values = env.iter().filter(|(name, _)| *name != "HOME").map(|(_, value)| value);
                redact(values.chain(secret_words), text)
            }
            Self::Url { url, headers } => redact(headers.values().chain([url]), text),
        })
    }

    pub(super) async fn connect<H: ClientHandler + Clone>(
        &self,
        name: &str,
        handler: H,
        tap: &Arc<Tap>,
    ) -> Result<RunningService<RoleClient, H>, String> {
        let either_era = ClientLifecycleMode::Auto {
            preferred_versions: vec![ProtocolVersion::V_2026_07_28],
            legacy_version: None,
        };
        match self.start(name, handler.clone(), Arc::clone(tap), either_era).await {
            Ok(service) => Ok(service),
            // Some older servers exit at any request that comes before `initialize`.
            Err(_) => {
                self.start(name, handler, Arc::clone(tap), ClientLifecycleMode::Initialize).await
            }
        }
    }

    async fn start<H: ClientHandler>(
        &self,
        name: &str,
        handler: H,
        tap: Arc<Tap>,
        era: ClientLifecycleMode,
    ) -> Result<RunningService<RoleClient, H>, String> {
        let started = match self {
            Self::Command { words, env, folder, .. } => {
                let mut words = words.iter().map(ExposeSecret::expose_secret);
                let program = words.next().unwrap_or_default();
                let mut command = process::command(program);
                command.args(words).current_dir(folder);
                command.envs(env.iter().map(|(name, value)| (name, value.expose_secret())));
                let (transport, name) = (self.clone(), name.to_owned());
                let log = move |line: &str| {
                    tracing::info!("connector `{name}` says: {}", transport.redact(line))
                };
                let pipe = Pipe::spawn(command, tap, log).map_err(|error| {
                    format!("cannot run `{program}` in {}: {error}", folder.display())
                })?;
                handler.serve_with_lifecycle(pipe, era).await
            }
            Self::Url { url, headers } => {
                let url = Url::parse(url.expose_secret()).map_err(|error| error.to_string())?;
                let headers =
                    headers.iter().map(|(name, value)| web::header(name, value.expose_secret()));
                let config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
                    .custom_headers(headers.collect::<Result<HashMap<_, _>, _>>()?)
                    .max_concurrent_requests(256)
                    // It would send a call a second time.
                    .reinit_on_expired_session(false);
                let client = web::client(&url).map_err(|error| error.to_string())?;
                let transport =
                    StreamableHttpClientTransport::with_client(Remote { client, tap }, config);
                handler.serve_with_lifecycle(transport, era).await
            }
        };
        started.map_err(|error| match &error {
            rmcp::service::ClientInitializeError::TransportError { error, .. } => {
                match error.error.downcast_ref::<super::remote::Error>() {
                    Some(super::remote::Error::Client(error)) => root_cause(error),
                    _ => root_cause(&*error.error),
                }
            }
            error => root_cause(error),
        })
    }
}
