//! What each scope would cover, in plain words.

use std::collections::BTreeSet;

use countersign_core::action::Action;
use countersign_core::envelope::Envelope;
use countersign_core::grant::{Need, Rule, Terms};
use countersign_types::view::Choice;
use countersign_types::words::{counted, span};
use countersign_types::{Class, RowVerb, Scope};

/// Returns the scopes as a card words them.
pub(crate) fn offered(action: &Action) -> Vec<Choice> {
    if !action.is_go_ahead() {
        return choices(action.envelope());
    }
    let within = span(action.envelope().commit_within());
    let covers = format!("Only one preview, started within {within}. Nothing is committed");
    vec![Choice { covers, ..choice(action.envelope(), Scope::Once) }]
}

pub(crate) fn choices(envelope: &Envelope) -> Vec<Choice> {
    let wider = envelope.terms.iter().flat_map(|terms| &terms.scopes);
    [&Scope::Once].into_iter().chain(wider).map(|scope| choice(envelope, *scope)).collect()
}

pub(crate) fn choice(envelope: &Envelope, scope: Scope) -> Choice {
    let Some(terms) = envelope.terms.as_ref().filter(|_| scope != Scope::Once) else {
        let covers =
            format!("Only this action, committed within {}", span(envelope.commit_within()));
        return Choice { scope, label: "Once".to_owned(), covers };
    };
    let (label, what) = match scope {
        Scope::Policy => {
            let covers = "Only this action, and propose to the admins that such calls need nobody"
                .to_owned();
            return Choice { scope, label: "Policy".to_owned(), covers };
        }
        Scope::Resource => resources(terms),
        Scope::Run => ("run", format!("Any {} call that {}", envelope.tool, rules(terms))),
        _ => ("call", "The same arguments again".to_owned()),
    };
    let most = terms
        .records
        .as_ref()
        .map(|it| format!(", up to {} each time", counted(it.number, &it.unit)));
    let covers =
        format!("{what}{}, in this run, for {}", most.unwrap_or_default(), span(terms.lasts()));
    Choice { scope, label: format!("This {label}"), covers }
}

fn rules(terms: &Terms) -> String {
    let describe = |need: &Need| match &need.rule {
        Rule::Route(name) => format!("the route “{name}” asks about"),
        Rule::Unlisted { kind, .. } if kind == "command" => {
            "runs any command that the role does not list".to_owned()
        }
        Rule::Unlisted { kind, writes } => format!(
            "{} any {kind} that the role does not list",
            if *writes { "writes" } else { "reads" }
        ),
        Rule::Other => format!("asks as this one does, up to the class {}", need.class),
    };
    Vec::from_iter(terms.needs.iter().map(describe).collect::<BTreeSet<_>>()).join(", or ")
}

fn resources(terms: &Terms) -> (&'static str, String) {
    let describe = |need: &Need| {
        let (kind, name) = need.resource.as_ref()?.split_once(':')?;
        let verbs: Vec<_> =
            terms.verbs.iter().filter(|(table, _)| table == name).map(|(_, verb)| verb).collect();
        let does = match verbs.as_slice() {
            _ if kind == "command" => return Some(format!("Running {name} again")),
            [RowVerb::Delete] => "Deletes from",
            [RowVerb::Update] => "Updates of",
            [RowVerb::Insert] => "Inserts into",
            [] if !need.writes => "Reads of",
            [] if need.class <= Class::ReversibleWrite => "Reversible writes to",
            _ => "Changes of this kind to",
        };
        Some(format!("{does} {name}{}", if kind == "url" { " with any query" } else { "" }))
    };
    let has =
        |kind: &str| terms.needs.iter().flat_map(|it| &it.resource).any(|it| it.starts_with(kind));
    let label = [("command:", "command"), ("table:", "table"), ("path:", "file")]
        .into_iter()
        .find(|(kind, _)| has(kind));
    let all: BTreeSet<_> = terms.needs.iter().filter_map(describe).collect();
    (label.map_or("resource", |(_, label)| label), Vec::from_iter(all).join("; "))
}
