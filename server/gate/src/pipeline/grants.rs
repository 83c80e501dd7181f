//! Allows the calls that grants cover. Each use of a grant checks it again, in the same way as an
//! approval.

use std::collections::BTreeSet;

use countersign_core::grant::{CallToCover, Grant, GrantTerms};
use countersign_core::hash::sha256;
use countersign_core::policy::Verdict;
use countersign_core::{claim, requirement};
use countersign_runtime::Result;
use countersign_types::{ActionId, Scope};

use super::draft::EvaluatedCall;
use crate::Caller;
use crate::pipeline::Pipeline;

/// How far a run's grants cover a call that needs approval.
pub(super) enum GrantCoverage {
    /// No grant applies, and an approval cannot create one.
    NotGrantable,
    /// The grants do not cover the whole call. An approval may create a grant on these terms.
    Uncovered(GrantTerms),
    /// These grants, which these people signed, cover everything that the call needs.
    Covered { grants: Vec<ActionId>, granted_by: Vec<String> },
}

impl Pipeline {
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
        for id in self.store.list_grants(tenant, Some(holder), self.clock.now()).await? {
            let action = self.actions.load_and_expire(tenant, id).await?.action;
            let is_own = action.envelope().holder_id() == Some(holder);
            let Some(grant) = Grant::from_committed(&action).filter(|_| is_own) else { continue };
            if unmet.iter().any(|need| grant.covers(&wanted, need))
                && let Some(signers) =
                    self.validity.signers_of_valid_grant(grant, &caller.snapshot).await?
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
}
