//! Lists and revokes the grants that approvals have made.

use countersign_core::describe;
use countersign_core::event::{AuditEvent, GrantRevoked};
use countersign_core::grant::Grant;
use countersign_runtime::{Attempt, Error, Result, TenantUpdate, retry_on_conflict};
use countersign_store::TenantChange;
use countersign_types::ActionId;
use countersign_types::view::{GrantRow, Person};

use crate::approvals::Approvals;
use crate::views::scopes;

/// How many of a grant's latest uses are listed.
const MAX_LISTED_USES: i64 = 5;

impl Approvals {
    /// Returns the grants that are in force, newest first.
    pub async fn list_grants(&self, viewer: &Person) -> Result<Vec<GrantRow>> {
        let tenant = &viewer.tenant;
        let mut all = Vec::new();
        let snapshot = self.tenants.load_snapshot(tenant).await?;
        for id in self.store.list_grants(tenant, None, self.clock.now()).await? {
            let action = self.actions.load_for_viewer(viewer, id).await?;
            let Some(grant) = Grant::from_committed(&action) else { continue };
            let Some(signers) = self.validity.signers_of_valid_grant(grant, &snapshot).await?
            else {
                continue;
            };
            let (use_count, latest) =
                self.store.list_grant_uses(tenant, id, MAX_LISTED_USES).await?;
            let mut latest_uses = Vec::new();
            for id in latest {
                latest_uses
                    .push((id, describe::title(&self.actions.load_for_viewer(viewer, id).await?)));
            }
            all.push(GrantRow {
                id,
                scope: scopes::describe_scope(action.envelope(), grant.scope),
                title: describe::title(&action),
                agent: action.envelope().agent.clone(),
                run: action.envelope().run.clone().unwrap_or_default(),
                signers: signers.into_iter().map(|signer| signer.name).collect(),
                time_left: self.clock.now().until(grant.expires_at),
                use_count,
                latest_uses,
            });
        }
        Ok(all)
    }

    /// Revokes a grant. This only takes permission away, so it needs no passkey. The new epoch also
    /// stops any use that is in progress.
    pub async fn revoke_grant(&self, person: &Person, id: ActionId) -> Result<()> {
        retry_on_conflict(|| async {
            let epoch = self.log.load_epoch(&person.tenant).await?;
            let person = self.identity.load_acting_person(person).await?;
            let action = self.actions.load_for_viewer(&person, id).await?;
            Grant::from_committed(&action)
                .ok_or(Error::NotFound("that action made no grant".to_owned()))?;
            let update = TenantUpdate {
                tenant: &person.tenant,
                epoch,
                changes: &[TenantChange::RevokeGrant(id)],
                event: &AuditEvent::GrantRevoked(GrantRevoked {
                    grant: id,
                    by: person.name.clone(),
                }),
                notification: None,
            };
            let is_saved = self.log.apply(update).await?;
            Ok(Attempt::done_if(is_saved, ()))
        })
        .await
    }
}
