//! Sends the notices in the outbox. After a failure, tries again when the recipient's response asks
//! for it, or after a growing pause.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use countersign_core::event::{AuditEvent, ChannelGone};
use countersign_core::log::LogEntry;
use countersign_http_client::PostError;
use countersign_runtime::{AlertChannels, Job, NextRound, Notification, Result, random};
use countersign_store::{NoticeRetry, OutgoingNotice};
use countersign_types::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::StatusCode;

use super::channel::{Channel, Recipient};
use crate::Notifier;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// The shortest time between two messages to people. Notices that arise meanwhile are combined in
/// the next message.
const MIN_MESSAGE_INTERVAL: Duration = Duration::from_secs(10);
/// How long a gate reserves the notices that it is sending. This is longer than a send may take, so
/// no other gate sends them meanwhile.
const LEASE_DURATION: Duration = Duration::from_secs(60);
const MIN_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(10 * 60);
/// How long to wait after a 429 response that does not say how long.
const DEFAULT_RETRY_AFTER: Duration = Duration::from_secs(60);
const GIVE_UP_AFTER: Duration = Duration::from_secs(24 * 60 * 60);
/// The most notices that are combined in one message to people.
const MAX_NOTICES_PER_MESSAGE: i64 = 1000;

/// The result of one attempt to send from a recipient's queue.
enum DeliveryOutcome {
    NothingDue,
    Failed,
    Sent,
    /// The recipient answered 410 Gone.
    Gone,
}

/// Returns how long the recipient asks the gate to wait, if it asks. `Retry-After` holds either
/// seconds or a date.
fn requested_delay(failure: &PostError, now: Timestamp) -> Option<Duration> {
    let parse = |text: &str| match text.trim().parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => {
            let date = DateTimeParser::new().parse_timestamp(text).ok()?;
            Some(now.until(Timestamp(date.as_millisecond())))
        }
    };
    let is_limited = failure.status == Some(StatusCode::TOO_MANY_REQUESTS);
    let wait = failure
        .retry_after
        .as_deref()
        .and_then(parse)
        .or(is_limited.then_some(DEFAULT_RETRY_AFTER));
    wait.map(|wait| wait.clamp(MIN_RETRY_DELAY, GIVE_UP_AFTER))
}

/// Sends one channel's notices as they become due. Each channel has its own job, so one that hangs
/// delays no other.
struct DeliveryJob {
    notifier: Arc<Notifier>,
    name: String,
    channel: Channel,
}

#[async_trait]
impl Job for DeliveryJob {
    fn name(&self) -> String {
        format!("notify.{}", self.name)
    }

    async fn run_round(&mut self) -> Result<NextRound> {
        let Self { notifier, name, channel } = self;
        let mut pause = POLL_INTERVAL;
        for recipient in &channel.recipients(name) {
            let outcome = match notifier.deliver_next(channel, recipient).await {
                Ok(outcome) => outcome,
                // The other recipients must still get their notices.
                Err(error) => {
                    tracing::error!(channel = name, "cannot deliver a notice: {error}");
                    pause = MIN_MESSAGE_INTERVAL;
                    continue;
                }
            };
            match outcome {
                DeliveryOutcome::Gone => {
                    notifier.report_channel_gone(name, channel).await;
                    return Ok(NextRound::Never);
                }
                DeliveryOutcome::NothingDue => {}
                DeliveryOutcome::Sent if channel.is_for_people() => pause = MIN_MESSAGE_INTERVAL,
                DeliveryOutcome::Failed if channel.is_for_people() => {}
                DeliveryOutcome::Sent | DeliveryOutcome::Failed => pause = Duration::ZERO,
            }
        }
        Ok(NextRound::After(pause))
    }
}

impl Notifier {
    /// Returns the background jobs that deliver notices, one for each channel.
    pub fn jobs(self: &Arc<Self>) -> Vec<Box<dyn Job>> {
        let job = |(name, channel): (&String, &Channel)| -> Box<dyn Job> {
            Box::new(DeliveryJob {
                notifier: Arc::clone(self),
                name: name.clone(),
                channel: channel.clone(),
            })
        };
        self.channels.iter().map(job).collect()
    }

    /// Logs that a channel has answered 410 Gone, and alerts the tenant's other channels.
    async fn report_channel_gone(&self, name: &str, channel: &Channel) {
        let message = format!(
            "Channel {name} answered 410 Gone, so it gets nothing more until the gate restarts"
        );
        tracing::error!("{message}");
        let event = AuditEvent::ChannelGone(ChannelGone { channel: name.to_owned() });
        let entry = LogEntry::for_event(&channel.tenant, self.clock.now(), &event, random::salt());
        let mut notices =
            self.alert_notices(&entry, Notification { text: &message, page: "audit" });
        notices.retain(|notice| notice.channel != name);
        if let Err(error) = self.store.append_entry_with_notices(&entry, &notices).await {
            tracing::error!("notifying `{name}`: {error}");
        }
    }

    /// Sends one message, if one is due.
    async fn deliver_next(
        &self,
        channel: &Channel,
        recipient: &Recipient<'_>,
    ) -> Result<DeliveryOutcome> {
        let now = self.clock.now();
        let queue = recipient.queue.as_str();
        let lease = now + LEASE_DURATION;
        let limit = if channel.is_for_people() { MAX_NOTICES_PER_MESSAGE } else { 1 };
        let taken = self.store.lease_notices(queue, now, lease, limit).await?;
        let Some(newest) = taken.last() else { return Ok(DeliveryOutcome::NothingDue) };
        let (outcome, sent) = if !channel.is_for_people() {
            (DeliveryOutcome::Sent, channel.send_webhook(&newest.id, now, &newest.body).await)
        } else if let Some(text) = self.compose_message(&taken) {
            (DeliveryOutcome::Sent, channel.send_message(recipient, &text).await)
        } else {
            (DeliveryOutcome::NothingDue, Ok(()))
        };
        match sent {
            Ok(()) => Ok(self.store.delete_notices(queue, lease).await.map(|_| outcome)?),
            Err(failure) => self.requeue_notices(queue, lease, newest, &failure).await,
        }
    }

    /// Returns the notices that were taken with `lease` to their queue, after a failure. Drops
    /// those that have been tried for too long.
    async fn requeue_notices(
        &self,
        queue: &str,
        lease: Timestamp,
        newest: &OutgoingNotice,
        failure: &PostError,
    ) -> Result<DeliveryOutcome> {
        let now = self.clock.now();
        let store = &self.store;
        tracing::warn!("notifying `{queue}`: {}", failure.cause);
        if failure.status == Some(StatusCode::GONE) {
            let retry = NoticeRetry { due: now, give_up_before: Timestamp::default() };
            store.retry_notices(queue, lease, retry).await?;
            return Ok(DeliveryOutcome::Gone);
        }
        if let Some(wait) = requested_delay(failure, now) {
            store.pause_channel(queue, lease, now + wait).await?;
            return Ok(DeliveryOutcome::Failed);
        }
        let pause = newest.at.until(now).clamp(MIN_RETRY_DELAY, MAX_RETRY_DELAY);
        let retry = NoticeRetry { due: now + pause, give_up_before: now - GIVE_UP_AFTER };
        store.retry_notices(queue, lease, retry).await?;
        let dropped = store.delete_notices(queue, lease).await?;
        if dropped > 0 {
            tracing::error!(
                "notifying `{queue}`: {dropped} notices dropped after 24 hours of trying"
            );
        }
        Ok(DeliveryOutcome::Failed)
    }
}
