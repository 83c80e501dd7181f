//! Connectors hold the access, measure the change and make it. Only the pipeline reaches them.

pub(crate) mod diff;
mod files;

use countersign_core::action::Detail;
use countersign_core::envelope::Versions;
use countersign_core::policy::BuiltIn;
use countersign_core::resource::{Access, Location};
use countersign_types::{Digest, Preview};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde_json::Value;
use serde_json::value::RawValue;

pub(crate) use self::files::Files;
use crate::pipeline::Permit;

pub(crate) trait Connector: Send + Sync {
    /// Its tools, by full name.
    fn tools(&self) -> Vec<(String, BuiltIn)>;

    /// Finds what a call would really reach. Changes nothing, and may block.
    fn locate(&self, tool: &str, args: &Value) -> Result<Box<dyn Target>, Fault>;
}

pub(crate) trait Target {
    /// Every path that the call reaches, through links and folders. The policy judges them too.
    fn reach(&self) -> (Access, Vec<Location>);

    /// Changes nothing, and may block.
    fn measure(self: Box<Self>) -> Result<Plan, Fault>;
}

/// A measured change that is ready to be made.
pub(crate) struct Plan {
    /// `None` for a read.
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
    Succeeded(Value),
    /// Nothing changed.
    Failed(String),
    /// Nothing changed: the target moved on after it was last measured.
    TargetChanged,
    /// Something may have changed.
    Unknown(String),
}

#[derive(Debug)]
pub(crate) enum Fault {
    /// This path leads out of what the connector may reach.
    Outside(String),
    /// The agent may read the cause.
    Failed(String),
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

    /// What the step `running` records.
    pub fn take_intent(&mut self) -> Detail {
        Detail { undo: self.undo.take(), leaves: self.leaves.take(), ..Detail::default() }
    }

    /// For a route's `count`. A read changes nothing.
    pub fn count(&self) -> u64 {
        self.preview
            .iter()
            .filter_map(|preview| preview.count.as_ref())
            .map(|count| count.number)
            .sum()
    }
}
