use countersign_core::action::{Action, Detail, Proposal, Step, preview_hash};
use countersign_core::envelope::{Envelope, Executor, Windows};
use countersign_core::log::Entry;
use countersign_core::policy::{Call, Denial, Verdict};
use countersign_core::resource::Location;
use countersign_core::{hash, json};
use countersign_store::{ActionWrite, Index, Written};
use countersign_types::{ActionId, Count, Preview, Reason, Source, Status, Undo};
use serde_json::{Value, json};

use super::Permit;
use super::examine::Examined;
use super::execute::Spent;
use super::request::{self, Propose};
use super::retry::{Claim, Retry};
use crate::connector::Plan;
use crate::error::ATTEMPTS;
use crate::runs::UNKNOWN_ROLE;
use crate::{Answer, Caller, Error, Gate, Result, answer, random, views};

impl Gate {
    /// Judges a call and records it. An allowed action is committed at once.
    pub async fn propose(&self, mut caller: Caller, request: &Propose) -> Result<Answer> {
        request.check_lengths()?;
        let (mut cwd, mut root) = (request.cwd.as_deref(), request.root.as_deref());
        let fixed = match run_of(&caller, request).zip(root) {
            Some((run, sent)) => self.root_of_run(&caller.actor.agent, &run, sent).await?,
            None => None,
        };
        // A caller that now names another folder has only moved there.
        let moved;
        if let Some(fixed) = fixed.as_deref().filter(|fixed| Some(*fixed) != root) {
            moved = root
                .and_then(Location::absolute)
                .zip(cwd)
                .and_then(|(root, cwd)| root.join(cwd).ok());
            // The top of a Unix file system is the empty location.
            let below = moved
                .as_ref()
                .map(|folder| if folder.as_str().is_empty() { "/" } else { folder.as_str() });
            (cwd, root) = (below.or(cwd).or(root), Some(fixed));
        }
        for _ in 0..ATTEMPTS {
            let call = Call { cwd, root, ..caller.actor.call(&request.tool, &request.args) };
            let mut examined = self.examine(&caller.authority, &call);
            if examined.executor != Executor::Caller && request.describes_target() {
                let why = "the gate executes this tool, so it takes no `cwd`, `root`, `preview` or `versions`";
                examined.verdict = Verdict::Denied(Denial::new(Reason::InvalidArguments, why));
            }
            let permit = Permit::for_allowed(&examined.verdict);
            let mut plan = examined.plan.take();
            let action = self.seal(&caller, request, &call, examined, plan.as_mut());

            let index = match self.match_retry(&caller, request, &action).await? {
                Retry::Of(earlier) => return self.repeat(&caller, &earlier).await,
                Retry::New(index) => index,
            };
            let claim = index.retry_key.map(|key| Claim::new(key, action.envelope()));
            let write = self.first_write(&action, index).with_incident(incident(&action));
            let write = write.under_epoch(Some(caller.authority.epoch));
            let written = match permit {
                Some(permit) => match self.spend(permit, action, write, plan).await? {
                    Spent::Done(answer) => return Ok(answer),
                    Spent::Not(written) => written,
                },
                None => match self.store().write(write).await? {
                    Written::Done => {
                        self.announce(&action);
                        return Ok(self.answer(&action));
                    }
                    written => written,
                },
            };
            if let (Written::Lost, Some(claim)) = (written, claim)
                && let Some(earlier) = self.holder_of(&caller, &claim).await?
            {
                return self.repeat(&caller, &earlier).await;
            }
            caller = self.confirm(&caller).await?;
        }
        Err(Error::Contended)
    }

    /// No write has checked this caller's epoch, so a read must.
    async fn repeat(&self, caller: &Caller, earlier: &Action) -> Result<Answer> {
        self.confirm(caller).await?;
        Ok(Answer { repeat: true, ..self.answer(earlier) })
    }

