//! The plan that a preview produces, and the outcome of executing it.

use countersign_core::action::StepDetail;
use countersign_core::claim::Hold;
use countersign_core::envelope::Versions;
use countersign_core::json;
use countersign_core::policy::Handoff;
use countersign_core::trace::TraceContext;
use countersign_types::{ActionId, Digest, Preview};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::Serialize;
use serde_json::value::RawValue;
use tokio::sync::{mpsc, oneshot};

use crate::ExecutionPermit;

/// Contents to store for an undo or for pages of rows, each with its SHA-256.
pub type Blobs = Vec<(Digest, Vec<u8>)>;

/// A measured call, together with the function that executes it.
pub struct Plan {
    /// What the card shows. It is `None` for a read, and if nothing can be measured.
    ///
    /// Build it with `Preview::measured`, and its diff with `countersign_disk::diff::between`. Claim
    /// `UndoSupport::Restorable` only if `recovery` is enough for an undo.
    pub preview: Option<Preview>,
    /// The pages of rows that the preview refers to.
    pub pages: Blobs,
    /// The versions of the target that an approval pins. Two plans with equal versions make the
    /// same change.
    pub versions: Versions,
    /// Holds on the records that the call changes, beyond those that its arguments name. A hold
    /// keeps other runs from writing a record while the action is open.
    pub holds: Vec<Hold>,
    /// Present if the call hands an artifact to another role.
    pub handoff: Option<Handoff>,
    /// Written durably to the log before `effect` runs.
    pub recovery: RecoveryData,
    /// Executes the call on its target. A read also does its work here. The effects of different
    /// actions can run at the same time.
    pub effect: Box<dyn FnOnce(ExecutionContext) -> BoxFuture<'static, Outcome> + Send + Sync>,
}

/// What the log needs in order to undo a change, or to find out later whether it was made.
#[derive(Default)]
pub struct RecoveryData {
    /// The connector's own recipe for the undo. Write it with `json::text`, and read it with
    /// `ExecutedAction::undo_recipe`.
    pub undo: Option<Box<RawValue>>,
    /// The contents that `undo` refers to.
    pub blobs: Blobs,
    /// The versions that the target has once the change is made.
    ///
    /// The gate compares these with the versions of a later identical call. If they differ, that
    /// call is a new action. If repeating the call would add to its effect, leave this `None` and
    /// implement `Connector::target_state`.
    pub versions_after: Option<Versions>,
    /// Identifies the change in its target: a transaction id, or the version that a write produced.
    pub target_change_id: Option<String>,
}

/// What an effect is given when it runs. Creating one takes a permit, so no effect runs without
/// one.
pub struct ExecutionContext {
    /// `None` for a lookup.
    pub action: Option<ActionId>,
    /// The W3C trace context to pass on to the target.
    pub trace: Option<TraceContext>,
    record_requests: mpsc::Sender<RecordRequest>,
}

/// An effect's request to log recovery data, and the channel for answering whether that data is
/// durable.
pub type RecordRequest = (RecoveryData, oneshot::Sender<bool>);

/// The result of executing a call on its target.
pub enum Outcome {
    /// The change is durable in the target.
    Succeeded(Box<RawValue>),
    /// Nothing changed.
    Failed(String),
    /// The target reported a failure. This is its whole answer.
    TargetError(Box<RawValue>),
    /// Nothing changed, because the target changed after it was last measured.
    TargetChanged,
    /// Something may have changed.
    Unknown(String),
    /// Nothing changed. A go-ahead's preview ran, and created this new action.
    Previewed(ActionId),
}

impl Outcome {
    pub fn success(result: &impl Serialize) -> Self {
        Self::Succeeded(json::text(result))
    }
}

impl ExecutionContext {
    /// Returns the context, and the receiver on which the pipeline gets the effect's requests to
    /// log recovery data.
    pub fn new(
        _permit: impl ExecutionPermit,
        action: Option<ActionId>,
        trace: Option<TraceContext>,
    ) -> (Self, mpsc::Receiver<RecordRequest>) {
        let (record_requests, receiver) = mpsc::channel(1);
        (Self { action, trace, record_requests }, receiver)
    }

    /// Adds recovery data to the action's log. Returns true once it is durable, and false if it
    /// cannot be written or the action is no longer running.
    pub async fn record(&self, recovery: RecoveryData) -> bool {
        let (sender, is_durable) = oneshot::channel();
        self.record_requests.send((recovery, sender)).await.is_ok() && is_durable.await == Ok(true)
    }
}

impl RecoveryData {
    /// Splits this into the detail of a log entry and the blobs to store with it.
    pub fn into_parts(self) -> (StepDetail, Blobs) {
        let Self { undo, blobs, versions_after, target_change_id } = self;
        let detail = StepDetail { undo, versions_after, target_change_id, ..StepDetail::default() };
        (detail, blobs)
    }
}

impl Plan {
    /// Returns a plan that has only an effect. Callers add what they have measured.
    pub fn from_effect<F>(
        effect: impl FnOnce(ExecutionContext) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Outcome> + Send + 'static,
    {
        Self {
            preview: None,
            pages: Vec::new(),
            versions: Versions::new(),
            holds: Vec::new(),
            handoff: None,
            recovery: RecoveryData::default(),
            effect: Box::new(|execution| effect(execution).boxed()),
        }
    }

    /// Does the same as `from_effect`, for an effect that blocks its thread.
    pub fn from_blocking_effect(effect: impl FnOnce() -> Outcome + Send + Sync + 'static) -> Self {
        Self::from_effect(|_| async {
            let outcome = tokio::task::spawn_blocking(effect).await;
            outcome.unwrap_or_else(|error| Outcome::Unknown(error.to_string()))
        })
    }

    pub fn asks_for_go_ahead(&self) -> bool {
        self.preview.as_ref().is_some_and(Preview::asks_for_go_ahead)
    }

    /// Returns the preview's count, which a route sees as `count`.
    pub fn count(&self) -> Option<u64> {
        Some(self.preview.as_ref()?.count.as_ref()?.number)
    }
}
