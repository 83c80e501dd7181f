//! Lets a call through on grants, each of which is checked afresh as an approval would be.

use std::collections::BTreeSet;

use countersign_core::claim;
use countersign_core::grant::{Grant, Terms, Wanted};
use countersign_core::hash::sha256;
use countersign_core::policy::{Call, Verdict};
use countersign_core::quota;
use countersign_store::Change;
use countersign_types::view::{Granted, Person};
use countersign_types::{ActionId, Scope};

use super::Halt;
use super::examine::Examined;
use super::masks::MaskedCall;
use crate::authority::Authority;
use crate::error::ATTEMPTS;
use crate::{Caller, Error, Gate, Result, scopes, views};

const SHOWN_USES: i64 = 5;

impl Gate {
    /// Allows a call that would ask if its run's grants cover all that it needs. Otherwise, offers scopes.
    pub(super) async fn apply_grants(
        &self,
        caller: &Caller,
        run: &str,
        (call, masked): (&Call<'_>, &mut MaskedCall),
        examined: &mut Examined,
    ) -> Result<()> {
        let Verdict::Ask(ask) = &examined.verdict else { return Ok(()) };
        let measured = examined.plan.as_ref().and_then(|plan| plan.preview.as_ref());
        let Some(mut terms) = Terms::of(ask, measured) else { return Ok(()) };
        masked.masker.mask(&mut terms);
        if terms.needs != ask.needs {
            // The rule for it would have to spell out the credential.
            terms.scopes.retain(|scope| *scope != Scope::Policy);
        }
        let (tenant, holder) = (&caller.actor.agent.tenant, claim::holder(caller.id(), Some(run)));
        let wanted = Wanted {
            tool: call.tool,
            executor: &examined.executor,
            args_hash: sha256(masked.args.get()),
            cwd: call.cwd,
            root: call.root,
            terms: &terms,
        };
        let (mut unmet, mut used, mut names) =
            (Vec::from_iter(&terms.needs), Vec::new(), BTreeSet::new());
        for id in self.store().grants(tenant, Some(holder), self.now()).await? {
            let action = self.current(tenant, id).await?.action;
            let is_own = action.envelope().holder() == Some(holder);
            let Some(grant) = Grant::of(&action).filter(|_| is_own) else { continue };
            if unmet.iter().any(|need| grant.covers(&wanted, need))
                && let Some(signers) = self.grantors(grant, &caller.authority).await?
                && quota::all_met(&ask.quotas, &signers)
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
            examined.granted_by = Vec::from_iter(names);
            let why = format!("a grant by {}", examined.granted_by.join(" and "));
            (examined.verdict, examined.grants) =
                (Verdict::Allowed { why, demands: Vec::new() }, used);
            examined.scrutiny.iter_mut().for_each(|it| it.dismiss_reviewers());
        } else {
            examined.terms = Some(terms);
        }
        Ok(())
    }

    /// Who signed the action's grant, while its time, run, policy and their authority all last.
    async fn grantors(
        &self,
        grant: Grant<'_>,
        authority: &Authority,
    ) -> Result<Option<Vec<Person>>> {
        let Grant { action, until, .. } = grant;
        if self.now() >= until {
            return Ok(None);
        }
        let checked = async {
            self.check_bindings(action, authority).await?;
            self.signers(action).await
        };
        match checked.await {
            Ok(signers) => Ok(quota::all_met(&action.proposal.quotas, &signers).then_some(signers)),
            Err(Halt::Void(_)) => Ok(None),
            Err(Halt::Error(error)) => Err(error),
        }
    }

    /// The grants in force, newest first.
    pub async fn grants(&self, viewer: &Person) -> Result<Vec<Granted>> {
        let (tenant, mut all) = (&viewer.tenant, Vec::new());
        let authority = self.authority(tenant).await?;
        for id in self.store().grants(tenant, None, self.now()).await? {
            let action = self.seen_by(viewer, id).await?;
            let Some(grant) = Grant::of(&action) else { continue };
            let Some(signers) = self.grantors(grant, &authority).await? else { continue };
            let (used, latest) = self.store().grant_uses(tenant, id, SHOWN_USES).await?;
            let mut uses = Vec::new();
            for id in latest {
                uses.push((id, views::title(&self.seen_by(viewer, id).await?)));
            }
            all.push(Granted {
                id,
                choice: scopes::choice(action.envelope(), grant.scope),
                title: views::title(&action),
                agent: action.envelope().agent.clone(),
                run: action.envelope().run.clone().unwrap_or_default(),
                signers: signers.into_iter().map(|signer| signer.name).collect(),
                left: self.now().until(grant.until),
                used,
                uses,
            });
        }
        Ok(all)
    }

    /// It only narrows, so it takes no passkey. The new epoch stops a use that is under way.
    pub async fn revoke_grant(&self, person: &Person, id: ActionId) -> Result<()> {
        for _ in 0..ATTEMPTS {
            let epoch = self.epoch(&person.tenant).await?;
            let person = self.acting(person).await?;
            let action = self.seen_by(&person, id).await?;
            Grant::of(&action).ok_or(Error::NotFound("that action made no grant".to_owned()))?;
            let payload = serde_json::json!({ "grant": id, "by": person.name });
            if self
                .change(
                    (&person.tenant, epoch),
                    &[Change::RevokeGrant(id)],
                    "grant.revoked",
                    &payload,
                )
                .await?
            {
                return Ok(());
            }
        }
        Err(Error::Contended)
    }
}
