//! Sends the notices in the outbox, and tries again as each receiver's answer asks.

use std::time::Duration;

use countersign_core::log::Entry;
use countersign_store::Outgoing;
use countersign_types::Timestamp;
use futures_util::future::join_all;
use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::StatusCode;
use serde_json::json;

use super::channel::{Channel, Receiver};
use crate::web::NotTaken;
use crate::{Gate, Result, random};

const LOOK_EVERY: Duration = Duration::from_millis(250);
/// What comes up within this time of one message to people goes into the next.
const QUIET_FOR: Duration = Duration::from_secs(10);
/// Longer than a send may take, so that no other gate sends the same meanwhile.
const LEASE: Duration = Duration::from_secs(60);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(10 * 60);
/// For a 429 that does not say how long to wait.
const USUAL_WAIT: Duration = Duration::from_secs(60);
const GIVE_UP_AFTER: Duration = Duration::from_secs(24 * 60 * 60);
const BUNDLE: i64 = 1000;

/// What came of one look at a receiver's queue.
enum Delivery {
    NothingDue,
    Failed,
    Sent,
    /// The receiver says that it no longer exists.
    Gone,
}

/// How long the receiver asks to be left alone, if it does. `Retry-After` is seconds or a date.
fn wait_asked_for(answer: &NotTaken, now: Timestamp) -> Option<Duration> {
    let read = |text: &str| match text.trim().parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => {
            let date = DateTimeParser::new().parse_timestamp(text).ok()?;
            Some(now.until(Timestamp(date.as_millisecond())))
        }
    };
    let is_limited = answer.status == Some(StatusCode::TOO_MANY_REQUESTS);
    let wait = answer.retry_after.as_deref().and_then(read).or(is_limited.then_some(USUAL_WAIT));
    wait.map(|wait| wait.clamp(SHORTEST_PAUSE, GIVE_UP_AFTER))
}

impl Gate {
    /// One channel that hangs delays no other.
    pub(crate) async fn keep_notifying(&self) {
        join_all(self.0.channels.iter().map(|(name, channel)| self.serve_channel(name, channel)))
            .await;
    }

    async fn serve_channel(&self, name: &str, channel: &Channel) {
        let receivers = channel.receivers(name);
        loop {
            let mut pause = LOOK_EVERY;
            for receiver in &receivers {
                match self.deliver(channel, receiver).await {
                    Ok(Delivery::Gone) => return self.report_gone(name, channel).await,
                    Ok(Delivery::NothingDue) => {}
                    Ok(Delivery::Sent) if channel.is_for_people() => pause = QUIET_FOR,
                    Ok(Delivery::Failed) if channel.is_for_people() => {}
                    Ok(Delivery::Sent | Delivery::Failed) => pause = Duration::ZERO,
                    Err(error) => {
                        tracing::error!("notifying `{name}`: {error}");
                        pause = QUIET_FOR;
                    }
                }
            }
            tokio::time::sleep(pause).await;
        }
    }

    /// Sends one message, if one is due.
    async fn deliver(&self, channel: &Channel, receiver: &Receiver<'_>) -> Result<Delivery> {
        let (now, queue) = (self.now(), receiver.queue.as_str());
        let (lease, limit) = (now + LEASE, if channel.is_for_people() { BUNDLE } else { 1 });
        let taken = self.store().take_notices(queue, now, lease, limit).await?;
        let Some(newest) = taken.last() else { return Ok(Delivery::NothingDue) };
        let (delivery, sent) = if !channel.is_for_people() {
            (Delivery::Sent, channel.post(&newest.id, now, &newest.body).await)
        } else if let Some(text) = self.bundle(&taken) {
            (Delivery::Sent, channel.say(receiver, &text).await)
        } else {
            (Delivery::NothingDue, Ok(()))
        };
        match sent {
            Ok(()) => Ok(self.store().delete_notices(queue, lease).await.map(|_| delivery)?),
            Err(answer) => self.put_back(queue, lease, newest, &answer).await,
        }
    }

    /// Returns the notices that were taken with `lease` to their queue, unless they are too old.
    async fn put_back(
        &self,
        queue: &str,
        lease: Timestamp,
        newest: &Outgoing,
        answer: &NotTaken,
    ) -> Result<Delivery> {
        let (now, store) = (self.now(), self.store());
        tracing::warn!("notifying `{queue}`: {}", answer.cause);
        if answer.status == Some(StatusCode::GONE) {
            store.retry_notices(queue, lease, (Timestamp::default(), now)).await?;
            return Ok(Delivery::Gone);
        }
        if let Some(wait) = wait_asked_for(answer, now) {
            store.pause_channel(queue, lease, now + wait).await?;
            return Ok(Delivery::Failed);
        }
        let pause = newest.at.until(now).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        store.retry_notices(queue, lease, (now - GIVE_UP_AFTER, now + pause)).await?;
        let dropped = store.delete_notices(queue, lease).await?;
        if dropped > 0 {
            tracing::error!("notifying `{queue}`: {dropped} dropped after 24 hours of trying");
        }
        Ok(Delivery::Failed)
    }

    /// Logs that a channel has stopped, and tells the tenant's other channels.
    async fn report_gone(&self, name: &str, channel: &Channel) {
        let news = format!(
            "Channel {name} answered 410 Gone, so it gets nothing more until the gate restarts"
        );
        tracing::error!("{news}");
        let payload = json!({ "channel": name });
        let entry =
            Entry::new(&channel.tenant, self.now(), "channel.gone", &payload, random::salt());
        let mut notices = self.alert_notices(&entry, &news, "audit");
        notices.retain(|notice| notice.channel != name);
        if let Err(error) = self.store().record_with_notices(&entry, &notices).await {
            tracing::error!("notifying `{name}`: {error}");
        }
    }
}
