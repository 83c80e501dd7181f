//! What each scope would cover, in plain words.

use std::collections::BTreeSet;

use countersign_core::envelope::Envelope;
use countersign_core::grant::Terms;
use countersign_core::mistake::excerpt;
use countersign_types::view::Choice;
use countersign_types::words::{counted, span};
use countersign_types::{Class, RowVerb, Scope};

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
        Scope::Resource => resources(terms),
        Scope::Run => ("run", format!("Any {} call that the same rule asks about", envelope.tool)),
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

fn resources(terms: &Terms) -> (&'static str, String) {
    let named: BTreeSet<_> =
        terms.needs.iter().filter_map(|it| it.resource.as_ref()?.split_once(':')).collect();
    let names = named.iter().map(|(_, name)| excerpt(name)).collect::<Vec<_>>().join(" and ");
    let verbs: BTreeSet<_> = terms.verbs.iter().map(|(_, verb)| verb).collect();
    let is_up_to = |class| terms.needs.iter().all(|need| need.class <= class);
    let does = match Vec::from_iter(verbs).as_slice() {
        [RowVerb::Delete] => "Deletes from",
        [RowVerb::Update] => "Updates of",
        [RowVerb::Insert] => "Inserts into",
        [] if terms.needs.iter().all(|need| !need.writes) => "Reads of",
        [] if is_up_to(Class::ReversibleWrite) => "Reversible writes to",
        _ => "Changes of this kind to",
    };
    match named.first().map(|(kind, _)| *kind) {
        Some("command") => ("command", format!("Running {names} again")),
        Some("path") => ("file", format!("{does} {names}")),
        Some("table") => ("table", format!("{does} {names}")),
        _ => ("resource", format!("{does} {names}")),
    }
}
