//! A scripted agent for the demo. The agent follows each answer's `next` field, as any client
//! should.

use std::io::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use countersign_agent::client::Client;
use countersign_protocol::Answer;
use countersign_types::{Next, Status};
use reqwest::RequestBuilder;
use serde_json::{Value, json};

use super::sample::Script;

/// An agent that takes one scripted call through to its outcome.
pub struct ScriptedAgent {
    client: Client,
    script: Script,
    /// The file to which this agent appends the mail that it pretends to send.
    outbox: PathBuf,
}

impl ScriptedAgent {
    pub fn new(gate: SocketAddr, token: String, script: Script, folder: &Path) -> Result<Self> {
        let client = Client::new(&format!("http://{gate}").parse()?, token)?;
        Ok(Self { client, script, outbox: folder.join("outbox.jsonl") })
    }

    /// Proposes the script's call, and contests a validator's rejection where that is allowed.
    pub async fn propose(&self) -> Result<Answer> {
        let Script { tool, args, reason, .. } = &self.script;
        let answer = self
            .post("", json!({ "tool": tool, "args": args, "reason": reason, "run": "release-1.4" }))
            .await?;
        match answer.may_contest {
            true => {
                self.post(&format!("/{}/contest", answer.id), json!({ "reason": reason })).await
            }
            false => Ok(answer),
        }
    }

    /// Does what the gate's answers say until the action ends, and prints any error.
    pub async fn follow(mut self, answer: Answer) {
        if let Err(error) = self.follow_answers(answer).await {
            eprintln!("{} stopped: {error}", self.script.agent);
        }
    }

    async fn follow_answers(&mut self, mut answer: Answer) -> Result<()> {
        loop {
            let id = answer.id;
            answer = match answer.next {
                Next::Wait => {
                    self.send(
                        self.client
                            .get(&format!("v1/actions/{id}?wait=60"), Duration::from_secs(60)),
                    )
                    .await?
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
                Next::Revise => {
                    let Some(revision) = answer.revision else { return Ok(()) };
                    let changes = revision.changes.as_object().cloned().unwrap_or_default();
                    self.script
                        .args
                        .as_object_mut()
                        .into_iter()
                        .for_each(|args| args.extend(changes.clone()));
                    self.propose().await?
                }
                Next::ProposeAgain if answer.status != Status::Blocked => self.propose().await?,
                _ => return Ok(()),
            };
        }
    }

    async fn post(&self, path: &str, body: Value) -> Result<Answer> {
        self.send(self.client.post(&format!("v1/actions{path}"), &body)).await
    }

    async fn send(&self, request: RequestBuilder) -> Result<Answer> {
        let answer: Answer = self.client.fetch(request).await?;
        if answer.next != Next::Wait {
            print_answer(self.script.agent, self.script.tool, &answer);
        }
        Ok(answer)
    }
}

pub fn print_answer(agent: &str, tool: &str, answer: &Answer) {
    println!("{agent:<12} {tool:<14} {:<14} {}", answer.status, answer.message);
}
