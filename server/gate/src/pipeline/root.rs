//! A run keeps the project folder that it first named, so it cannot move the policy's anchor.

use std::collections::HashMap;
use std::sync::Arc;

use countersign_core::claim;
use countersign_core::log::Entry;
use countersign_core::policy::Call;
use countersign_core::resource::Location;
use countersign_types::Digest;
use parking_lot::RwLock;
use serde_json::json;

use super::Propose;
use crate::{Caller, Gate, Result, random};

const MAX_CACHED: usize = 10_000;

/// A root never changes, so the cache is never wrong.
#[derive(Default)]
pub(crate) struct Roots(RwLock<HashMap<Digest, Arc<str>>>);

/// Where a call stands.
pub(super) struct Place {
    cwd: Option<String>,
    root: Option<String>,
}

impl Place {
    pub fn around<'a>(&'a self, call: Call<'a>) -> Call<'a> {
        Call { cwd: self.cwd.as_deref(), root: self.root.as_deref(), ..call }
    }
}

impl Gate {
    pub(super) async fn place_of(&self, caller: &Caller, request: &Propose) -> Result<Place> {
        // Every proposal and survey comes here first, and naming a root is the first thing stored.
        self.check_allowance(caller)?;
        let (cwd, root) = (request.cwd.clone(), request.root.clone());
        let fixed = match root.as_ref().and_then(|sent| Some((request.run_of(caller)?, sent))) {
            Some((run, sent)) => Box::pin(self.root_of_run(caller, &run, sent)).await?,
            None => None,
        };
        let Some(fixed) = fixed.filter(|fixed| Some(&**fixed) != root.as_deref()) else {
            return Ok(Place { cwd, root });
        };
        // A caller that now names another folder has only moved there.
        let moved = (root.as_deref().and_then(Location::absolute).zip(cwd.as_deref()))
            .and_then(|(root, cwd)| root.join(cwd).ok());
        // The top of a Unix file system is the empty location.
        let moved =
            moved.map(|it| if it.as_str().is_empty() { "/" } else { it.as_str() }.to_owned());
        Ok(Place { cwd: moved.or(cwd).or(root), root: Some(fixed.to_string()) })
    }

    /// The run's root, given that this call names `sent`. `None` if `sent` is no root at all.
    async fn root_of_run(
        &self,
        caller: &Caller,
        run: &str,
        sent: &str,
    ) -> Result<Option<Arc<str>>> {
        let agent = &caller.actor.agent;
        let run_hash = claim::holder(agent.id, Some(run));
        if let Some(root) = self.0.roots.0.read().get(&run_hash) {
            return Ok(Some(Arc::clone(root)));
        }
        let mut root = self.store().run_root(&agent.tenant, run_hash).await?;
        if root.is_none() && Location::absolute(sent).is_some() {
            let payload =
                json!({ "agent_id": agent.id, "agent": agent.name, "run": run, "root": sent });
            let entry =
                Entry::new(&agent.tenant, self.now(), "run.rooted", &payload, random::salt());
            self.count_against_allowance(caller, entry.payload.len() + sent.len());
            self.store().fix_run_root(run_hash, sent, &entry).await?;
            root = self.store().run_root(&agent.tenant, run_hash).await?;
        }
        let mut cache = self.0.roots.0.write();
        if cache.len() == MAX_CACHED {
            cache.clear();
        }
        Ok(root.map(|root| Arc::clone(cache.entry(run_hash).or_insert(root.into()))))
    }
}
