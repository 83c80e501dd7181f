//! Sends a span for each step of an action, as OTLP over HTTP in JSON. Unlike the log, it may lose some.

use std::collections::BTreeMap;
use std::time::Duration;

use countersign_core::action::Action;
use countersign_core::trace::{self, Trace};
use countersign_types::Status;
use parking_lot::Mutex;
use secrecy::SecretString;
use serde_json::{Value, json};

use crate::{Gate, web};

const SEND_EVERY: Duration = Duration::from_millis(500);
const MOST_WAITING: usize = 32_768;
const AT_ONCE: usize = 2048;
const SERVER: u8 = 2;
const INTERNAL: u8 = 1;
const ERROR: u8 = 2;

#[derive(Clone, Debug)]
pub struct Collector {
    /// Where traces are posted.
    pub url: SecretString,
    pub headers: BTreeMap<String, SecretString>,
}

pub(crate) struct Telemetry {
    collector: Collector,
    /// Each as JSON.
    waiting: Mutex<Vec<String>>,
}

impl Telemetry {
    pub fn new(collector: Collector) -> Self {
        Self { collector, waiting: Mutex::default() }
    }

    /// For the action's last step.
    pub fn record(&self, action: &Action) {
        let (span, mut waiting) = (span(action).to_string(), self.waiting.lock());
        if waiting.len() < MOST_WAITING {
            waiting.push(span);
        }
    }

    async fn send(&self, spans: &[String]) -> Result<(), String> {
        let resource = json!({ "attributes": [attribute(("service.name", "countersign"))] });
        let scope =
            format!(r#"{{"scope":{{"name":"countersign"}},"spans":[{}]}}"#, spans.join(","));
        let body =
            format!(r#"{{"resourceSpans":[{{"resource":{resource},"scopeSpans":[{scope}]}}]}}"#);
        web::post(
            &self.collector.url,
            &self.collector.headers,
            &[("content-type", "application/json")],
            body,
        )
        .await
        .map_err(|not_taken| not_taken.cause)
    }
}

fn attribute((key, value): (&str, &str)) -> Value {
    json!({ "key": key, "value": { "stringValue": value } })
}

/// It lasts from the step before. It has nothing that the agent wrote.
fn span(action: &Action) -> Value {
    let (envelope, step, sent) = (action.envelope(), action.last(), action.proposal.trace.as_ref());
    let (own, before) = (Trace::within(sent, action.id()), action.steps().rev().nth(1));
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
        "spanId": trace::span_id(action.id(), action.version()),
        "parentSpanId": if before.is_some() { own.span_id() } else { sent.map_or("", Trace::span_id) },
        "name": format!("{tool} {}", step.status),
        "kind": if before.is_some() { INTERNAL } else { SERVER },
        "startTimeUnixNano": format!("{}000000", before.unwrap_or(step).at.0),
        "endTimeUnixNano": format!("{}000000", step.at.0),
        "attributes": Vec::from_iter(attributes.into_iter().chain(reason).map(attribute)),
        "status": { "code": if has_failed { ERROR } else { 0 } },
    })
}

impl Gate {
    /// Where the gate has no spans of its own, it passes on what it was sent.
    pub(crate) fn onward_trace(&self, action: &Action) -> Option<Trace> {
        let sent = action.proposal.trace.as_ref();
        if self.0.telemetry.is_some() {
            Some(Trace::within(sent, action.id()))
        } else {
            sent.cloned()
        }
    }

    /// Sends those that wait, if any do. An error says why some were lost.
    pub(crate) async fn send_spans(&self) -> Option<Result<(), String>> {
        let (telemetry, mut sent) = (self.0.telemetry.as_ref()?, None);
        let spans = std::mem::take(&mut *telemetry.waiting.lock());
        for some in spans.chunks(AT_ONCE) {
            sent = Some(telemetry.send(some).await.and(sent.unwrap_or(Ok(()))));
        }
        sent
    }

    /// It never returns.
    pub(crate) async fn keep_tracing(&self) {
        let mut last = Ok(());
        loop {
            tokio::time::sleep(SEND_EVERY).await;
            if let Some(sent) = self.send_spans().await.filter(|sent| *sent != last) {
                match &sent {
                    Ok(()) => tracing::info!("the collector takes spans again"),
                    Err(why) => {
                        tracing::warn!("spans are being lost, because of the collector: {why}")
                    }
                }
                last = sent;
            }
        }
    }
}
