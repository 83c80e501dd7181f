//! Binds a judged call, and all that was measured of it, into an envelope.

use countersign_core::action::{Action, Detail, Proposal, Step, preview_hash};
use countersign_core::claim::{Charge, Hold};
use countersign_core::envelope::{Envelope, Executor, Windows};
use countersign_core::grant::Terms;
use countersign_core::policy::{Call, Verdict};
use countersign_core::{claim, hash};
use countersign_store::{Claims, SecretValue};
use countersign_types::{ActionId, Change, Count, Mark, Preview, Reason, Source, Status, Undo};
use serde::Deserialize;
use serde_json::Value;
use tokio::task::block_in_place;

use super::examine::{Context, Examined};
use super::masks::MaskedCall;
use super::request::{self, Propose};
use crate::connector::{Kept, Plan};
use crate::masking::{Masker, Redactions};
use crate::vault::Attachments;
use crate::{Caller, Error, Gate, Result, answer, random};

/// A call with all that was measured of it. Its envelope lacks only what follows from the ruling.
pub(super) struct Draft {
    pub proposal: Proposal,
    pub ruling: Ruling,
    pub plan: Option<Plan>,
    /// The pages of rows that its preview names.
    pub kept: Kept,
    pub masker: Masker,
    /// The call's marked secrets, encrypted.
    marked: Option<SecretValue>,
    holds: Vec<Hold>,
    charges: Vec<Charge>,
}

pub(super) struct Ruling {
    pub verdict: Verdict,
    pub grants: Vec<ActionId>,
    granted_by: Vec<String>,
    terms: Option<Terms>,
}

pub(super) struct Sealed {
    pub action: Action,
    pub plan: Option<Plan>,
    pub claims: Claims,
    pub attachments: Attachments,
    /// What was masked in it.
    pub redactions: Redactions,
}

impl Ruling {
    pub fn of(verdict: Verdict) -> Self {
        Self { verdict, grants: Vec::new(), granted_by: Vec::new(), terms: None }
    }
}

