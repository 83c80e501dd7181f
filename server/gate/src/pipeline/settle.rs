//! Settles actions whose outcome is unknown, from the target's own record or from a person's
//! statement.

use std::collections::HashMap;
use std::time::Duration;

use countersign_core::action::{Action, StepDetail};
use countersign_core::envelope::Executor;
use countersign_core::lifecycle::LifecycleEvent;
use countersign_types::view::Person;
use countersign_types::{ActionId, Status, Tenant, Timestamp};
use serde_json::Value;

use super::why_cannot_decide;
use crate::connector::ExecutedAction;
use crate::error::MAX_ATTEMPTS;
use crate::{Error, Gate, Result};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The longest wait before a target is asked about the same action again.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60 * 60);
/// The most actions of one tenant that one round tries to settle.
const BATCH_SIZE: i64 = 1000;

/// Returns the event and the detail that settle an action. `by` is the person who checked, if the
/// target did not say.
fn settlement(took_effect: bool, by: Option<String>) -> (LifecycleEvent, StepDetail) {
    let message =
        if by.is_some() { "a person checked." } else { "the target's own record says so." };
    let event = if took_effect { LifecycleEvent::Succeed } else { LifecycleEvent::Fail };
    (event, StepDetail { message: Some(message.to_owned()), by, ..StepDetail::default() })
}

impl Gate {
    /// Prepares the gate to serve after a start. Checks for a database rollback and a wrong clock,
    /// and marks the actions that this instance was running when it stopped as `unknown`.
    pub async fn recover_after_restart(&self) -> Result<()> {
        self.record_high_water_mark().await?;
        self.correct_clock().await?;
        for tenant in self.0.tenants.keys() {
            for id in self.store().list_running_actions(tenant).await? {
                let Ok(mut action) =
                    self.load_and_expire(tenant, id).await.map(|stored| stored.action)
                else {
                    continue;
                };
                if action.status() == Status::Running
                    && action.find_latest(|detail| detail.instance_id.as_ref())
                        == Some(&self.0.instance_id)
                {
                    let message = Some("the gate stopped while it was running.".to_owned());
                    self.advance(
                        &mut action,
                        LifecycleEvent::MarkUnknown,
                        StepDetail { message, ..StepDetail::default() },
                        None,
                    )
                    .await?;
                }
            }
        }
        Ok(())
    }

    /// Records a person's statement on whether an `unknown` action took effect.
    pub async fn settle(&self, person: &Person, id: ActionId, took_effect: bool) -> Result<()> {
        for _ in 0..MAX_ATTEMPTS {
            let epoch = self.load_epoch(&person.tenant).await?;
            let person = self.load_acting_person(person).await?;
            let mut action = self.load_for_viewer(&person, id).await?;
            if action.status() != Status::Unknown {
                return Err(Error::Conflict(format!(
                    "this action has no unknown outcome to settle: its status is {}",
                    action.status()
                )));
            } else if let Some(why) = why_cannot_decide(&person, &action) {
                return Err(Error::Forbidden(why));
            }
            let (event, detail) = settlement(took_effect, Some(person.name));
            if self.advance(&mut action, event, detail, Some(epoch)).await? {
                return Ok(());
            }
        }
        Err(Error::Contended)
    }

    /// Runs the background job that asks targets about `unknown` actions. The job asks less often
    /// as an action gets older.
    pub(crate) async fn run_reconciliation_job(&self) {
        let mut due: HashMap<ActionId, Timestamp> = HashMap::new();
        loop {
            let mut next = HashMap::new();
            for tenant in self.0.tenants.keys() {
                for id in
                    self.store().list_unknown_actions(tenant, BATCH_SIZE).await.unwrap_or_default()
                {
                    let next_attempt = match due.get(&id).filter(|time| self.now() < **time) {
                        Some(time) => *time,
                        None => self.reconcile(tenant, id).await.unwrap_or_else(|error| {
                            tracing::error!(action = %id, "cannot settle the action: {error}");
                            self.now() + MAX_RETRY_DELAY
                        }),
                    };
                    next.insert(id, next_attempt);
                }
            }
            due = next;
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Asks the target whether an `unknown` action took effect, and records the answer if there is
    /// one. Returns when to try again.
    async fn reconcile(&self, tenant: &Tenant, id: ActionId) -> Result<Timestamp> {
        let mut action = self.load_and_expire(tenant, id).await?.action;
        let snapshot = self.load_snapshot(tenant).await?;
        let Executor::Connector(name) = &action.envelope().executor else {
            return Ok(Timestamp::MAX);
        };
        // If the tool now points at another target, that target's record says nothing about this
        // action.
        let tool = snapshot.policy.iter().find_map(|policy| policy.tool(&action.envelope().tool));
        let is_same_tool = tool.is_some_and(|tool| Some(tool.hash) == action.envelope().tool_hash);
        let in_clear = self.vault().unmask(&action).await?;
        let executed = self.executed_action(&in_clear.action, &in_clear.args);
        let next_attempt = self.now() + (executed.age / 2).min(MAX_RETRY_DELAY);
        if let Some(connector) = self
            .0
            .connectors
            .all
            .get(name)
            .filter(|_| is_same_tool && action.status() == Status::Unknown)
            && let Some(took_effect) = connector.reconcile(&executed).await
        {
            let (event, detail) = settlement(took_effect, None);
            self.advance(&mut action, event, detail, None).await?;
        }
        Ok(next_attempt)
    }

    /// Returns what a connector needs to inspect or undo an action that has been executed.
    pub(super) fn executed_action<'a>(
        &'a self,
        action: &'a Action,
        args: &'a Value,
    ) -> ExecutedAction<'a> {
        ExecutedAction {
            action,
            args,
            storage: &self.0.connector_storage,
            age: action.last_step().at.until(self.now()),
        }
    }
}
