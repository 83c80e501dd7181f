//! The way to an upstream server, and the secrets that go with it.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::process::Stdio;

use countersign_types::escape::visible;
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::ClientHandler;
use rmcp::model::ProtocolVersion;
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, RoleClient, RunningService};
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{StreamableHttpClientTransport, TokioChildProcess};
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{ChildStderr, Command};
use url::Url;

use crate::web;

const MAX_MESSAGE_BYTES: usize = 32 << 20;
const MAX_LOG_LINE_BYTES: u64 = 4096;
/// Shorter values, such as `1` or `true`, are no secrets and would blot out the log.
const MIN_SECRET_BYTES: usize = 8;

#[derive(Clone, Debug)]
pub enum Transport {
    /// The process gets `env` and the gate's `PATH`, and no other variable.
    Command {
        words: Vec<SecretString>,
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
            Self::Command { words, env, folder } => {
                let words: Vec<_> = words.iter().map(ExposeSecret::expose_secret).collect();
                json!([words, exposed(env), folder.to_string_lossy()])
            }
            Self::Url { url, headers } => json!([url.expose_secret(), exposed(headers)]),
        }
        .to_string()
    }

    /// Text about this server, fit for the operator's log.
    pub(super) fn redact(&self, text: &str) -> String {
        let secrets: Vec<_> = match self {
            Self::Command { env, .. } => {
                env.iter().filter(|(name, _)| *name != "HOME").map(|(_, value)| value).collect()
            }
            Self::Url { url, headers } => headers.values().chain([url]).collect(),
        };
        let words = secrets.into_iter().flat_map(|it| it.expose_secret().split_whitespace());
        let words = words.filter(|word| word.len() >= MIN_SECRET_BYTES);
        visible(&words.fold(text.to_owned(), |text, secret| text.replace(secret, "[hidden]")))
    }

    pub(super) async fn connect<H: ClientHandler + Clone>(
        &self,
        name: &str,
        handler: H,
    ) -> Result<RunningService<RoleClient, H>, String> {
        let either_era = ClientLifecycleMode::Auto {
            preferred_versions: vec![ProtocolVersion::V_2026_07_28],
            legacy_version: None,
        };
        match self.start(name, handler.clone(), either_era).await {
            Ok(service) => Ok(service),
            // Some older servers exit at any request that comes before `initialize`.
            Err(_) => self.start(name, handler, ClientLifecycleMode::Initialize).await,
        }
    }

    async fn start<H: ClientHandler>(
        &self,
        name: &str,
        handler: H,
        era: ClientLifecycleMode,
    ) -> Result<RunningService<RoleClient, H>, String> {
        let started = match self {
            Self::Command { words, env, folder } => {
                let mut words = words.iter().map(ExposeSecret::expose_secret);
                let program = words.next().unwrap_or_default();
                let mut command = Command::new(program);
                command.args(words).current_dir(folder).kill_on_drop(true).env_clear();
                command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
                command.envs(env.iter().map(|(name, value)| (name, value.expose_secret())));
                let builder =
                    TokioChildProcess::builder(command).max_line_length(MAX_MESSAGE_BYTES);
                let (child, stderr) = (builder.stderr(Stdio::piped()).spawn())
                    .map_err(|error| format!("cannot run `{program}`: {error}"))?;
                stderr.map(|stderr| tokio::spawn(self.clone().log(name.to_owned(), stderr)));
                handler.serve_with_lifecycle(child, era).await
            }
            Self::Url { url, headers } => {
                let url = Url::parse(url.expose_secret()).map_err(|error| error.to_string())?;
                let config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
                    .custom_headers(header_map(headers)?)
                    .max_concurrent_requests(256)
                    .max_json_response_size(MAX_MESSAGE_BYTES)
                    .max_sse_event_size(MAX_MESSAGE_BYTES)
                    // It would send a call a second time.
                    .reinit_on_expired_session(false);
                let client = web::client(&url).map_err(|error| error.to_string())?;
                let transport = StreamableHttpClientTransport::with_client(client, config);
                handler.serve_with_lifecycle(transport, era).await
            }
        };
        started.map_err(|error| error.to_string())
    }

    async fn log(self, name: String, stderr: ChildStderr) {
        let (mut stderr, mut line) = (BufReader::new(stderr), Vec::new());
        while let Ok(1..) =
            (&mut stderr).take(MAX_LOG_LINE_BYTES).read_until(b'\n', &mut line).await
        {
            let text = self.redact(String::from_utf8_lossy(&line).trim_end());
            tracing::info!("connector `{name}` says: {text}");
            line.clear();
        }
    }
}

fn header_map(
    headers: &BTreeMap<String, SecretString>,
) -> Result<HashMap<HeaderName, HeaderValue>, String> {
    headers.iter().map(|(name, value)| web::header(name, value.expose_secret())).collect()
}