    pub(crate) fn first_write(&self, action: &Action, index: Index) -> ActionWrite {
        ActionWrite::first(
            action,
            Index { queue_item: views::queue_item(action), ..index },
            random::salt(),
        )
    }

    fn seal(
        &self,
        caller: &Caller,
        request: &Propose,
        call: &Call<'_>,
        examined: Examined,
        plan: Option<&mut Plan>,
    ) -> Action {
        let Examined { verdict, class, executor, tool_hash, resources, .. } = examined;
        let now = self.now();
        let mut detail = Detail {
            reason: verdict.reason(),
            message: answer::cause_for_agent(&verdict),
            ..Detail::default()
        };
        let (preview, versions) = match (plan, &verdict) {
            (_, Verdict::Denied(_) | Verdict::Blocked { .. }) => Default::default(),
            (Some(plan), _) => {
                if let Verdict::Allowed { .. } = verdict {
                    detail = plan.take_intent();
                }
                (plan.preview.take(), std::mem::take(&mut plan.versions))
            }
            (None, _) => {
                (request.preview.as_ref().map(supplied), request::versions(&request.versions))
            }
        };
        let why = verdict.why().to_owned();
        let (status, windows, quotas, at_issue) = match verdict {
            Verdict::Allowed { .. } if executor == Executor::Caller => {
                (Status::Released, None, vec![], vec![])
            }
            Verdict::Allowed { .. } => (Status::Running, None, vec![], vec![]),
            Verdict::Blocked { .. } => (Status::Blocked, None, vec![], vec![]),
            Verdict::Denied(denial) => {
                (Status::Denied, None, vec![], Vec::from_iter(denial.resource))
            }
            Verdict::Ask(ask) => {
                let windows = Windows::new(now, ask.answer_within, ask.commit_within);
                (Status::NeedsApproval, Some(windows), ask.quotas, ask.asks)
            }
        };
        let args = json::text(&request.args);
        let envelope = Envelope {
            action: ActionId(random::id(now)),
            tenant: caller.actor.agent.tenant.clone(),
            agent_id: Some(caller.actor.agent.id),
            agent: call.agent.to_owned(),
            role: call.role.to_owned(),
            run: run_of(caller, request),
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
            preview_hash: preview.as_ref().map(preview_hash),
            windows,
            nonce: random::nonce(),
        };
        let proposal = Proposal {
            envelope,
            args,
            why,
            at_issue,
            preview,
            quotas,
            turn: request::text(&request.turn).map(str::to_owned),
            agent_says: request.reason.clone().filter(|reason| !reason.is_empty()),
            traceparent: request.traceparent.clone(),
        };
        Action::new(proposal, Step { status, at: now, detail })
    }
}

/// A child run is one run, whatever its calls say.
fn run_of(caller: &Caller, request: &Propose) -> Option<String> {
    let own = caller.actor.child.as_ref().map(|child| child.run.id.to_string());
    own.or_else(|| request::text(&request.run).map(str::to_owned))
}

/// A token whose role the policy does not have is more than a denial: something is set up wrong.
fn incident(action: &Action) -> Option<Entry> {
    let (Envelope { tenant, agent, role, .. }, step) = (action.envelope(), action.last());
    (step.detail.reason == Some(Reason::UnknownRole)).then(|| {
        let payload = json!({ "action": action.id(), "agent": agent, "role": role });
        Entry::new(tenant, step.at, UNKNOWN_ROLE, &payload, random::salt())
    })
}

/// The caller's preview is kept whole. Only its count is picked out, and no route sees that.
fn supplied(preview: &Value) -> Preview {
    let count = preview.get("count").and_then(Value::as_u64);
    Preview {
        source: Source::Supplied(json::text(preview).to_string()),
        title: None,
        count: count.map(|number| Count { number, unit: "record".to_owned() }),
        undo: Undo::NotKept,
        changes: Vec::new(),
    }
}
