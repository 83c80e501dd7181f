//! What an erasure must clean up outside the log, and what it cannot reach.

use std::collections::{BTreeMap, BTreeSet};

use countersign_core::action::Action;
use countersign_core::envelope::Executor;
use countersign_core::lifecycle;
use countersign_core::mistake::excerpt;
use countersign_core::term;
use countersign_store::Places;
use countersign_types::words::counted;
use countersign_types::{ActionId, Class, Facet};
use futures_util::TryStreamExt;

use super::index::Index;
use super::search::replay;
use crate::connector::Git;
use crate::{Error, Gate, Result};

/// How many actions, and how many resources, are listed by name.
const MAX_LISTED: usize = 20;

/// Collects, from the actions that an erasure meets, where else their content may be.
#[derive(Default)]
pub(super) struct Leftovers {
    /// The connectors whose tools the erased actions called.
    called: BTreeSet<String>,
    /// Those of them whose targets were changed.
    written: BTreeSet<String>,
    /// Whether an agent's machine kept files for an undo.
    has_local_undo: bool,
    resources: BTreeSet<String>,
    /// The actions that cannot be erased yet, each with the reason.
    in_use: BTreeMap<ActionId, String>,
}

impl Leftovers {
    pub fn add_erased(&mut self, action: &Action) {
        let envelope = action.envelope();
        if let Executor::Connector(name) = &envelope.executor {
            self.called.insert(name.clone());
        }
        if envelope.class <= Some(Class::Read) || !lifecycle::is_spent(action.status()) {
            return;
        }
        match &envelope.executor {
            Executor::Connector(name) => drop(self.written.insert(name.clone())),
            Executor::Caller | Executor::Gate => self.has_local_undo |= action.kept_undo(),
        }
        let targets = envelope.resources.iter().filter(|name| !name.starts_with("command:"));
        let room = MAX_LISTED.saturating_sub(self.resources.len());
        self.resources.extend(targets.take(room).cloned());
    }

    pub fn add_in_use(&mut self, action: ActionId, why: String) {
        if self.in_use.len() < MAX_LISTED {
            self.in_use.insert(action, why);
        }
    }

    pub fn has_called(&self, connector: &str) -> bool {
        self.called.contains(connector)
    }

    /// Returns a sentence for each thing that remains. `handled` has the places of the actions that
    /// have been erased or are listed as in use.
    pub async fn describe(&self, index: &Index, handled: &Places) -> Result<Vec<String>> {
        let mut lines = Vec::from_iter(
            self.in_use.iter().map(|(id, why)| format!("Action {id}, because {why}.")),
        );
        for resource in &self.resources {
            let others = (index.with(Facet::Resource, resource).await? - handled).len();
            if others > 0 {
                let (actions, resource) = (counted(others, "other action"), excerpt(resource));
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

impl Gate {
    /// Deletes from a git connector's mirror all that neither its remote nor a remaining action needs.
    pub(super) async fn prune_mirror(&self, name: &str, git: &Git) -> Result<()> {
        self.catch_up().await?;
        let mut needed = BTreeSet::new();
        for tenant in self.0.tenants.keys() {
            let (index, mut places) = (self.index(tenant).await?, Places::new());
            for verb in Git::VERBS {
                places |= index.with(Facet::Tool, &format!("{name}_{verb}")).await?;
            }
            let mut stories = index.stories(places - index.with(Facet::Event, term::ERASED).await?);
            while let Some(story) = stories.try_next().await? {
                needed.extend(replay(&story).iter().flat_map(Git::objects_needed_by));
            }
        }
        git.prune(&needed).await.map_err(|cause| {
            Error::Conflict(format!(
                "the mirror of connector `{name}` was not cleaned: {cause}; erase again"
            ))
        })
    }
}
