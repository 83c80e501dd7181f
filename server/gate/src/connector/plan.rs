//! A measured change, and what comes of making it.

use countersign_core::action::Detail;
use countersign_core::envelope::Versions;
use countersign_core::json;
use countersign_types::{Digest, Preview};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::pipeline::Permit;

pub(crate) struct Plan {
    /// `None` for a read, and where nothing can be measured.
    pub preview: Option<Preview>,
    /// The same versions mean the same change.
    pub versions: Versions,
    pub leaves: Option<Versions>,
    /// How to put things back, and the contents that this names. Both are durable before `effect`.
    pub undo: Option<Box<RawValue>>,
    pub kept: Vec<(Digest, Vec<u8>)>,
    pub effect: Box<dyn FnOnce(Permit) -> BoxFuture<'static, Outcome> + Send>,
}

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
}

impl Outcome {
    pub fn success(result: &impl Serialize) -> Self {
        Self::Succeeded(json::text(result))
    }
}

impl Plan {
    pub fn unmeasured<F>(effect: impl FnOnce(Permit) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Outcome> + Send + 'static,
    {
        let effect = Box::new(|permit| effect(permit).boxed());
        Self {
            preview: None,
            versions: Versions::new(),
            leaves: None,
            undo: None,
            kept: Vec::new(),
            effect,
        }
    }

    pub fn blocking(effect: impl FnOnce() -> Outcome + Send + 'static) -> Self {
        Self::unmeasured(|_permit| async {
            let outcome = tokio::task::spawn_blocking(effect).await;
            outcome.unwrap_or_else(|error| Outcome::Unknown(error.to_string()))
        })
    }

    /// What the step `running` records.
    pub fn take_intent(&mut self) -> Detail {
        Detail { undo: self.undo.take(), leaves: self.leaves.take(), ..Detail::default() }
    }

    /// For a route's `count`.
    pub fn count(&self) -> Option<u64> {
        Some(self.preview.as_ref()?.count.as_ref()?.number)
    }
}
