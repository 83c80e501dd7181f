//! A scripted agent. It does what each answer's `next` says, as any client should.

use std::io::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use countersign_types::{ActionId, Digest, Next, Status};
use reqwest::{Client, RequestBuilder, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::sample::Script;

#[derive(Deserialize)]
pub struct Answer {
    id: ActionId,
    status: Status,
    next: Next,
    message: String,
    envelope_hash: Option<Digest>,
    execute: bool,
}

pub struct Agent {
    client: Client,
    actions: String,
    token: String,
    script: Script,
    /// Where this agent "sends" mail.
    outbox: PathBuf,
}

impl Agent {
    pub fn new(gate: SocketAddr, token: String, script: Script, folder: &Path) -> Result<Self> {
        let client = Client::builder().no_proxy().build()?;
        Ok(Self {
            client,
            actions: format!("http://{gate}/v1/actions"),
            token,
            script,
            outbox: folder.join("outbox.jsonl"),
        })
    }

    pub async fn propose(&self) -> Result<Answer> {
        let Script { tool, args, reason, .. } = &self.script;
        self.post("", json!({ "tool": tool, "args": args, "reason": reason, "run": "release-1.4" }))
            .await
    }

    pub async fn follow(self, answer: Answer) {
        if let Err(error) = self.steps(answer).await {
            eprintln!("{} stopped: {error}", self.script.agent);
        }
    }

    async fn steps(&self, mut answer: Answer) -> Result<()> {
        loop {
            let id = answer.id;
            answer = match answer.next {
                Next::Wait => {
                    self.send(self.client.get(format!("{}/{id}?wait=60", self.actions))).await?
                }
                Next::Commit => {
                    let commit =
                        json!({ "envelope_hash": answer.envelope_hash, "args": self.script.args });
                    self.post(&format!("/{id}/commit"), commit).await?
                }
                Next::Report if answer.execute => {
                    let mut outbox =
                        std::fs::File::options().create(true).append(true).open(&self.outbox)?;
                    writeln!(outbox, "{}", self.script.args)?;
                    self.post(&format!("/{id}/outcome"), json!({ "status": "succeeded" })).await?
                }
                Next::ProposeAgain if answer.status != Status::Blocked => self.propose().await?,
                _ => return Ok(()),
            };
        }
    }

    async fn post(&self, path: &str, body: Value) -> Result<Answer> {
        self.send(self.client.post(format!("{}{path}", self.actions)).json(&body)).await
    }

    async fn send(&self, request: RequestBuilder) -> Result<Answer> {
        let response = request.bearer_auth(&self.token).send().await?;
        let status = response.status();
        ensure!(
            matches!(status, StatusCode::OK | StatusCode::CONFLICT),
            "the gate answered {status}"
        );
        let answer: Answer = response.json().await?;
        if answer.next != Next::Wait {
            let Script { agent, tool, .. } = &self.script;
            println!("{agent:<12} {tool:<12} {:<10} {}", answer.status, answer.message);
        }
        Ok(answer)
    }
}
