//! The event stream that keeps an open page current. Each event carries the whole state, so a lost
//! event does no harm.

use std::time::Duration;

use axum::extract::{Query, State};
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use countersign_gate::Gate;
use countersign_runtime::Error;
use countersign_types::ActionId;
use countersign_types::view::LiveUpdate;
use futures_util::{StreamExt, stream};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::WebState;
use crate::auth::BrowserSession;
use crate::http::Problem;

/// The shortest time between events, so that a flood of proposals causes only a few.
const MIN_EVENT_INTERVAL: Duration = Duration::from_millis(40);
/// The longest time between events. Regular events stop proxies from closing the stream, and detect
/// a sign-out or a revocation.
const MAX_EVENT_INTERVAL: Duration = Duration::from_secs(15);

/// What the page shows: the open action, and the queue's search text.
#[derive(Deserialize, JsonSchema)]
pub struct EventsQuery {
    action: Option<ActionId>,
    #[serde(default)]
    q: String,
}

pub async fn stream(
    State(state): State<WebState>,
    Query(query): Query<EventsQuery>,
    session: BrowserSession,
) -> Result<Response, Problem> {
    let viewer = session.viewer.as_ref().ok_or(Error::SIGN_IN_FIRST)?;
    let changes = state.gate.signals.watch_queue(&viewer.tenant)?;
    let first = state.gate.views.live_update(viewer, query.action, &query.q).await?;
    let subscription = Subscription { gate: state.gate, session, query, changes };
    let later = stream::unfold(subscription, async |mut subscription| {
        Some((subscription.next().await?, subscription))
    });
    let events =
        stream::iter([first]).chain(later).map(|update| Event::default().json_data(update));
    Ok(([("x-accel-buffering", "no")], Sse::new(events)).into_response())
}

/// One open page's subscription to changes in the queue.
struct Subscription {
    gate: Gate,
    session: BrowserSession,
    query: EventsQuery,
    changes: watch::Receiver<()>,
}

impl Subscription {
    /// Waits for the next update. Returns `None` if the session has ended, the gate is closing or
    /// the update fails.
    async fn next(&mut self) -> Option<LiveUpdate> {
        let sent = Instant::now();
        tokio::select! {
            _ = self.changes.changed() => sleep_until(sent + MIN_EVENT_INTERVAL).await,
            () = sleep_until(sent + MAX_EVENT_INTERVAL) => {}
            () = self.gate.signals.closed() => return None,
        }
        self.changes.mark_unchanged();
        self.session.refresh(&self.gate).await.ok()?;
        self.gate
            .views
            .live_update(self.session.viewer.as_ref()?, self.query.action, &self.query.q)
            .await
            .ok()
    }
}
