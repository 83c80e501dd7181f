//! Resolves the working directory and the project folder of a call.
//!
//! A run keeps the project folder (its root) that it named first. The policy's paths are relative
//! to that folder, so an agent must not be able to move it.

use std::collections::HashMap;
use std::sync::Arc;

use countersign_core::claim;
use countersign_core::event::{AuditEvent, RunRooted};
use countersign_core::policy::Call;
use countersign_core::resource::NormalizedPath;
use countersign_protocol::ProposeRequest;
use countersign_runtime::Result;
use countersign_types::Digest;
use parking_lot::RwLock;

use super::command::run_name;
use crate::Caller;
use crate::pipeline::Pipeline;

const MAX_CACHED_ROOTS: usize = 10_000;

/// The root of each run, by the run's hash. A root never changes, so the cache is never out of
/// date.
#[derive(Default)]
pub(crate) struct RunRootCache(RwLock<HashMap<Digest, Arc<str>>>);

/// The working directory of a call, and its project folder.
pub(super) struct WorkingDir {
    cwd: Option<String>,
    root: Option<String>,
}

impl WorkingDir {
    /// Returns `call` with this working directory and project folder.
    pub fn apply_to<'a>(&'a self, call: Call<'a>) -> Call<'a> {
        Call { cwd: self.cwd.as_deref(), root: self.root.as_deref(), ..call }
    }
}

impl Pipeline {
    /// Returns the working directory and the project folder of a call. If the call is the first of
    /// its run to name a root, this stores that root.
    pub(super) async fn resolve_working_dir(
        &self,
        caller: &Caller,
        request: &ProposeRequest,
    ) -> Result<WorkingDir> {
        // Every proposal and survey comes here first, and a run's root is the first thing that is
        // stored.
        self.callers.check_allowance(caller)?;
        let cwd = request.cwd.clone();
        let root = request.root.clone();
        let run_root = match root.as_ref().and_then(|sent| Some((run_name(caller, request)?, sent)))
        {
            Some((run, sent)) => Box::pin(self.load_or_set_run_root(caller, &run, sent)).await?,
            None => None,
        };
        let Some(run_root) = run_root.filter(|stored| Some(&**stored) != root.as_deref()) else {
            return Ok(WorkingDir { cwd, root });
        };
        // If the caller now names a different root, treat that only as a change of working
        // directory.
        let moved = (root.as_deref().and_then(NormalizedPath::absolute).zip(cwd.as_deref()))
            .and_then(|(root, cwd)| root.join(cwd).ok());
        // The root of a Unix file system is represented by the empty location.
        let moved = moved.map(|folder| {
            if folder.as_str().is_empty() { "/" } else { folder.as_str() }.to_owned()
        });
        Ok(WorkingDir { cwd: moved.or(cwd).or(root), root: Some(run_root.to_string()) })
    }

    /// Returns the run's root, after storing `sent` as that root if the run has none. Returns
    /// `None` if the run has none and `sent` is not an absolute path.
    async fn load_or_set_run_root(
        &self,
        caller: &Caller,
        run: &str,
        sent: &str,
    ) -> Result<Option<Arc<str>>> {
        let agent = &caller.actor.agent;
        let run_hash = claim::holder_id(agent.id, Some(run));
        if let Some(root) = self.run_roots.0.read().get(&run_hash) {
            return Ok(Some(Arc::clone(root)));
        }
        let mut root = self.store.load_run_root(&agent.tenant, run_hash).await?;
        if root.is_none() && NormalizedPath::absolute(sent).is_some() {
            let event = AuditEvent::RunRooted(RunRooted {
                agent_id: agent.id,
                agent: agent.name.clone(),
                run: run.to_owned(),
                root: sent.to_owned(),
            });
            let entry = self.log.entry(&agent.tenant, &event);
            self.callers.count_against_allowance(caller, entry.payload.len() + sent.len());
            self.store.set_run_root_once(run_hash, sent, &entry).await?;
            root = self.store.load_run_root(&agent.tenant, run_hash).await?;
        }
        let mut cache = self.run_roots.0.write();
        if cache.len() == MAX_CACHED_ROOTS {
            cache.clear();
        }
        Ok(root.map(|root| Arc::clone(cache.entry(run_hash).or_insert(root.into()))))
    }
}
