//! How the gate connects to an upstream server, and the secrets that it uses to do so.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use countersign_types::escape::escape_hidden;
use rmcp::ClientHandler;
use rmcp::model::ProtocolVersion;
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, RoleClient, RunningService};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;
use url::Url;

use super::http::HttpTransport;
use super::interceptor::Interceptor;
use super::stdio::StdioTransport;
use crate::process;
use countersign_http_client::redaction::{redact, root_cause};

pub(super) const MAX_MESSAGE_BYTES: usize = 32 << 20;

/// How to reach an upstream MCP server.
#[derive(Clone, Debug)]
pub enum McpTransport {
    /// A child process. Its environment is `env` and the gate's `PATH`, and nothing else.
    Command {
        /// The program and its arguments.
        words: Vec<SecretString>,
        /// Those of `words` that came from an environment variable or a file, and must be redacted.
        secret_words: Vec<SecretString>,
        env: BTreeMap<String, SecretString>,
        folder: PathBuf,
    },
    /// A server that speaks streamable HTTP.
    Url { url: SecretString, headers: BTreeMap<String, SecretString> },
}

impl McpTransport {
    /// Returns text that identifies the server, for its tools' hashes. The text contains secrets.
    pub(super) fn target(&self) -> String {
        let exposed = |values: &BTreeMap<String, SecretString>| -> BTreeMap<_, _> {
            values
                .iter()
                .map(|(name, value)| (name.clone(), value.expose_secret().to_owned()))
                .collect()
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

    /// Makes `text` safe for the operator's log: redacts this server's secrets and escapes
    /// invisible characters.
    pub(super) fn redact(&self, text: &str) -> String {
        escape_hidden(&match self {
            Self::Command { env, secret_words, .. } => {
                let values = env.iter().filter(|(name, _)| *name != "HOME").map(|(_, value)| value);
                redact(values.chain(secret_words), text)
            }
            Self::Url { url, headers } => redact(headers.values().chain([url]), text),
        })
    }

    /// Connects with the newest protocol version that the server supports.
    pub(super) async fn connect<H: ClientHandler + Clone>(
        &self,
        name: &str,
        handler: H,
        interceptor: &Arc<Interceptor>,
    ) -> Result<RunningService<RoleClient, H>, String> {
        let negotiate = ClientLifecycleMode::Auto {
            preferred_versions: vec![ProtocolVersion::V_2026_07_28],
            legacy_version: None,
        };
        match self.start(name, handler.clone(), Arc::clone(interceptor), negotiate).await {
            Ok(service) => Ok(service),
            // Some older servers exit at any request that comes before `initialize`.
            Err(_) => {
                self.start(name, handler, Arc::clone(interceptor), ClientLifecycleMode::Initialize)
                    .await
            }
        }
    }

    async fn start<H: ClientHandler>(
        &self,
        name: &str,
        handler: H,
        interceptor: Arc<Interceptor>,
        mode: ClientLifecycleMode,
    ) -> Result<RunningService<RoleClient, H>, String> {
        let started = match self {
            Self::Command { words, env, folder, .. } => {
                let mut words = words.iter().map(ExposeSecret::expose_secret);
                let program = words.next().unwrap_or_default();
                let mut command = process::command(program);
                command.args(words).current_dir(folder);
                command.envs(env.iter().map(|(name, value)| (name, value.expose_secret())));
                let transport = self.clone();
                let name = name.to_owned();
                let log = move |line: &str| {
                    tracing::info!("connector `{name}` says: {}", transport.redact(line))
                };
                let pipe = StdioTransport::spawn(command, interceptor, log).map_err(|error| {
                    format!("cannot run `{program}` in {}: {error}", folder.display())
                })?;
                handler.serve_with_lifecycle(pipe, mode).await
            }
            Self::Url { url, headers } => {
                let url = Url::parse(url.expose_secret()).map_err(|error| error.to_string())?;
                let headers = headers.iter().map(|(name, value)| {
                    countersign_http_client::parse_header(name, value.expose_secret())
                });
                let config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
                    .custom_headers(headers.collect::<Result<HashMap<_, _>, _>>()?)
                    .max_concurrent_requests(256)
                    // Reinitialising would send a call a second time.
                    .reinit_on_expired_session(false);
                let client =
                    countersign_http_client::client(&url).map_err(|error| error.to_string())?;
                let transport = StreamableHttpClientTransport::with_client(
                    HttpTransport { client, interceptor },
                    config,
                );
                handler.serve_with_lifecycle(transport, mode).await
            }
        };
        started.map_err(|error| match &error {
            rmcp::service::ClientInitializeError::TransportError { error, .. } => {
                match error.error.downcast_ref::<super::http::Error>() {
                    Some(super::http::Error::Client(error)) => root_cause(error),
                    _ => root_cause(&*error.error),
                }
            }
            error => root_cause(error),
        })
    }
}
