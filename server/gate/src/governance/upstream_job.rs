//! The background job that keeps an upstream MCP server running, and notices changes to its tools.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use countersign_connectors::McpConnector;
use countersign_runtime::{Job, NextRound, Result};
use tokio::time::Instant;

use crate::governance::Governance;

/// How often a server's tools are listed when the server announces no change.
const LIST_INTERVAL: Duration = Duration::from_secs(60);
const MIN_PAUSE: Duration = Duration::from_millis(50);

/// Lists one upstream's tools when it announces a change, and otherwise every [`LIST_INTERVAL`].
pub(crate) struct UpstreamJob {
    governance: Arc<Governance>,
    connector: String,
    upstream: Arc<McpConnector>,
    /// The pause after the last round.
    pause: Duration,
    /// The error of the last round. The same error is not logged twice in a row.
    last_error: Option<String>,
}

#[async_trait]
impl Job for UpstreamJob {
    fn name(&self) -> String {
        format!("connectors.{}", self.connector)
    }

    async fn run_round(&mut self) -> Result<NextRound> {
        let began = Instant::now();
        let failure = self.record_tools().await.err();
        match &failure {
            Some(why) if failure != self.last_error => {
                tracing::error!("connector `{}`: {why}", self.connector)
            }
            Some(_) => {}
            None => {
                drop(tokio::time::timeout(LIST_INTERVAL, self.upstream.changed.notified()).await)
            }
        }
        // Back off from a server that keeps crashing or announcing changes.
        let was_stable = failure.is_none() && began.elapsed() > self.pause;
        self.pause = if was_stable { MIN_PAUSE } else { (self.pause * 2).min(LIST_INTERVAL / 4) };
        self.last_error = failure;
        Ok(NextRound::After(self.pause))
    }
}

impl UpstreamJob {
    pub fn new(
        governance: Arc<Governance>,
        connector: String,
        upstream: Arc<McpConnector>,
    ) -> Self {
        Self { governance, connector, upstream, pause: MIN_PAUSE, last_error: None }
    }

    async fn record_tools(&self) -> std::result::Result<(), String> {
        let offered = self.upstream.fetch_tools().await?;
        let recorded = self.governance.record_offered_tools(&self.connector, &offered).await;
        recorded.map_err(|error| error.to_string())
    }
}
