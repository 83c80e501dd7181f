//! Builds the views of actions that the web app shows.

mod card;
mod live;
pub(crate) mod scopes;
mod status;

use std::sync::Arc;

use countersign_audit::AuditLog;
use countersign_runtime::{Clock, Result};
use countersign_store::Store;
use countersign_types::audit::{DeniesPage, DeniesQuery};
use countersign_types::view::{Field, Person};
use serde_json::Value;

pub(crate) use self::status::card_status;
use crate::actions::Actions;
use crate::approvals::Approvals;
use crate::tenants::Tenants;
use crate::vault::Vault;

/// Builds the cards and the queue, as one person may see them. Changes nothing but what is overdue.
pub struct Views {
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) vault: Vault,
    pub(crate) actions: Arc<Actions>,
    pub(crate) approvals: Arc<Approvals>,
    pub(crate) audit: Arc<AuditLog>,
    pub(crate) tenants: Arc<Tenants>,
}

impl Views {
    /// Returns the contents of the page `/denies`, with a row for each role of the policy in force.
    pub async fn denies_page(
        &self,
        viewer: &Person,
        query: DeniesQuery,
        default_zone: &str,
    ) -> Result<DeniesPage> {
        let roles = self.tenants.installed_roles(&viewer.tenant).await?.unwrap_or_default();
        self.audit.denies_page(viewer, query, default_zone, roles).await
    }
}

/// Returns a field that shows a string as plain text, and any other value as JSON.
pub(crate) fn field(name: String, value: Value) -> Field {
    match value {
        Value::String(value) => Field { name, value, is_text: true },
        value => Field { name, value: format!("{value:#}"), is_text: false },
    }
}
