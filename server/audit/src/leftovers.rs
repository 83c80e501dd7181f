//! Tracks erased content outside the audit log: the copies that an erasure must clean up, and those
//! that it cannot reach.

use std::collections::{BTreeMap, BTreeSet};

use countersign_core::action::Action;
use countersign_core::diagnostic::excerpt;
use countersign_core::envelope::Executor;
use countersign_core::lifecycle;
use countersign_runtime::Result;
use countersign_store::LeafSet;
use countersign_types::format::format_count;
use countersign_types::{ActionId, Class, Facet, ResourceKind, ResourceName};

use crate::index::AuditIndex;

/// The most actions, and the most resources, that are listed by name.
const MAX_LISTED: usize = 20;

/// Records where else the content of erased actions may be, and which actions could not be erased.
#[derive(Default)]
pub(crate) struct Leftovers {
    /// The connectors whose tools the erased actions called.
    pub called: BTreeSet<String>,
    /// The connectors whose targets the erased actions changed.
    written: BTreeSet<String>,
    /// Whether an agent's machine stored files for an undo.
    has_local_undo: bool,
    /// The resources that the erased actions changed.
    resources: BTreeSet<ResourceName>,
    /// The actions that cannot be erased yet, each with the reason.
    in_use: BTreeMap<ActionId, String>,
}

impl Leftovers {
    pub fn add_erased(&mut self, action: &Action) {
        let envelope = action.envelope();
        if let Executor::Connector(name) = &envelope.executor {
            self.called.insert(name.clone());
        }
        if envelope.class <= Some(Class::Read) || !lifecycle::has_started_execution(action.status())
        {
            return;
        }
        match &envelope.executor {
            Executor::Connector(name) => {
                self.written.insert(name.clone());
            }
            Executor::Caller | Executor::Gate => self.has_local_undo |= action.has_undo_data(),
        }
        let targets = envelope.resources.iter().filter(|name| !name.is(ResourceKind::Command));
        let room = MAX_LISTED.saturating_sub(self.resources.len());
        self.resources.extend(targets.take(room).cloned());
    }

    pub fn add_in_use(&mut self, action: ActionId, why: String) {
        if self.in_use.len() < MAX_LISTED {
            self.in_use.insert(action, why);
        }
    }

    /// Returns a sentence for each thing that remains. `handled` has the leaf indexes of the
    /// actions that have been erased or are in use.
    pub async fn describe(&self, index: &AuditIndex, handled: &LeafSet) -> Result<Vec<String>> {
        let mut lines = Vec::from_iter(
            self.in_use.iter().map(|(id, why)| format!("Action {id} is kept, because {why}.")),
        );
        for resource in &self.resources {
            let others = (index.lookup(Facet::Resource, resource).await? - handled).len();
            if others > 0 {
                let actions = format_count(others, "other action");
                let resource = excerpt(resource);
                lines.push(format!(
                    "The log has {actions} on `{resource}`, where the content may be repeated."
                ));
            }
        }
        let target =
            |name| format!("What was written through connector `{name}` is still in its target.");
        lines.extend(self.written.iter().map(target));
        let undo = "The agent's machine keeps what was overwritten for up to 30 days, for an undo.";
        lines.extend(self.has_local_undo.then(|| undo.to_owned()));
        Ok(lines)
    }
}