impl Gate {
    pub(super) fn draft(
        &self,
        caller: &Caller,
        request: &Propose,
        (call, masked): (&Call<'_>, MaskedCall),
        examined: Examined,
        context: &Context<'_>,
    ) -> Result<Draft> {
        let MaskedCall { args, marked: secrets, mut masker } = masked;
        let id = ActionId(random::id(self.now()));
        let Examined {
            verdict,
            class,
            executor,
            tool_hash,
            resources,
            mut plan,
            title,
            brief,
            holds,
            charges,
            terms,
            grants,
            granted_by,
            ..
        } = examined;
        let mut kept = Vec::new();
        let (mut preview, versions) = match (&mut plan, &verdict) {
            (_, Verdict::Denied(_) | Verdict::Blocked { .. }) => Default::default(),
            (Some(plan), _) => {
                kept.append(&mut plan.pages);
                (plan.preview.take(), std::mem::take(&mut plan.versions))
            }
            (None, _) => (supplied(request), request::versions(&request.versions)),
        };
        if brief.is_some() {
            let preview = preview.get_or_insert_with(|| Preview::new(Source::Measured));
            (preview.title, preview.brief) = (title.or(preview.title.take()), brief);
        }
        let (mut agent_says, mut steps) =
            (request.reason.clone().filter(|reason| !reason.is_empty()), request.steps.clone());
        let mut marked = None;
        let secrets = (!secrets.is_empty()).then(|| {
            let (blotter, (hash, value)) =
                (secrets.blotter(), self.vault().seal_marked(id, &secrets));
            let claimed = steps.iter_mut().flat_map(|it| {
                [&mut it.premise, &mut it.conclusion].into_iter().chain(&mut it.sources)
            });
            claimed.chain(&mut agent_says).for_each(|text| blotter.text(text));
            preview
                .iter_mut()
                .filter(|it| it.source != Source::Measured)
                .for_each(|it| blotter.preview(it));
            marked = Some(value);
            (secrets.pointers(), hash)
        });
        let envelope = Envelope {
            action: id,
            tenant: caller.actor.agent.tenant.clone(),
            agent_id: caller.agent_id(),
            agent: call.agent.to_owned(),
            role: call.role.to_owned(),
            run: request.run_of(caller),
            on_behalf_of: call.on_behalf_of.map(str::to_owned),
            tool: call.tool.to_owned(),
            executor,
            tool_hash,
            args_hash: hash::sha256(args.get()),
            cwd: call.cwd.map(str::to_owned),
            root: call.root.map(str::to_owned),
            resources,
            class,
            policy_version: caller.authority.policy_version,
            versions,
            preview_hash: None,
            windows: None,
            terms: None,
            undoes: request.undoes.as_ref().map(Action::id),
            revises: request.revises.clone(),
            validations_hash: None,
            contests: request.contests.as_ref().map(Action::id),
            nonce: random::nonce(),
        };
        let mut proposal = Proposal {
            secrets,
            overspent: context.overspent,
            repeats: context.repeats,
            turn: request::text(&request.turn).map(str::to_owned),
            agent_says,
            trace: request.trace.clone(),
            expect: request.expect.clone(),
            steps,
            receiver: plan.as_ref().and_then(|plan| Some(plan.handoff.as_ref()?.receiver.clone())),
            ..Proposal::new(envelope, args, preview)
        };
        if let Some(preview) = proposal.preview.as_mut().filter(|_| !kept.is_empty()) {
            block_in_place(|| masker.rows(&mut preview.records, &mut kept))
                .map_err(Error::internal)?;
        }
        masker.mask(&mut proposal);
        proposal.envelope.preview_hash = proposal.preview.as_ref().map(preview_hash);
        let ruling = Ruling { verdict, grants, granted_by, terms };
        Ok(Draft { proposal, ruling, plan, kept, masker, marked, holds, charges })
    }

    pub(super) fn seal(&self, caller: &Caller, draft: Draft) -> Sealed {
        let Draft {
            mut proposal,
            ruling: Ruling { verdict, grants, granted_by, terms },
            mut plan,
            kept,
            mut masker,
            marked,
            holds,
            charges,
        } = draft;
        let now = self.now();
        let mut detail = Detail {
            reason: verdict.reason(),
            message: answer::cause_for_agent(&verdict),
            ..Detail::default()
        };
        verdict.why().clone_into(&mut proposal.why);
        let mut undo = Kept::new();
        let status = match verdict {
            Verdict::Allowed { .. } => {
                (detail, undo) = self.intent(plan.as_mut(), &charges, now);
                (detail.grants, detail.granted_by) = (grants, granted_by);
                if proposal.envelope.executor == Executor::Caller {
                    Status::Released
                } else {
                    Status::Running
                }
            }
            Verdict::Blocked { reason: Reason::ValidatorRejected, .. } => {
                detail.message = answer::feedback(&proposal);
                Status::NeedsRevision
            }
            Verdict::Blocked { .. } => Status::Blocked,
            Verdict::Denied(denial) => {
                proposal.at_issue.extend(denial.resource);
                Status::Denied
            }
            Verdict::Ask(ask) => {
                let records =
                    proposal.preview.as_ref().and_then(Preview::records).map(|it| it.number);
                proposal.confirm_count = records.filter(|records| *records > ask.confirm_above);
                proposal.escalate_at = ask.escalate_after.map(|wait| now + wait);
                proposal.envelope.windows =
                    Some(Windows::new(now, ask.answer_within, ask.commit_within));
                (proposal.envelope.terms, proposal.quotas, proposal.at_issue) =
                    (terms, ask.quotas, ask.asks);
                Status::NeedsApproval
            }
        };
        masker.mask(&mut proposal.why);
        masker.mask(&mut proposal.validations);
        masker.resources(&mut proposal.at_issue);
        let step = (proposal.envelope.action, 0);
        let mut attachments = self.vault().protect(step, &mut masker, &mut detail, undo);
        attachments.kept.extend(kept);
        attachments.secrets.extend(marked);
        proposal.envelope.validations_hash = proposal.validations_hash();
        let holder = (!holds.is_empty())
            .then(|| claim::holder(caller.id(), proposal.envelope.run.as_deref()));
        // Once a person is asked on account of one budget, only those that deny still matter.
        let limits = charges
            .into_iter()
            .filter(|charge| charge.is_hard || proposal.overspent.is_none())
            .collect();
        let claims = Some(Claims { holds: holder.map(|holder| (holder, holds)), limits });
        let claims = claims
            .filter(|_| !matches!(status, Status::Blocked | Status::NeedsRevision))
            .unwrap_or_default();
        Sealed {
            action: Action::new(proposal, Step { status, at: now, detail }),
            plan,
            claims,
            attachments,
            redactions: masker.redactions().clone(),
        }
    }
}

/// The caller's preview is kept whole. Its count and diff are picked out, and no route sees them.
fn supplied(request: &Propose) -> Option<Preview> {
    let nothing = request.keeps_undo.map(|_| serde_json::json!({}));
    let preview = request.preview.as_ref().or(nothing.as_ref())?;
    let undo = request
        .keeps_undo
        .map_or(Undo::NotKept, |keeps| if keeps { Undo::Kept } else { Undo::TooLarge });
    let changes = preview.get("changes").and_then(|it| Vec::<Change>::deserialize(it).ok());
    let changes = changes.filter(|changes| changes.iter().all(adds_up)).unwrap_or_default();
    let mut rest = preview.clone();
    if let Some(members) = rest.as_object_mut().filter(|_| !changes.is_empty()) {
        members.remove("changes");
    }
    let records = preview.get("count").and_then(Value::as_u64).map(|it| Count::new(it, "record"));
    let count = records.or_else(|| (!changes.is_empty()).then(|| Count::lines(&changes)));
    Some(Preview { count, changes, undo, ..Preview::new(Source::Supplied(rest.to_string())) })
}

fn adds_up(change: &Change) -> bool {
    let marked = |mark| {
        change.hunks.iter().flat_map(|hunk| hunk.lines()).filter(|it| it.mark == mark).count()
            as u64
    };
    change.hunks.iter().all(|hunk| u32::try_from(hunk.old_start.max(hunk.new_start)).is_ok())
        && (marked(Mark::Added), marked(Mark::Removed)) == (change.added, change.removed)
}
