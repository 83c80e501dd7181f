//! Keeps an open page current. Each event is the whole state, so a lost one does no harm.

use std::time::Duration;

use axum::extract::{Query, State};
use axum::response::IntoResponse;
use axum::response::sse::{Event, Sse};
use countersign_gate::{Error, Gate};
use countersign_types::ActionId;
use countersign_types::view::Update;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::Site;
use crate::auth::Visit;
use crate::http::Problem;

/// A flood of proposals becomes a few events.
const SHORTEST_GAP: Duration = Duration::from_millis(40);
/// Keeps proxies from closing the stream, and notices a sign-out or a revocation.
const LONGEST_GAP: Duration = Duration::from_secs(15);

#[derive(Deserialize)]
pub struct Open {
    action: Option<ActionId>,
    #[serde(default)]
    q: String,
}

pub async fn stream(
    State(site): State<Site>,
    Query(open): Query<Open>,
    visit: Visit,
) -> Result<impl IntoResponse, Problem> {
    let viewer = visit.viewer.as_ref().ok_or(Error::SIGN_IN_FIRST)?;
    let changes = site.gate.watch_queue(&viewer.tenant)?;
    let first = site.gate.update(viewer, open.action, &open.q).await?;
    let follower = Follower { gate: site.gate, visit, open, changes };
    let later =
        stream::unfold(follower, async |mut follower| Some((follower.next().await?, follower)));
    let events =
        stream::iter([first]).chain(later).map(|update| Event::default().json_data(update));
    Ok(([("x-accel-buffering", "no")], Sse::new(events)))
}

struct Follower {
    gate: Gate,
    visit: Visit,
    open: Open,
    changes: watch::Receiver<()>,
}

impl Follower {
    async fn next(&mut self) -> Option<Update> {
        let sent = Instant::now();
        tokio::select! {
            _ = self.changes.changed() => sleep_until(sent + SHORTEST_GAP).await,
            () = sleep_until(sent + LONGEST_GAP) => {}
            () = self.gate.closed() => return None,
        }
        self.changes.mark_unchanged();
        self.visit.refresh(&self.gate).await.ok()?;
        self.gate.update(self.visit.viewer.as_ref()?, self.open.action, &self.open.q).await.ok()
    }
}
