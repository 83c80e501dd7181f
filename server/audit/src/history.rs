//! Builds the history of one action, from the agent's turn to any undo, using only the audit log.

use countersign_core::action::{Action, Proposal};
use countersign_core::describe;
use countersign_core::diagnostic::excerpt;
use countersign_core::envelope::Envelope;
use countersign_core::event::{AuditEvent, LoggedCitation};
use countersign_core::log::LogEntry;
use countersign_runtime::{Error, Result, check_may_read};
use countersign_store::{LeafLocator, StoredEntry};
use countersign_types::audit::{ActionHistory, HistoryFact};
use countersign_types::format::format_count;
use countersign_types::view::Person;
use countersign_types::{ActionId, Facet, PreviewSource};
use futures_util::TryStreamExt;

use crate::AuditLog;
use crate::index::latest;
use crate::period::Zone;
use crate::search::{describe_entry, rebuild_action};

const MAX_RELATED_ENTRIES: u64 = 200;
const MAX_LISTED_VERSIONS: usize = 50;

fn plain_facts(texts: impl IntoIterator<Item = String>) -> Vec<HistoryFact> {
    texts.into_iter().map(|text| HistoryFact { text, action: None }).collect()
}

/// Returns a fact that links to the action `id`.
fn linked_fact(id: ActionId, text: String) -> HistoryFact {
    HistoryFact { text, action: Some(id) }
}

impl AuditLog {
    /// Returns the history of an action, with times in `zone`. An erased action has only its list
    /// of entries.
    pub async fn action_history(
        &self,
        viewer: &Person,
        id: ActionId,
        zone: &str,
    ) -> Result<ActionHistory> {
        check_may_read(viewer)?;
        let tenant = &viewer.tenant;
        let store = &self.store;
        let zone = Zone::named(zone)?;
        let index = self.audit_index(tenant).await?;
        let first = store.first_entry_id(tenant, id).await?.ok_or_else(Error::no_such_action)?;
        let steps: Vec<StoredEntry> = store.stream_histories(&[first]).try_collect().await?;
        let related =
            latest(index.lookup(Facet::Subject, &id.to_string()).await?, MAX_RELATED_ENTRIES);
        let related: Vec<_> = index.histories(related).try_collect().await?;
        let (related_actions, notes): (Vec<_>, Vec<_>) = related
            .into_iter()
            .partition(|history| history.iter().any(|row| row.entry.step.is_some()));

        let is_erased = steps.iter().any(|row| row.entry.is_erased());
        let action = if is_erased {
            None
        } else {
            Some(
                Action::from_entries(steps.iter().map(|row| &row.entry))
                    .map_err(Error::internal)?,
            )
        };
        let by: Vec<_> =
            action.iter().flat_map(Action::steps).map(|step| step.detail.by.clone()).collect();
        let mut by = by.into_iter();
        let mut all: Vec<_> = steps.iter().map(|row| (row, by.next().flatten())).collect();
        all.extend(notes.iter().flatten().map(|row| (row, describe_entry(&row.entry).1)));
        all.sort_by_key(|(row, _)| row.id);
        let mut entries = Vec::new();
        let mut locator = LeafLocator::default();
        for (StoredEntry { id, entry, .. }, by) in all {
            let leaf_index = locator.find_leaf_index(store, tenant, *id).await?;
            entries.push((
                leaf_index,
                zone.format(entry.at),
                entry.kind.clone(),
                by.unwrap_or_default(),
            ));
        }

        let Some(action) = action else {
            return Ok(ActionHistory {
                id,
                title: "An action that has been erased".to_owned(),
                stages: Vec::new(),
                entries,
                is_erased,
            });
        };
        let mut sequels = Vec::new();
        let mut undone = Vec::new();
        let mut go_aheads = Vec::new();
        for other in related_actions.iter().filter_map(|history| rebuild_action(history)) {
            let text = format!("{}, which is {}", describe::title(&other), other.status());
            let stage = if other.successor() == Some(id) {
                &mut go_aheads
            } else if other.envelope().undoes.is_some() {
                &mut undone
            } else {
                &mut sequels
            };
            stage.push(linked_fact(other.id(), text));
        }
        let cited = notes.iter().flatten().flat_map(|row| describe_citations(&row.entry));
        let mut stages = own_stages(&action, &zone);
        stages.extend((!go_aheads.is_empty()).then_some(("Go-ahead", go_aheads)));
        stages.extend((!sequels.is_empty()).then_some(("Followed by", sequels)));
        stages.extend([("Undo", undone), ("Citations, unverified", plain_facts(cited))]);
        Ok(ActionHistory { id, title: describe::title(&action), stages, entries, is_erased })
    }
}

