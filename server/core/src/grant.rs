//! Grants: approvals that also cover later calls, because their scope is wider than `once`.
//!
//! A grant's terms are part of the envelope, so the approver signs them.

use std::collections::BTreeSet;
use std::time::Duration;

use countersign_types::{
    Class, Count, Digest, Preview, ResourceKind, ResourceName, RowVerb, Scope, Status, Timestamp,
};
use serde::{Deserialize, Serialize};

use crate::action::Action;
use crate::envelope::Executor;
use crate::policy::{ApprovalRequest, can_allow};

/// The most needs that one grant may cover. Nobody can be expected to have read more.
const MAX_NEEDS: usize = 50;
/// The longest resource name for which the scope `resource` is offered.
const MAX_NAME_BYTES: usize = 500;

/// One thing in a call that needs approval: a resource, and the rule that asks about it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ApprovalNeed {
    /// The resource's name, such as `path:src/app.py`. `None` if the call names no resource.
    pub resource: Option<ResourceName>,
    pub rule: ApprovalRule,
    pub class: Class,
    pub writes: bool,
    /// A hash of what the resource's name leaves out. For a command, that is its environment and
    /// where its paths lead. For another call, it is how far into a folder the call goes.
    pub reach: Digest,
}

/// The kind of rule that makes a call need approval.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ApprovalRule {
    /// The route with this name.
    Route(String),
    /// A resource of this kind is not in a role's list.
    Unlisted { kind: String, writes: bool },
    /// Any other cause, such as the default for the class, or an effect that cannot be determined.
    Other,
}

/// What a call needs approval for. A grant that is made from the call covers no more than this.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GrantTerms {
    /// The scopes that are offered besides `once`.
    pub scopes: Vec<Scope>,
    /// How long a grant lasts, in seconds.
    pub lasts_s: u64,
    pub needs: BTreeSet<ApprovalNeed>,
    /// How many records the call changes, if the gate measured that.
    pub records: Option<Count>,
    /// Each table that the call changes, with what happens to its rows.
    pub verbs: BTreeSet<(String, RowVerb)>,
}

/// A call that needs approval, unless grants cover it.
pub struct CallToCover<'a> {
    pub tool: &'a str,
    pub executor: &'a Executor,
    pub args_hash: Digest,
    pub cwd: Option<&'a str>,
    pub root: Option<&'a str>,
    pub terms: &'a GrantTerms,
}

/// A signed approval that covers later calls of the same run.
#[derive(Clone, Copy)]
pub struct Grant<'a> {
    /// The approved action that created the grant.
    pub action: &'a Action,
    terms: &'a GrantTerms,
    pub scope: Scope,
    pub expires_at: Timestamp,
}

impl ApprovalNeed {
    /// Returns whether the need names a resource of `kind`.
    fn is_about(&self, kind: ResourceKind) -> bool {
        self.resource.as_ref().is_some_and(|resource| resource.is(kind))
    }
}

impl GrantTerms {
    /// Returns the terms for a call that needs approval, or `None` if only the scope `once` can be
    /// offered. `measured` must be the gate's own preview, never one that the caller supplied.
    pub fn for_request(request: &ApprovalRequest, measured: Option<&Preview>) -> Option<Self> {
        let records = measured.and_then(Preview::record_count).cloned();
        // Without a measured count there is no limit to hold later calls to: other SQL on the same
        // table could change any number of rows.
        let is_unbounded = records.is_none()
            && request.needs.iter().any(|need| need.writes && need.is_about(ResourceKind::Table));
        let is_offered = |scope: &Scope| match scope {
            Scope::Call => true,
            Scope::Resource => {
                !is_unbounded
                    && request.needs.iter().all(|need| {
                        need.resource.as_ref().is_some_and(|name| name.len() <= MAX_NAME_BYTES)
                    })
            }
            Scope::Run => !is_unbounded,
            Scope::Policy => request.needs.iter().all(can_allow),
            Scope::Once => false,
        };
        let scopes: Vec<_> = request.scopes.iter().copied().filter(is_offered).collect();
        let changed = measured.iter().flat_map(|preview| &preview.table_changes);
        (!scopes.is_empty() && (1..=MAX_NEEDS).contains(&request.needs.len())).then(|| Self {
            scopes,
            lasts_s: request.grant_for.as_secs(),
            needs: request.needs.clone(),
            records,
            verbs: changed.map(|records| (records.table.clone(), records.verb)).collect(),
        })
    }

