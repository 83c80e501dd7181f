//! Sends a trace span for each step of an action, as OTLP over HTTP in JSON. Unlike log entries,
//! spans may be lost.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use countersign_core::action::Action;
use countersign_core::trace::{self, TraceContext};
use countersign_http_client as http_client;
use countersign_runtime::{Job, NextRound};
use countersign_types::Status;
use parking_lot::Mutex;
use secrecy::SecretString;
use serde_json::{Value, json};

const SEND_INTERVAL: Duration = Duration::from_millis(500);
const MAX_QUEUED_SPANS: usize = 32_768;
const BATCH_SIZE: usize = 2048;
const SPAN_KIND_SERVER: u8 = 2;
const SPAN_KIND_INTERNAL: u8 = 1;
const STATUS_CODE_ERROR: u8 = 2;

/// The OpenTelemetry collector that receives the spans.
#[derive(Clone, Debug)]
pub struct Collector {
    /// The URL to which spans are posted.
    pub url: SecretString,
    pub headers: BTreeMap<String, SecretString>,
}

pub(crate) struct Telemetry {
    collector: Collector,
    /// The spans that have not been sent yet, each as JSON.
    queued: Mutex<Vec<String>>,
}

impl Telemetry {
    pub fn new(collector: Collector) -> Self {
        Self { collector, queued: Mutex::default() }
    }

    /// Queues a span for the action's last step. Drops the span if the queue is full.
    pub fn record(&self, action: &Action) {
        let span = build_span(action).to_string();
        let mut queued = self.queued.lock();
        if queued.len() < MAX_QUEUED_SPANS {
            queued.push(span);
        }
    }

    /// Sends the queued spans. Returns `None` if there were none, or an error that says why some
    /// were lost.
    pub async fn send_queued(&self) -> Option<Result<(), String>> {
        let mut sent = None;
        let spans = std::mem::take(&mut *self.queued.lock());
        for batch in spans.chunks(BATCH_SIZE) {
            sent = Some(self.send(batch).await.and(sent.unwrap_or(Ok(()))));
        }
        sent
    }

    async fn send(&self, spans: &[String]) -> Result<(), String> {
        let resource = json!({ "attributes": [attribute(("service.name", "countersign"))] });
        let scope =
            format!(r#"{{"scope":{{"name":"countersign"}},"spans":[{}]}}"#, spans.join(","));
        let body =
            format!(r#"{{"resourceSpans":[{{"resource":{resource},"scopeSpans":[{scope}]}}]}}"#);
        http_client::post(
            &self.collector.url,
            &self.collector.headers,
            &[("content-type", "application/json")],
            body,
        )
        .await
        .map_err(|error| error.cause)
    }
}

fn attribute((key, value): (&str, &str)) -> Value {
    json!({ "key": key, "value": { "stringValue": value } })
}

/// Builds the span of the action's last step, which starts at the step before. The span contains no
/// text that the agent wrote.
fn build_span(action: &Action) -> Value {
    let envelope = action.envelope();
    let step = action.last_step();
    let sent = action.proposal.trace.as_ref();
    let own = TraceContext::for_action(sent, action.id());
    let before = action.steps().rev().nth(1);
    let tool = if envelope.tool_hash.is_some() { &envelope.tool } else { "unknown tool" };
    let id = action.id().to_string();
    let attributes = [
        ("gen_ai.tool.name", tool),
        ("gen_ai.agent.name", &envelope.agent),
        ("countersign.action", &id),
        ("countersign.tenant", envelope.tenant.as_str()),
        ("countersign.role", &envelope.role),
        ("countersign.status", step.status.as_str()),
    ];
    let reason = step.detail.reason.map(|reason| ("countersign.reason", reason.as_str()));
    let has_failed = matches!(step.status, Status::Blocked | Status::Failed | Status::Unknown);
    json!({
        "traceId": own.trace_id(),
        "spanId": trace::span_id(action.id(), action.last_step_number()),
        "parentSpanId": if before.is_some() { own.span_id() } else { sent.map_or("", TraceContext::span_id) },
        "name": format!("{tool} {}", step.status),
        "kind": if before.is_some() { SPAN_KIND_INTERNAL } else { SPAN_KIND_SERVER },
        "startTimeUnixNano": format!("{}000000", before.unwrap_or(step).at.0),
        "endTimeUnixNano": format!("{}000000", step.at.0),
        "attributes": Vec::from_iter(attributes.into_iter().chain(reason).map(attribute)),
        "status": { "code": if has_failed { STATUS_CODE_ERROR } else { 0 } },
    })
}

/// Sends spans to the collector. The job logs only when the result of sending changes.
pub(crate) struct TraceJob {
    pub telemetry: Arc<Telemetry>,
    pub last_result: Result<(), String>,
}

#[async_trait]
impl Job for TraceJob {
    fn name(&self) -> String {
        "traces".to_owned()
    }

    async fn run_round(&mut self) -> countersign_runtime::Result<NextRound> {
        if let Some(result) = self.telemetry.send_queued().await
            && result != self.last_result
        {
            match &result {
                Ok(()) => tracing::info!("the collector accepts spans again"),
                Err(why) => tracing::warn!("spans are being lost, because of the collector: {why}"),
            }
            self.last_result = result;
        }
        Ok(NextRound::After(SEND_INTERVAL))
    }
}
