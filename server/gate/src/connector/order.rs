//! A call as a connector gets it.

use countersign_core::action::Action;
use countersign_core::policy::{Call, Policy, Reading, Tool};
use countersign_store::Store;
use countersign_types::{ActionId, Tenant};
use serde_json::Value;
use tokio::sync::mpsc;

use super::{Fault, Progress};
use crate::cipher::Cipher;

pub(crate) struct Order<'a> {
    pub call: Call<'a>,
    pub tool: &'a Tool,
    /// The approved action, when this is its recheck.
    pub sealed: Option<&'a Action>,
    /// The go-ahead that lets this call be previewed, however heavy that is.
    pub go_ahead: Option<ActionId>,
    pub relay: &'a Relay,
    pub tenant: &'a Tenant,
    pub store: &'a Store,
    pub cipher: &'a Cipher,
    pub reading: Reading<'a>,
    /// `None` for a lookup, which is the policy's own call.
    pub policy: Option<&'a Policy>,
}

/// What passes between a caller and an upstream while an action runs.
#[derive(Clone, Debug, Default)]
pub struct Relay {
    pub progress: Option<mpsc::Sender<Progress>>,
}

impl<'a> Order<'a> {
    /// The tool's name within its connector.
    pub fn verb(&self) -> &'a str {
        self.call.tool.split_once('_').map_or(self.call.tool, |(_, verb)| verb)
    }

    /// A policy may have replaced the schema, so nothing is taken for granted.
    pub fn text(&self, name: &str) -> Result<&'a str, Fault> {
        let text = self.call.args.get(name).and_then(Value::as_str);
        text.ok_or_else(|| Fault::Failed(format!("`{name}` must be a string")))
    }

    /// Judges what the call is found to reach. Do it before any error can tell of what is there.
    pub fn reaches(&mut self, add: impl FnOnce(&mut Reading<'a>)) -> Result<(), Fault> {
        add(&mut self.reading);
        self.policy.map_or(Ok(()), |policy| policy.authorize(&self.reading)).map_err(Fault::Denied)
    }
}
