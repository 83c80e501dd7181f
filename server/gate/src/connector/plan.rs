//! A measured change, and what comes of making it.

use countersign_core::action::Detail;
use countersign_core::claim::Hold;
use countersign_core::envelope::Versions;
use countersign_core::json;
use countersign_core::policy::Handoff;
use countersign_core::trace::Trace;
use countersign_types::{ActionId, Digest, Preview};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::Serialize;
use serde_json::value::RawValue;
use tokio::sync::{mpsc, oneshot};

use crate::pipeline::Permit;

/// Contents by their SHA-256.
pub(crate) type Kept = Vec<(Digest, Vec<u8>)>;

pub(crate) struct Plan {
    /// `None` for a read, and where nothing can be measured.
    pub preview: Option<Preview>,
    /// The pages of rows that the preview names.
    pub pages: Kept,
    /// The same versions mean the same change.
    pub versions: Versions,
    /// The records that it changes, beyond those that the call names.
    pub holds: Vec<Hold>,
    pub handoff: Option<Handoff>,
    /// Durable before `effect`.
    pub intent: Intent,
    pub effect: Box<dyn FnOnce(Execution) -> BoxFuture<'static, Outcome> + Send + Sync>,
}

/// What it takes to undo a change, or to find out later whether it was made.
#[derive(Default)]
pub(crate) struct Intent {
    pub undo: Option<Box<RawValue>>,
    /// The contents that `undo` names.
    pub kept: Kept,
    pub leaves: Option<Versions>,
    pub trace: Option<String>,
}

/// An effect's permit, and its line to the log.
pub(crate) struct Execution {
    /// `None` for a lookup.
    pub action: Option<ActionId>,
    /// What to pass on to the target.
    pub trace: Option<Trace>,
    notes: mpsc::Sender<Note>,
    _permit: Permit,
}

/// An intent, and where to say whether it is durable.
pub(crate) type Note = (Intent, oneshot::Sender<bool>);

pub(crate) enum Outcome {
    /// The change is durable in the target.
    Succeeded(Box<RawValue>),
    /// Nothing changed.
    Failed(String),
    /// The target's own word that it failed, whole.
    Erred(Box<RawValue>),
    /// Nothing changed: the target moved on after it was last measured.
    TargetChanged,
    /// Something may have changed.
    Unknown(String),
    /// Nothing changed: a go-ahead's preview ran, and made this action.
    Previewed(ActionId),
}

impl Outcome {
    pub fn success(result: &impl Serialize) -> Self {
        Self::Succeeded(json::text(result))
    }
}

impl Execution {
    pub fn new(
        permit: Permit,
        action: Option<ActionId>,
        trace: Option<Trace>,
    ) -> (Self, mpsc::Receiver<Note>) {
        let (notes, receiver) = mpsc::channel(1);
        (Self { action, trace, notes, _permit: permit }, receiver)
    }

    /// True once `intent` is durable, in an action that is still running.
    pub async fn record(&self, intent: Intent) -> bool {
        let (sender, is_durable) = oneshot::channel();
        self.notes.send((intent, sender)).await.is_ok() && is_durable.await == Ok(true)
    }
}

impl Intent {
    pub fn split(self) -> (Detail, Kept) {
        let Self { undo, kept, leaves, trace } = self;
        (Detail { undo, leaves, trace, ..Detail::default() }, kept)
    }
}

impl Plan {
    pub fn unmeasured<F>(effect: impl FnOnce(Execution) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Outcome> + Send + 'static,
    {
        Self {
            preview: None,
            pages: Vec::new(),
            versions: Versions::new(),
            holds: Vec::new(),
            handoff: None,
            intent: Intent::default(),
            effect: Box::new(|execution| effect(execution).boxed()),
        }
    }

    pub fn blocking(effect: impl FnOnce() -> Outcome + Send + Sync + 'static) -> Self {
        Self::unmeasured(|_| async {
            let outcome = tokio::task::spawn_blocking(effect).await;
            outcome.unwrap_or_else(|error| Outcome::Unknown(error.to_string()))
        })
    }

    pub fn asks_for_go_ahead(&self) -> bool {
        self.preview.as_ref().is_some_and(Preview::asks_for_go_ahead)
    }

    /// For a route's `count`.
    pub fn count(&self) -> Option<u64> {
        Some(self.preview.as_ref()?.count.as_ref()?.number)
    }
}
