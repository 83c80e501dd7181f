//! People, agents, passkeys and sessions: who they are, and who may change them.
//!
//! This crate knows nothing of actions or of the policy. The few commands that depend on those ask
//! through [`AccessRules`].

mod agents;
mod commands;
mod enrolment;
mod names;
mod people;
mod prompts;
mod queries;
mod team;
mod thaw;
mod webauthn;

use countersign_runtime::{Clock, LogWriter, PublicUrl, TenantNames};
use countersign_store::Store;

pub use self::commands::{AccessRules, CommandOutcome, SignedBy};
pub use self::enrolment::{Enrolled, Invitation};
pub use self::names::check_name;
pub use self::prompts::PendingEnrolment;
pub use self::webauthn::Assertion;

/// Reads and changes the people and agents of every tenant.
pub struct Identity {
    store: Store,
    clock: Clock,
    log: LogWriter,
    tenant_names: TenantNames,
    public_url: PublicUrl,
}

impl Identity {
    pub fn new(
        store: Store,
        clock: Clock,
        log: LogWriter,
        tenant_names: TenantNames,
        public_url: PublicUrl,
    ) -> Self {
        Self { store, clock, log, tenant_names, public_url }
    }
}
