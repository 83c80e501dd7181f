//! What people do with actions: approve, reject, send back, escalate, edit and settle them, and
//! revoke their grants.

mod approve;
mod ceremony;
mod edit;
mod grants;
mod reply;
mod reveal;
mod settle;

use std::sync::Arc;

use countersign_core::key::GateKey;
use countersign_identity::Identity;
use countersign_runtime::{Clock, LogWriter, Result};
use countersign_store::Store;
use countersign_types::ActionId;
use countersign_types::view::Person;

pub(crate) use self::approve::why_cannot_batch;
pub use self::ceremony::{Ceremonies, Ceremony, CeremonyOutcome, PasskeyPrompt};
pub(crate) use self::edit::why_cannot_edit;
pub(crate) use self::reply::why_cannot_decide;
pub(crate) use self::reveal::may_reveal;
use crate::actions::Actions;
use crate::callers::Callers;
use crate::governance::Governance;
use crate::pipeline::Pipeline;
use crate::tenants::Tenants;
use crate::validity::Validity;
use crate::vault::Vault;

/// Records people's decisions on actions. Each method checks that the person may make it.
pub struct Approvals {
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) key: Arc<GateKey>,
    pub(crate) log: LogWriter,
    pub(crate) vault: Vault,
    pub(crate) tenants: Arc<Tenants>,
    pub(crate) callers: Arc<Callers>,
    pub(crate) actions: Arc<Actions>,
    pub(crate) validity: Arc<Validity>,
    pub(crate) governance: Arc<Governance>,
    pub(crate) pipeline: Arc<Pipeline>,
    pub(crate) identity: Arc<Identity>,
}

impl Approvals {
    /// Proposes the undo that a person asked for on an action's card. Returns the id of the undo.
    pub async fn undo_for_person(&self, person: &Person, id: ActionId) -> Result<ActionId> {
        let person = self.identity.load_acting_person(person).await?;
        let reason = format!("{} asked for this undo.", person.name);
        Ok(self.pipeline.undo_as_operator(&person.tenant, id, Some(reason)).await?.id)
    }
}
