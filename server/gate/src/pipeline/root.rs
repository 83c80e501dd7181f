//! A run keeps the project folder that it first named, so it cannot move the policy's anchor.

use std::collections::HashMap;
use std::sync::Arc;

use countersign_core::hash::sha256_of_parts;
use countersign_core::log::Entry;
use countersign_core::resource::Location;
use countersign_store::Agent;
use countersign_types::Digest;
use parking_lot::RwLock;
use serde_json::json;

use crate::{Gate, Result, random};

const MAX_CACHED: usize = 10_000;

/// A root never changes, so the cache is never wrong.
#[derive(Default)]
pub(crate) struct Roots(RwLock<HashMap<Digest, Arc<str>>>);

impl Gate {
    /// The run's root, given that this call names `sent`. `None` if `sent` is no root at all.
    pub(super) async fn root_of_run(
        &self,
        agent: &Agent,
        run: &str,
        sent: &str,
    ) -> Result<Option<Arc<str>>> {
        let run_hash = sha256_of_parts(&[agent.id.0.as_bytes(), run.as_bytes()]);
        if let Some(root) = self.0.roots.0.read().get(&run_hash) {
            return Ok(Some(Arc::clone(root)));
        }
        let mut root = self.store().run_root(&agent.tenant, run_hash).await?;
        if root.is_none() && Location::absolute(sent).is_some() {
            let payload = json!({ "agent_id": agent.id, "run": run, "root": sent });
            let entry =
                Entry::new(&agent.tenant, self.now(), "run.rooted", &payload, random::salt());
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
