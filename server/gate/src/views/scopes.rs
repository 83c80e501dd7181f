//! Describes in plain words what each scope of an approval would cover.

use std::collections::BTreeSet;

use countersign_core::action::Action;
use countersign_core::envelope::Envelope;
use countersign_core::grant::{ApprovalNeed, ApprovalRule, GrantTerms};
use countersign_types::format::{format_count, format_duration};
use countersign_types::view::ScopeOption;
use countersign_types::{Class, ResourceKind, RowVerb, Scope};

/// Returns the scopes that an action's card offers, with their descriptions.
pub(crate) fn choices_for_card(action: &Action) -> Vec<ScopeOption> {
    if !action.is_go_ahead() {
        return choices(action.envelope());
    }
    let within = format_duration(action.envelope().commit_within());
    let covers = format!("Only one preview, started within {within}. Nothing is committed");
    vec![ScopeOption { covers, ..describe_scope(action.envelope(), Scope::Once) }]
}

/// Returns every scope that the envelope allows, starting with Once.
pub(crate) fn choices(envelope: &Envelope) -> Vec<ScopeOption> {
    let wider = envelope.terms.iter().flat_map(|terms| &terms.scopes);
    [&Scope::Once].into_iter().chain(wider).map(|scope| describe_scope(envelope, *scope)).collect()
}

/// Returns the label of one scope, and a description of what it covers.
pub(crate) fn describe_scope(envelope: &Envelope, scope: Scope) -> ScopeOption {
    let Some(terms) = envelope.terms.as_ref().filter(|_| scope != Scope::Once) else {
        let covers = format!(
            "Only this action, committed within {}",
            format_duration(envelope.commit_within())
        );
        return ScopeOption { scope, label: "Once".to_owned(), covers };
    };
    let (label, what) = match scope {
        Scope::Policy => {
            let covers =
                "Only this action, and propose to the admins that such calls need no approval"
                    .to_owned();
            return ScopeOption { scope, label: "Policy".to_owned(), covers };
        }
        Scope::Resource => describe_resources(terms),
        Scope::Run => ("run", format!("Any {} call that {}", envelope.tool, describe_rules(terms))),
        _ => ("call", "The same arguments again".to_owned()),
    };
    let limit = terms
        .records
        .as_ref()
        .map(|count| format!(", up to {} each time", format_count(count.number, &count.unit)));
    let covers = format!(
        "{what}{}, in this run, for {}",
        limit.unwrap_or_default(),
        format_duration(terms.duration())
    );
    ScopeOption { scope, label: format!("This {label}"), covers }
}

/// Describes the calls that the scope Run covers.
fn describe_rules(terms: &GrantTerms) -> String {
    let describe = |need: &ApprovalNeed| match &need.rule {
        ApprovalRule::Route(name) => format!("the route “{name}” asks about"),
        ApprovalRule::Unlisted { kind, .. } if kind == "command" => {
            "runs any command that the role does not list".to_owned()
        }
        ApprovalRule::Unlisted { kind, writes } => format!(
            "{} any {kind} that the role does not list",
            if *writes { "writes" } else { "reads" }
        ),
        ApprovalRule::Other => format!("asks as this one does, up to the class {}", need.class),
    };
    Vec::from_iter(terms.needs.iter().map(describe).collect::<BTreeSet<_>>()).join(", or ")
}

/// Returns the noun for the label of the scope Resource, and a description of what that scope
/// covers.
fn describe_resources(terms: &GrantTerms) -> (&'static str, String) {
    let describe = |need: &ApprovalNeed| {
        let resource = need.resource.as_ref()?;
        let name = resource.text();
        let verbs: Vec<_> =
            terms.verbs.iter().filter(|(table, _)| table == name).map(|(_, verb)| verb).collect();
        let operation = match verbs.as_slice() {
            _ if resource.is(ResourceKind::Command) => {
                return Some(format!("Running {name} again"));
            }
            [RowVerb::Delete] => "Deletes from",
            [RowVerb::Update] => "Updates of",
            [RowVerb::Insert] => "Inserts into",
            [] if !need.writes => "Reads of",
            [] if need.class <= Class::ReversibleWrite => "Reversible writes to",
            _ => "Changes of this kind to",
        };
        let suffix = if resource.is(ResourceKind::Url) { " with any query" } else { "" };
        Some(format!("{operation} {name}{suffix}"))
    };
    let has_kind = |kind: ResourceKind| {
        terms.needs.iter().flat_map(|need| &need.resource).any(|name| name.is(kind))
    };
    let label = [
        (ResourceKind::Command, "command"),
        (ResourceKind::Table, "table"),
        (ResourceKind::Path, "file"),
    ]
    .into_iter()
    .find(|(kind, _)| has_kind(*kind));
    let all: BTreeSet<_> = terms.needs.iter().filter_map(describe).collect();
    (label.map_or("resource", |(_, label)| label), Vec::from_iter(all).join("; "))
}