/// Returns the sections of a history that come from the action's own entries, each with its
/// heading.
fn own_stages(action: &Action, zone: &Zone) -> Vec<(&'static str, Vec<HistoryFact>)> {
    let Proposal { envelope, args, why, preview, turn, trace, .. } = &*action.proposal;
    let labelled =
        |label: &str, value: Option<&String>| value.map(|value| format!("{label} {value}"));
    let turn = [
        labelled("Run", envelope.run.as_ref()),
        labelled("Turn", turn.as_ref()),
        labelled("Trace", trace.as_ref().map(|context| &context.parent)),
    ];
    let Envelope { tool, agent, role, .. } = envelope;
    let mut call = plain_facts([match envelope.agent_id {
        Some(_) => format!("{tool} by agent {agent}, with the role {role}"),
        None => format!("{tool}, proposed by {agent}"),
    }]);
    call.extend(
        envelope
            .undoes
            .map(|id| linked_fact(id, "This action reverses an earlier action".to_owned())),
    );
    call.extend(envelope.revises.as_ref().map(|(id, by)| {
        linked_fact(*id, format!("{by} edited an earlier action to make this one"))
    }));
    call.extend(
        envelope
            .contests
            .map(|id| linked_fact(id, "This action contests a validator's rejection".to_owned())),
    );
    let needs = Some(describe::requirements(action))
        .filter(|text| !text.is_empty())
        .map(|needs| format!("The action needs {needs}"));
    let preview = preview.as_ref().zip(envelope.preview_hash).map(|(preview, hash)| {
        let count = preview
            .count
            .as_ref()
            .map_or("Nothing counted".to_owned(), |count| format_count(count.number, &count.unit));
        let source = if preview.source == PreviewSource::Measured {
            "measured by the gate"
        } else {
            "supplied by the caller"
        };
        [format!("{count}, {source}"), format!("SHA-256 {hash}")]
    });
    let signed = action.steps().filter_map(|step| {
        let scope = step.detail.signature.as_ref()?.statement.scope_of(action.envelope_hash)?;
        Some(format!(
            "{} signed for the scope {scope} at {}",
            step.detail.by.as_ref()?,
            zone.format(step.at)
        ))
    });
    let validators = describe::validator_verdicts(action).zip(&action.proposal.validations).map(
        |(verdict, validation)| {
            let details = validation.feedback.iter().chain(&validation.evidence);
            details.fold(verdict, |words, more| format!("{words}. {}", excerpt(more)))
        },
    );
    let overruled =
        describe::overruled_validators(action).map(|names| format!("They overruled {names}"));
    let mut approvers = plain_facts(
        signed
            .chain(overruled)
            .chain(action.reviewers().map(|reviewer| format!("No person: {reviewer}"))),
    );
    let grants = action.steps().flat_map(|step| &step.detail.grants);
    approvers.extend(grants.map(|id| linked_fact(*id, "The signers of a grant".to_owned())));
    let targets = envelope
        .versions
        .iter()
        .take(MAX_LISTED_VERSIONS)
        .map(|(target, version)| format!("{target} at {version}"));
    let more = envelope
        .versions
        .len()
        .checked_sub(MAX_LISTED_VERSIONS + 1)
        .map(|more| format!("{} more, in the receipt", more + 1));
    let versions = [
        format!("Envelope {}", action.envelope_hash),
        format!("Policy version {}", envelope.policy_version),
    ];
    let versions =
        versions.into_iter().chain(envelope.tool_hash.map(|hash| format!("Tool {hash}")));
    let result =
        action.find_latest(|detail| detail.result.as_ref()).map(|result| excerpt(result.get()));
    vec![
        ("Context", plain_facts(turn.into_iter().flatten())),
        ("Call", call),
        (
            "Arguments",
            plain_facts([excerpt(args.get()), format!("SHA-256 {}", envelope.args_hash)]),
        ),
        ("Rule", plain_facts([why.clone()].into_iter().chain(needs))),
        ("Preview", plain_facts(preview.into_iter().flatten())),
        ("Validators", plain_facts(validators)),
        ("Approvers", approvers),
        ("Versions", plain_facts(versions.chain(targets).chain(more))),
        ("Result", plain_facts([describe::status(action)].into_iter().chain(result))),
    ]
}

/// Returns each citation in a log entry as one line of text. Most kinds of entry have none.
fn describe_citations(entry: &LogEntry) -> Vec<String> {
    let Some(AuditEvent::ResultCited(cited)) = entry.event() else { return Vec::new() };
    let describe = |LoggedCitation { source, quote }| match quote {
        Some(quote) => format!("{source}: “{quote}”"),
        None => source,
    };
    cited.citations.into_iter().map(describe).collect()
}
