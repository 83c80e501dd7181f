//! The gate's API from the agent's side, for `hook`, `mcp` and `exec`.

mod errand;
pub mod folders;
mod keepsake;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use countersign_core::mistake::excerpt;
use countersign_gate::{Answer, Commit, Report, web};
use countersign_types::escape::visible;
use countersign_types::{ActionId, Digest, Next, Status};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

pub use self::errand::{Errand, labels};
pub use self::keepsake::Keepsake;
use crate::config::address::DEFAULT_PORT;
use crate::text_file::TextFile;

pub const TOKEN_VARIABLE: &str = "COUNTERSIGN_TOKEN";
/// For any request, beyond the time that it asks the gate to wait.
const ANSWER_WITHIN: Duration = Duration::from_secs(30);
/// Proxies end a request that stays silent for a minute.
const LONGEST_POLL: Duration = Duration::from_secs(50);

#[derive(Args, Clone, Serialize, Deserialize)]
pub struct Connection {
    /// Where the gate is
    #[arg(long, global = true, env = "COUNTERSIGN_URL", default_value_t = format!("http://localhost:{DEFAULT_PORT}"))]
    pub url: String,
    /// A file with the agent's token, in place of COUNTERSIGN_TOKEN
    #[arg(long, global = true, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
}

pub struct Client {
    http: reqwest::Client,
    base: String,
    token: String,
}

impl Connection {
    pub fn token(&self) -> Result<String> {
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

    pub fn url(&self) -> Result<Url> {
        let url = Url::parse(&self.url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.with_context(|| {
            format!("the gate's address, `{}`, is not an http or https URL", self.url)
        })
    }

    pub fn open(&self) -> Result<Client> {
        Client::new(&self.url()?, self.token()?)
    }
}

impl Client {
    pub fn new(url: &Url, token: String) -> Result<Self> {
        let mut url = url.clone();
        // The token is the only credential, and the address appears in messages.
        let _ = url.set_password(None).and(url.set_username(""));
        let base = url.as_str().trim_end_matches('/').trim_end_matches("/mcp").to_owned();
        Ok(Self { http: web::client(&url)?, base, token })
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
        self.request(Method::POST, path).json(body).timeout(ANSWER_WITHIN)
    }

    pub fn get(&self, path: &str, patience: Duration) -> RequestBuilder {
        self.request(Method::GET, path).timeout(patience + ANSWER_WITHIN)
    }

    /// A refusal is read as any other answer is.
    pub async fn ask<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        let response = self.send(request).await?;
        let is_json =
            response.headers().get(CONTENT_TYPE).is_some_and(|it| it == "application/json");
        if !is_json || !matches!(response.status(), StatusCode::OK | StatusCode::CONFLICT) {
            bail!(trouble(response).await);
        }
        response.json().await.map_err(|_| anyhow!("the answer from {} cannot be read", self.base))
    }

    /// Waits for people until `deadline`, and commits what they approve.
    pub async fn follow(
        &self,
        mut answer: Answer,
        deadline: Option<Instant>,
        commit: impl FnOnce(Digest) -> Commit,
    ) -> Result<Answer> {
        let path = format!("v1/actions/{}", answer.id);
        while answer.next == Next::Wait {
            let left =
                deadline.map_or(LONGEST_POLL, |it| it.saturating_duration_since(Instant::now()));
            if left.is_zero() {
                break;
            }
            let patience = left.min(LONGEST_POLL);
            let request = self.get(&path, patience).query(&[("wait", patience.as_secs_f64())]);
            answer = Answer { execute: false, ..self.ask(request).await? };
        }
        if let (Next::Commit, Some(envelope_hash)) = (answer.next, answer.envelope_hash) {
            answer = self.ask(self.post(&format!("{path}/commit"), &commit(envelope_hash))).await?;
        }
        ensure!(
            !answer.execute || answer.status == Status::Released,
            "the gate's answer contradicts itself"
        );
        Ok(answer)
    }

    pub async fn report(&self, action: ActionId, report: &Report) -> Result<Answer> {
        self.ask(self.post(&format!("v1/actions/{action}/outcome"), report)).await
    }
}

/// What a response that is no answer says.
pub async fn trouble(response: Response) -> String {
    let status = response.status();
    let problem: Value = response.json().await.unwrap_or_default();
    match problem.get("detail").and_then(Value::as_str) {
        Some(detail) => format!("the gate says: {}", visible(&excerpt(detail))),
        None => format!("the gate's address gave HTTP {status}, and no answer of a gate"),
    }
}