    pub fn duration(&self) -> Duration {
        Duration::from_secs(self.lasts_s)
    }
}

impl<'a> Grant<'a> {
    /// Returns the grant that `action` has created. An action that was approved but not committed
    /// grants nothing.
    pub fn from_committed(action: &'a Action) -> Option<Self> {
        let has_committed = action.steps().any(|step| Self::starts_at(action, step.status));
        Self::from_signatures(action).filter(|_| has_committed)
    }

    /// Returns whether entering `status` commits `action`, and so starts its grant.
    pub fn starts_at(action: &Action, status: Status) -> bool {
        match action.envelope().executor {
            Executor::Caller => status == Status::Released,
            Executor::Connector(_) | Executor::Gate => status == Status::Succeeded,
        }
    }

    /// Returns the grant that the signers of `action` chose, whether or not it has started.
    ///
    /// The scope is the narrowest that any signer chose. This function verifies no signature.
    pub fn from_signatures(action: &'a Action) -> Option<Self> {
        let terms = action.envelope().terms.as_ref()?;
        let approved = action.steps().find(|step| step.status == Status::Approved)?.at;
        let statements = || action.signatures().map(|signature| &signature.statement);
        let scope = statements()
            .map(|statement| {
                statement.scope_of(action.envelope_hash).filter(|scope| scope.is_grant())
            })
            .min()??;
        // The log's timestamp is not signed, so the grant starts no later than the signed
        // `expires_at` of the statements.
        let start = statements().map(|statement| statement.expires_at).max()?.min(approved);
        terms.scopes.contains(&scope).then(|| Self {
            action,
            terms,
            scope,
            expires_at: start + terms.duration(),
        })
    }

    /// Returns whether the grant covers `need`, which is one of the needs of `call`. The caller
    /// must check that the call belongs to the grant's run.
    pub fn covers(&self, call: &CallToCover<'_>, need: &ApprovalNeed) -> bool {
        let envelope = self.action.envelope();
        let terms = self.terms;
        let is_same_tool = envelope.tool == call.tool;
        let is_no_larger = call.terms.records.as_ref().is_none_or(|new| {
            terms
                .records
                .as_ref()
                .is_some_and(|old| old.unit == new.unit && new.number <= old.number)
        });
        let is_in_scope = |granted: &ApprovalNeed| match self.scope {
            Scope::Call | Scope::Resource
                if (&granted.resource, granted.reach) != (&need.resource, need.reach) =>
            {
                false
            }
            Scope::Call => {
                is_same_tool
                    && envelope.args_hash == call.args_hash
                    && envelope.cwd.as_deref() == call.cwd
            }
            Scope::Resource => {
                // Editing a file and writing it are equivalent, so a grant for a file carries over
                // to other tools. For other resources, each tool does something different.
                let is_file = need.is_about(ResourceKind::Path);
                is_same_tool || (is_file && need.class <= Class::ReversibleWrite)
            }
            Scope::Run => is_same_tool,
            Scope::Once | Scope::Policy => false,
        };
        let is_same_kind_of_need = |granted: &ApprovalNeed| {
            granted.rule == need.rule
                && need.class <= granted.class
                && need.writes == granted.writes
        };
        call.terms.scopes.iter().any(|offered| offered.is_grant() && *offered >= self.scope)
            && (&envelope.executor, envelope.root.as_deref()) == (call.executor, call.root)
            && is_no_larger
            && call.terms.verbs.is_subset(&terms.verbs)
            && terms
                .needs
                .iter()
                .any(|granted| is_same_kind_of_need(granted) && is_in_scope(granted))
    }
}
