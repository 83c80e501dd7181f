//! A grant is an approval with a scope wider than `once`. Its terms are in the envelope, so they are signed.

use std::collections::BTreeSet;
use std::time::Duration;

use countersign_types::{Class, Count, Digest, Preview, RowVerb, Scope, Status, Timestamp};
use serde::{Deserialize, Serialize};

use crate::action::Action;
use crate::envelope::Executor;
use crate::policy::{Ask, can_allow};

/// More than a person could be said to have read.
const MAX_NEEDS: usize = 50;
const MAX_NAME_BYTES: usize = 500;

/// One thing that a person is asked about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Need {
    pub resource: Option<String>,
    pub rule: Rule,
    pub class: Class,
    pub writes: bool,
    /// A hash of what the name leaves out: a command's environment and where its paths lead, or
    /// how far into a folder a call goes.
    pub reach: Digest,
}

/// What asks.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    Route(String),
    /// A role's list lacks a resource of this kind.
    Unlisted {
        kind: String,
        writes: bool,
    },
    /// A class's default, or a doubt.
    Other,
}

/// What a call needs, which is also the most that a grant made from it covers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    /// Those on offer besides `once`.
    pub scopes: Vec<Scope>,
    pub lasts_s: u64,
    pub needs: BTreeSet<Need>,
    pub records: Option<Count>,
    /// What happens to each table's rows.
    pub verbs: BTreeSet<(String, RowVerb)>,
}

/// A call that would ask.
pub struct Wanted<'a> {
    pub tool: &'a str,
    pub executor: &'a Executor,
    pub args_hash: Digest,
    pub cwd: Option<&'a str>,
    pub root: Option<&'a str>,
    pub terms: &'a Terms,
}

#[derive(Clone, Copy)]
pub struct Grant<'a> {
    pub action: &'a Action,
    terms: &'a Terms,
    pub scope: Scope,
    pub until: Timestamp,
}

impl Terms {
    /// `None` where only `once` can be offered. `measured` is never the caller's own preview.
    pub fn of(ask: &Ask, measured: Option<&Preview>) -> Option<Self> {
        let records = measured.and_then(Preview::records).cloned();
        let is_table =
            |need: &Need| need.resource.as_ref().is_some_and(|it| it.starts_with("table:"));
        // Other SQL for the same table could change any number of rows.
        let is_unbounded =
            records.is_none() && ask.needs.iter().any(|it| it.writes && is_table(it));
        let is_offered = |scope: &Scope| match scope {
            Scope::Call => true,
            Scope::Resource => {
                !is_unbounded
                    && ask.needs.iter().all(|it| {
                        it.resource.as_ref().is_some_and(|name| name.len() <= MAX_NAME_BYTES)
                    })
            }
            Scope::Run => !is_unbounded,
            Scope::Policy => ask.needs.iter().all(can_allow),
            Scope::Once => false,
        };
        let scopes: Vec<_> = ask.scopes.iter().copied().filter(is_offered).collect();
        let changed = measured.iter().flat_map(|preview| &preview.records);
        (!scopes.is_empty() && (1..=MAX_NEEDS).contains(&ask.needs.len())).then(|| Self {
            scopes,
            lasts_s: ask.grant_for.as_secs(),
            needs: ask.needs.clone(),
            records,
            verbs: changed.map(|records| (records.table.clone(), records.verb)).collect(),
        })
    }

    pub fn lasts(&self) -> Duration {
        Duration::from_secs(self.lasts_s)
    }
}

impl<'a> Grant<'a> {
    /// Returns the grant that `action` has made. An approval that did not commit grants nothing.
    pub fn of(action: &'a Action) -> Option<Self> {
        let has_committed = action.steps().any(|step| Self::starts_at(action, step.status));
        Self::signed_with(action).filter(|_| has_committed)
    }

    /// Whether entering `status` commits `action`, and so starts its grant.
    pub fn starts_at(action: &Action, status: Status) -> bool {
        match action.envelope().executor {
            Executor::Caller => status == Status::Released,
            Executor::Connector(_) | Executor::Gate => status == Status::Succeeded,
        }
    }

    /// Returns the grant that the signers of `action` chose, whether or not it has started.
    ///
    /// Its scope is the narrowest that any of them chose. No signature is verified here.
    pub fn signed_with(action: &'a Action) -> Option<Self> {
        let terms = action.envelope().terms.as_ref()?;
        let approved = action.steps().find(|step| step.status == Status::Approved)?.at;
        let statements = || action.signatures().map(|signature| &signature.statement);
        let scope = statements()
            .map(|it| it.scope_of(action.envelope_hash).filter(|scope| scope.is_grant()))
            .min()??;
        // The log's time was not signed. A statement's was.
        let start = statements().map(|it| it.expires_at).max()?.min(approved);
        terms.scopes.contains(&scope).then(|| Self {
            action,
            terms,
            scope,
            until: start + terms.lasts(),
        })
    }

    /// The call must be of the grant's own run.
    pub fn covers(&self, wanted: &Wanted<'_>, need: &Need) -> bool {
        let (own, terms) = (self.action.envelope(), self.terms);
        let is_same_tool = own.tool == wanted.tool;
        let is_no_larger = wanted.terms.records.as_ref().is_none_or(|new| {
            terms
                .records
                .as_ref()
                .is_some_and(|old| old.unit == new.unit && new.number <= old.number)
        });
        let reaches = |granted: &Need| match self.scope {
            Scope::Call | Scope::Resource
                if (&granted.resource, granted.reach) != (&need.resource, need.reach) =>
            {
                false
            }
            Scope::Call => {
                is_same_tool
                    && own.args_hash == wanted.args_hash
                    && own.cwd.as_deref() == wanted.cwd
            }
            Scope::Resource => {
                // Editing and writing a file are alike. What other tools do to their resources is not.
                let is_file = need.resource.as_ref().is_some_and(|it| it.starts_with("path:"));
                is_same_tool || (is_file && need.class <= Class::ReversibleWrite)
            }
            Scope::Run => is_same_tool,
            Scope::Once | Scope::Policy => false,
        };
        let is_within = |granted: &Need| {
            granted.rule == need.rule
                && need.class <= granted.class
                && need.writes == granted.writes
        };
        wanted.terms.scopes.iter().any(|offered| offered.is_grant() && *offered >= self.scope)
            && (&own.executor, own.root.as_deref()) == (wanted.executor, wanted.root)
            && is_no_larger
            && wanted.terms.verbs.is_subset(&terms.verbs)
            && terms.needs.iter().any(|granted| is_within(granted) && reaches(granted))
    }
}
