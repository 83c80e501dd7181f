//! Finds out what became of actions with no outcome: from the target's own record, or from a person.

use std::collections::HashMap;
use std::time::Duration;

use countersign_core::action::{Action, Detail};
use countersign_core::envelope::Executor;
use countersign_core::lifecycle::Event;
use countersign_types::view::Person;
use countersign_types::{ActionId, Status, Tenant, Timestamp};
use serde_json::Value;

use super::barred;
use crate::connector::Past;
use crate::error::ATTEMPTS;
use crate::{Error, Gate, Result};

const LOOK_EVERY: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60 * 60);
const AT_MOST: i64 = 1000;

fn outcome(took_effect: bool, by: Option<String>) -> (Event, Detail) {
    let message =
        if by.is_some() { "a person checked." } else { "the target's own record says so." };
    let event = if took_effect { Event::Succeed } else { Event::Fail };
    (event, Detail { message: Some(message.to_owned()), by, ..Detail::default() })
}

impl Gate {
    /// Call it before serving. What this station was running when it last stopped has no outcome.
    pub async fn recover(&self) -> Result<()> {
        self.witness().await?;
        self.correct_clock().await?;
        for tenant in self.0.tenants.keys() {
            for id in self.store().running(tenant).await? {
                let Ok(mut action) = self.current(tenant, id).await.map(|stored| stored.action)
                else {
                    continue;
                };
                if action.status() == Status::Running
                    && action.latest(|it| it.station.as_ref()) == Some(&self.0.station)
                {
                    let message = Some("the gate stopped while it was running.".to_owned());
                    self.advance(
                        &mut action,
                        Event::LoseTrack,
                        Detail { message, ..Detail::default() },
                        None,
                    )
                    .await?;
                }
            }
        }
        Ok(())
    }

    pub async fn settle(&self, person: &Person, id: ActionId, took_effect: bool) -> Result<()> {
        for _ in 0..ATTEMPTS {
            let epoch = self.epoch(&person.tenant).await?;
            let person = self.acting(person).await?;
            let mut action = self.seen_by(&person, id).await?;
            if action.status() != Status::Unknown {
                return Err(Error::Conflict(format!(
                    "its outcome is not in doubt: it is {}",
                    action.status()
                )));
            } else if let Some(why) = barred(&person, &action) {
                return Err(Error::Forbidden(why));
            }
            let (event, detail) = outcome(took_effect, Some(person.name));
            if self.advance(&mut action, event, detail, Some(epoch)).await? {
                return Ok(());
            }
        }
        Err(Error::Contended)
    }

    /// Asks each target less and less often. It never returns.
    pub(crate) async fn keep_reconciling(&self) {
        let mut due: HashMap<ActionId, Timestamp> = HashMap::new();
        loop {
            let mut next = HashMap::new();
            for tenant in self.0.tenants.keys() {
                for id in self.store().unknown(tenant, AT_MOST).await.unwrap_or_default() {
                    let again = match due.get(&id).filter(|time| self.now() < **time) {
                        Some(time) => *time,
                        None => self.reconcile(tenant, id).await.unwrap_or_else(|error| {
                            tracing::error!(action = %id, "settling: {error}");
                            self.now() + LONGEST_PAUSE
                        }),
                    };
                    next.insert(id, again);
                }
            }
            due = next;
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    /// Returns when to try again.
    async fn reconcile(&self, tenant: &Tenant, id: ActionId) -> Result<Timestamp> {
        let (mut action, authority) =
            (self.current(tenant, id).await?.action, self.authority(tenant).await?);
        let Executor::Connector(name) = &action.envelope().executor else {
            return Ok(Timestamp::END);
        };
        // Another target's record says nothing of it.
        let tool = authority.policy.iter().find_map(|policy| policy.tool(&action.envelope().tool));
        let is_same = tool.is_some_and(|tool| Some(tool.hash) == action.envelope().tool_hash);
        let in_clear = self.vault().in_clear(&action).await?;
        let past = self.past(&in_clear.action, &in_clear.args);
        let again = self.now() + (past.age / 2).min(LONGEST_PAUSE);
        if let Some(connector) = self
            .0
            .connectors
            .all
            .get(name)
            .filter(|_| is_same && action.status() == Status::Unknown)
            && let Some(took_effect) = connector.reconcile(&past).await
        {
            let (event, detail) = outcome(took_effect, None);
            self.advance(&mut action, event, detail, None).await?;
        }
        Ok(again)
    }

    pub(super) fn past<'a>(&'a self, action: &'a Action, args: &'a Value) -> Past<'a> {
        Past {
            action,
            args,
            store: self.store(),
            vault: self.vault(),
            age: action.last().at.until(self.now()),
        }
    }
}
