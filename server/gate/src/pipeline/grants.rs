//! Allows calls that grants cover, and lists and revokes grants. Each use of a grant checks it
//! again, in the same way as an approval.

use std::collections::BTreeSet;

use countersign_core::claim;
use countersign_core::event::{AuditEvent, GrantRevoked};
use countersign_core::grant::{CallToCover, Grant, GrantTerms};
use countersign_core::hash::sha256;
use countersign_core::policy::Verdict;
use countersign_core::requirement;
use countersign_store::TenantChange;
use countersign_types::view::{GrantRow, Person};
use countersign_types::{ActionId, Scope};

use super::RecheckError;
use super::draft::EvaluatedCall;
use crate::error::MAX_ATTEMPTS;
use crate::tenant_state::{TenantSnapshot, TenantUpdate};
use crate::{Caller, Error, Gate, Result, scopes, views};

/// How many of a grant's latest uses are listed.
const MAX_LISTED_USES: i64 = 5;

/// How far a run's grants cover a call that needs approval.
pub(super) enum GrantCoverage {
    /// No grant applies, and an approval cannot create one.
    NotGrantable,
    /// The grants do not cover the whole call. An approval may create a grant on these terms.
    Uncovered(GrantTerms),
    /// These grants, which these people signed, cover everything that the call needs.
    Covered { grants: Vec<ActionId>, granted_by: Vec<String> },
}

impl Gate {
    /// Checks the grants of `run` against a call that needs approval. `evaluated` is mutable only
    /// because its masker remembers the credentials that it masks in the terms.
    pub(super) async fn find_grant_coverage(
        &self,
        caller: &Caller,
        run: &str,
        evaluated: &mut EvaluatedCall<'_>,
    ) -> Result<GrantCoverage> {
        let EvaluatedCall { call, evaluation, masked } = evaluated;
        let Verdict::NeedsApproval(ask) = &evaluation.verdict else {
            return Ok(GrantCoverage::NotGrantable);
        };
        let measured = evaluation.plan.as_ref().and_then(|plan| plan.preview.as_ref());
        let Some(mut terms) = GrantTerms::for_request(ask, measured) else {
            return Ok(GrantCoverage::NotGrantable);
        };
        masked.masker.mask(&mut terms);
        if terms.needs != ask.needs {
            // A policy rule for this call would have to contain the credential in clear.
            terms.scopes.retain(|scope| *scope != Scope::Policy);
        }
        let tenant = &caller.actor.agent.tenant;
        let holder = claim::holder_id(caller.id(), Some(run));
        let wanted = CallToCover {
            tool: call.tool,
            executor: &evaluation.executor,
            args_hash: sha256(masked.args.get()),
            cwd: call.cwd,
            root: call.root,
            terms: &terms,
        };
        let mut unmet = Vec::from_iter(&terms.needs);
        let mut used = Vec::new();
        let mut names = BTreeSet::new();
        for id in self.store().list_grants(tenant, Some(holder), self.now()).await? {
            let action = self.load_and_expire(tenant, id).await?.action;
            let is_own = action.envelope().holder_id() == Some(holder);
            let Some(grant) = Grant::from_committed(&action).filter(|_| is_own) else { continue };
            if unmet.iter().any(|need| grant.covers(&wanted, need))
                && let Some(signers) = self.signers_of_valid_grant(grant, &caller.snapshot).await?
                && requirement::all_met(&ask.requirements, &signers)
            {
                unmet.retain(|need| !grant.covers(&wanted, need));
                names.extend(signers.into_iter().map(|signer| signer.name));
                used.push(id);
            }
            if unmet.is_empty() {
                break;
            }
        }
        if unmet.is_empty() {
            Ok(GrantCoverage::Covered { grants: used, granted_by: Vec::from_iter(names) })
        } else {
            Ok(GrantCoverage::Uncovered(terms))
        }
    }

    /// Returns the people who signed `grant`, or `None` if the grant is no longer valid. A grant
    /// ends when it expires, its run ends, the policy or the tool changes, or its signers could no
    /// longer approve it.
    async fn signers_of_valid_grant(
        &self,
        grant: Grant<'_>,
        snapshot: &TenantSnapshot,
    ) -> Result<Option<Vec<Person>>> {
        let Grant { action, expires_at, .. } = grant;
        if self.now() >= expires_at {
            return Ok(None);
        }
        let checked = async {
            self.check_bindings(action, snapshot).await?;
            self.load_signers(action).await
        };
        match checked.await {
            Ok(signers) => {
                Ok(requirement::all_met(&action.proposal.requirements, &signers).then_some(signers))
            }
            Err(RecheckError::Void(_)) => Ok(None),
            Err(RecheckError::Error(error)) => Err(error),
        }
    }

    /// Returns the grants that are in force, newest first.
    pub async fn list_grants(&self, viewer: &Person) -> Result<Vec<GrantRow>> {
        let tenant = &viewer.tenant;
        let mut all = Vec::new();
        let snapshot = self.load_snapshot(tenant).await?;
        for id in self.store().list_grants(tenant, None, self.now()).await? {
            let action = self.load_for_viewer(viewer, id).await?;
            let Some(grant) = Grant::from_committed(&action) else { continue };
            let Some(signers) = self.signers_of_valid_grant(grant, &snapshot).await? else {
                continue;
            };
            let (use_count, latest) =
                self.store().list_grant_uses(tenant, id, MAX_LISTED_USES).await?;
            let mut latest_uses = Vec::new();
            for id in latest {
                latest_uses.push((id, views::title(&self.load_for_viewer(viewer, id).await?)));
            }
            all.push(GrantRow {
                id,
                scope: scopes::describe_scope(action.envelope(), grant.scope),
                title: views::title(&action),
                agent: action.envelope().agent.clone(),
                run: action.envelope().run.clone().unwrap_or_default(),
                signers: signers.into_iter().map(|signer| signer.name).collect(),
                time_left: self.now().until(grant.expires_at),
                use_count,
                latest_uses,
            });
        }
        Ok(all)
    }

    /// Revokes a grant. This only takes permission away, so it needs no passkey. The new epoch also
    /// stops any use that is in progress.
    pub async fn revoke_grant(&self, person: &Person, id: ActionId) -> Result<()> {
        for _ in 0..MAX_ATTEMPTS {
            let epoch = self.load_epoch(&person.tenant).await?;
            let person = self.load_acting_person(person).await?;
            let action = self.load_for_viewer(&person, id).await?;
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
            if self.write_update(update).await? {
                return Ok(());
            }
        }
        Err(Error::Contended)
    }
}
