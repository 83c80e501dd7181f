//! Finds the actions whose outcome is unknown, and settles them from their target's own record.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use countersign_connectors::ExecutedAction;
use countersign_core::action::{Action, StepDetail};
use countersign_core::envelope::Executor;
use countersign_core::lifecycle::LifecycleEvent;
use countersign_runtime::{Job, NextRound, Result};
use countersign_types::{ActionId, Status, Tenant, Timestamp};
use serde_json::Value;

use crate::pipeline::Pipeline;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The longest wait before a target is asked about the same action again.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60 * 60);
/// The most actions of one tenant that one round tries to settle.
const BATCH_SIZE: i64 = 1000;

/// Returns the event and the detail that settle an action. `by` is the person who checked, if the
/// target did not say.
pub(crate) fn settlement(took_effect: bool, by: Option<String>) -> (LifecycleEvent, StepDetail) {
    let message =
        if by.is_some() { "a person checked." } else { "the target's own record says so." };
    let event = if took_effect { LifecycleEvent::Succeed } else { LifecycleEvent::Fail };
    (event, StepDetail { message: Some(message.to_owned()), by, ..StepDetail::default() })
}

/// Asks targets about `unknown` actions. The job asks less often as an action gets older.
pub(crate) struct ReconciliationJob {
    pub pipeline: Arc<Pipeline>,
    /// When to ask again about each action.
    pub due: HashMap<ActionId, Timestamp>,
}

#[async_trait]
impl Job for ReconciliationJob {
    fn name(&self) -> String {
        "reconciliation".to_owned()
    }

    async fn run_round(&mut self) -> Result<NextRound> {
        let pipeline = &self.pipeline;
        let mut due = HashMap::new();
        for tenant in pipeline.tenants.names() {
            let unknown = pipeline.store.list_unknown_actions(tenant, BATCH_SIZE).await;
            let unknown = unknown.unwrap_or_else(|error| {
                tracing::error!(%tenant, "cannot list the actions with an unknown outcome: {error}");
                Vec::new()
            });
            for id in unknown {
                let next_attempt = match self.due.get(&id) {
                    Some(time) if pipeline.clock.now() < *time => *time,
                    _ => pipeline.reconcile(tenant, id).await.unwrap_or_else(|error| {
                        tracing::error!(action = %id, "cannot settle the action: {error}");
                        pipeline.clock.now() + MAX_RETRY_DELAY
                    }),
                };
                due.insert(id, next_attempt);
            }
        }
        self.due = due;
        Ok(NextRound::After(POLL_INTERVAL))
    }
}

impl Pipeline {
    /// Marks the actions that this instance was running when it last stopped as `unknown`.
    pub(crate) async fn mark_interrupted_actions(&self) -> Result<()> {
        for tenant in self.tenants.names() {
            for id in self.store.list_running_actions(tenant).await? {
                let Ok(mut action) =
                    self.actions.load_and_expire(tenant, id).await.map(|stored| stored.action)
                else {
                    continue;
                };
                if action.status() == Status::Running
                    && action.find_latest(|detail| detail.instance_id.as_ref())
                        == Some(&self.instance_id)
                {
                    let message = Some("the gate stopped while it was running.".to_owned());
                    self.actions
                        .advance(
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

    /// Asks the target whether an `unknown` action took effect, and records the answer if there is
    /// one. Returns when to try again.
    async fn reconcile(&self, tenant: &Tenant, id: ActionId) -> Result<Timestamp> {
        let mut action = self.actions.load_and_expire(tenant, id).await?.action;
        let snapshot = self.tenants.load_snapshot(tenant).await?;
        let Executor::Connector(name) = &action.envelope().executor else {
            return Ok(Timestamp::MAX);
        };
        // If the tool now points at another target, that target's record says nothing about this
        // action.
        let tool = snapshot.policy.iter().find_map(|policy| policy.tool(&action.envelope().tool));
        let is_same_tool = tool.is_some_and(|tool| Some(tool.hash) == action.envelope().tool_hash);
        let in_clear = self.vault.unmask(&action).await?;
        let executed = self.executed_action(&in_clear.action, &in_clear.args);
        let next_attempt = self.clock.now() + (executed.age / 2).min(MAX_RETRY_DELAY);
        if let Some(connector) = self
            .connectors
            .all
            .get(name)
            .filter(|_| is_same_tool && action.status() == Status::Unknown)
            && let Some(took_effect) = connector.reconcile(&executed).await
        {
            let (event, detail) = settlement(took_effect, None);
            self.actions.advance(&mut action, event, detail, None).await?;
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
            storage: &self.connector_storage,
            age: action.last_step().at.until(self.clock.now()),
        }
    }
}
