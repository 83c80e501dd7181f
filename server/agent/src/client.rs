//! A client of the gate's HTTP API, for `hook`, `mcp` and `exec`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use countersign_core::diagnostic::excerpt;
use countersign_disk::text_file::TextFile;
use countersign_protocol::{Answer, CommitRequest, DEFAULT_PORT, ReportRequest};
use countersign_types::escape::escape_hidden;
use countersign_types::{ActionId, Digest, Next, Status};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

pub const TOKEN_VARIABLE: &str = "COUNTERSIGN_TOKEN";
/// The time-out of a request, on top of any time for which it asks the gate to wait.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// The longest single wait. Proxies end a request that stays silent for a minute.
const MAX_POLL_TIME: Duration = Duration::from_secs(50);

/// The options that say where the gate is, and which token to use.
#[derive(Args, Clone, Serialize, Deserialize)]
pub struct ConnectionOptions {
    /// The gate's address
    #[arg(long, global = true, env = "COUNTERSIGN_URL", default_value_t = format!("http://localhost:{DEFAULT_PORT}"))]
    pub url: String,
    /// A file with the agent's token, in place of COUNTERSIGN_TOKEN
    #[arg(long, global = true, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
}

/// An HTTP client that calls one gate as one agent.
pub struct Client {
    http: reqwest::Client,
    base: String,
    token: String,
}

impl ConnectionOptions {
    /// Reads the agent's token from the token file, or else from the environment.
    pub fn read_token(&self) -> Result<String> {
        let token = match &self.token_file {
            Some(path) => TextFile::read(path)?.text,
            None => std::env::var(TOKEN_VARIABLE).unwrap_or_default(),
        };
        let help = "`countersign agents add` prints one";
        ensure!(
            !token.trim().is_empty(),
            "there is no token in {TOKEN_VARIABLE} or --token-file\n  help: {help}"
        );
        Ok(token.trim().to_owned())
    }

    pub fn parse_url(&self) -> Result<Url> {
        let url = Url::parse(&self.url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.with_context(|| {
            format!("the gate's address, `{}`, is not an http or https URL", self.url)
        })
    }

    pub fn client(&self) -> Result<Client> {
        Client::new(&self.parse_url()?, self.read_token()?)
    }
}

impl Client {
    pub fn new(url: &Url, token: String) -> Result<Self> {
        let mut url = url.clone();
        // Drop any user and password: the token is the only credential, and the address appears in
        // messages.
        let _ = url.set_password(None).and(url.set_username(""));
        let base = url.as_str().trim_end_matches('/').trim_end_matches("/mcp").to_owned();
        Ok(Self { http: countersign_http_client::client(&url)?, base, token })
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}/{path}", self.base)).bearer_auth(&self.token)
    }

    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        request.send().await.map_err(|error| {
            let cause = anyhow::Error::from(error).root_cause().to_string();
            anyhow!("the gate at {} does not answer: {cause}", self.base)
        })
    }

    pub fn post(&self, path: &str, body: &impl Serialize) -> RequestBuilder {
        self.request(Method::POST, path).json(body).timeout(REQUEST_TIMEOUT)
    }

    /// Builds a GET request that the gate may hold for up to `wait`.
    pub fn get(&self, path: &str, wait: Duration) -> RequestBuilder {
        self.request(Method::GET, path).timeout(wait + REQUEST_TIMEOUT)
    }

    /// Sends `request` and parses the JSON answer. A refusal (HTTP 409) is an answer too, not an
    /// error.
    pub async fn fetch<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        let response = self.send(request).await?;
        let is_json =
            response.headers().get(CONTENT_TYPE).is_some_and(|value| value == "application/json");
        if !is_json || !matches!(response.status(), StatusCode::OK | StatusCode::CONFLICT) {
            bail!(describe_failure(response).await);
        }
        response.json().await.map_err(|_| anyhow!("the answer from {} cannot be read", self.base))
    }

    /// Waits for a decision until `deadline`, and commits the action if it is approved.
    pub async fn wait_and_commit(
        &self,
        mut answer: Answer,
        deadline: Option<Instant>,
        commit: impl FnOnce(Digest) -> CommitRequest,
    ) -> Result<Answer> {
        let path = format!("v1/actions/{}", answer.id);
        while answer.next == Next::Wait {
            let left = deadline
                .map_or(MAX_POLL_TIME, |until| until.saturating_duration_since(Instant::now()));
            if left.is_zero() {
                break;
            }
            let wait = left.min(MAX_POLL_TIME);
            let request = self.get(&path, wait).query(&[("wait", wait.as_secs_f64())]);
            answer = Answer { execute: false, ..self.fetch(request).await? };
        }
        if let (Next::Commit, Some(envelope_hash)) = (answer.next, answer.envelope_hash) {
            answer =
                self.fetch(self.post(&format!("{path}/commit"), &commit(envelope_hash))).await?;
        }
        ensure!(
            !answer.execute || answer.status == Status::Released,
            "the gate's answer contradicts itself"
        );
        Ok(answer)
    }

    pub async fn report(&self, action: ActionId, report: &ReportRequest) -> Result<Answer> {
        self.fetch(self.post(&format!("v1/actions/{action}/outcome"), report)).await
    }
}

/// Returns an error message for a response that is not an answer.
pub async fn describe_failure(response: Response) -> String {
    let status = response.status();
    let problem: Value = response.json().await.unwrap_or_default();
    match problem.get("detail").and_then(Value::as_str) {
        Some(detail) => format!("the gate says: {}", escape_hidden(&excerpt(detail))),
        None => format!(
            "the gate's address returned HTTP {status}, but the response is not from a gate"
        ),
    }
}
