//! One action from its turn to its compensation, out of the log alone.

use countersign_core::action::{Action, Proposal};
use countersign_core::mistake::excerpt;
use countersign_store::{Locator, Placed};
use countersign_types::audit::{Fact, Story};
use countersign_types::view::Person;
use countersign_types::words::counted;
use countersign_types::{ActionId, Facet, Source};
use futures_util::TryStreamExt;

use super::citations::{self, CITED};
use super::index::latest;
use super::period::Zone;
use super::search::{describe, replay};
use crate::{Error, Gate, Result, answer, views};

const MOST_RELATED: u64 = 200;
const MOST_VERSIONS: usize = 50;

fn facts(texts: impl IntoIterator<Item = String>) -> Vec<Fact> {
    texts.into_iter().map(|text| Fact { text, action: None }).collect()
}

fn about(id: ActionId, text: String) -> Fact {
    Fact { text, action: Some(id) }
}

impl Gate {
    pub async fn story(&self, viewer: &Person, id: ActionId, zone: &str) -> Result<Story> {
        views::check_may_read(viewer)?;
        let (tenant, store, zone) = (&viewer.tenant, self.store(), Zone::named(zone)?);
        let index = self.index(tenant).await?;
        let first = store.first_id(tenant, id).await?.ok_or_else(Error::no_such_action)?;
        let steps: Vec<Placed> = store.stories(&[first]).try_collect().await?;
        let related = latest(index.with(Facet::Subject, &id.to_string()).await?, MOST_RELATED);
        let related: Vec<_> = index.stories(related).try_collect().await?;
        let (undos, notes): (Vec<_>, Vec<_>) =
            related.into_iter().partition(|it| it.iter().any(|it| it.entry.step.is_some()));

        let is_erased = steps.iter().any(|it| it.entry.is_erased());
        let action = if is_erased {
            None
        } else {
            Some(Action::replay(steps.iter().map(|it| &it.entry)).map_err(Error::internal)?)
        };
        let by: Vec<_> =
            action.iter().flat_map(Action::steps).map(|step| step.detail.by.clone()).collect();
        let mut by = by.into_iter();
        let mut all: Vec<_> = steps.iter().map(|it| (it, by.next().flatten())).collect();
        all.extend(notes.iter().flatten().map(|it| (it, describe(&it.entry).1)));
        all.sort_by_key(|(it, _)| it.id);
        let (mut entries, mut locator) = (Vec::new(), Locator::default());
        for (Placed { id, entry, .. }, by) in all {
            let place = locator.place_of(store, tenant, *id).await?;
            entries.push((place, zone.show(entry.at), entry.kind.clone(), by.unwrap_or_default()));
        }

        let Some(action) = action else {
            return Ok(Story {
                id,
                title: "An action that has been erased".to_owned(),
                stages: Vec::new(),
                entries,
                is_erased,
            });
        };
        let undone = undos.iter().filter_map(|it| replay(it)).map(|it| {
            (
                it.envelope().undoes.is_none(),
                about(it.id(), format!("{}, which is {}", views::title(&it), it.status())),
            )
        });
        let (sequels, undone): (Vec<_>, Vec<_>) = undone.partition(|it| it.0);
        let [sequels, undone] =
            [sequels, undone].map(|all| Vec::from_iter(all.into_iter().map(|it| it.1)));
        let cited = notes
            .iter()
            .flatten()
            .filter(|it| it.entry.kind == CITED)
            .flat_map(|it| citations::read(&it.entry));
        let mut stages = stages(&action, &zone);
        stages.extend((!sequels.is_empty()).then_some(("Followed by", sequels)));
        stages.extend([("Compensation", undone), ("Citations, unverified", facts(cited))]);
        Ok(Story { id, title: views::title(&action), stages, entries, is_erased })
    }
}

fn stages(action: &Action, zone: &Zone) -> Vec<(&'static str, Vec<Fact>)> {
    let Proposal { envelope, args, why, preview, turn, trace, .. } = &*action.proposal;
    let labelled =
        |label: &str, value: Option<&String>| value.map(|value| format!("{label} {value}"));
    let turn = [
        labelled("Run", envelope.run.as_ref()),
        labelled("Turn", turn.as_ref()),
        labelled("Trace", trace.as_ref().map(|it| &it.parent)),
    ];
    let mut call = facts([format!(
        "{} by agent {}, with the role {}",
        envelope.tool, envelope.agent, envelope.role
    )]);
    call.extend(envelope.undoes.map(|id| about(id, "It reverses an earlier action".to_owned())));
    call.extend(
        envelope
            .revises
            .as_ref()
            .map(|(id, by)| about(*id, format!("{by} edited an earlier action to make it"))),
    );
    call.extend(
        envelope.contests.map(|id| about(id, "It contests a validator's rejection".to_owned())),
    );
    let needs = Some(views::needs(action))
        .filter(|it| !it.is_empty())
        .map(|needs| format!("It needs {needs}"));
    let preview = preview.as_ref().zip(envelope.preview_hash).map(|(preview, hash)| {
        let count = preview
            .count
            .as_ref()
            .map_or("Nothing counted".to_owned(), |it| counted(it.number, &it.unit));
        let source = if preview.source == Source::Measured {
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
            zone.show(step.at)
        ))
    });
    let validators =
        views::opinions(action).zip(&action.proposal.validations).map(|(opinion, it)| {
            it.feedback
                .iter()
                .chain(&it.evidence)
                .fold(opinion, |words, more| format!("{words}. {}", excerpt(more)))
        });
    let overruled = views::overruled(action).map(|names| format!("They overruled {names}"));
    let mut approvers = facts(
        signed.chain(overruled).chain(action.reviewers().map(|it| format!("No person: {it}"))),
    );
    let grants = action.steps().flat_map(|step| &step.detail.grants);
    approvers.extend(grants.map(|id| about(*id, "The signers of a grant".to_owned())));
    let targets = envelope
        .versions
        .iter()
        .take(MOST_VERSIONS)
        .map(|(target, version)| format!("{target} at {version}"));
    let more = envelope
        .versions
        .len()
        .checked_sub(MOST_VERSIONS + 1)
        .map(|more| format!("{} more, in the receipt", more + 1));
    let versions = [
        format!("Envelope {}", action.envelope_hash),
        format!("Policy version {}", envelope.policy_version),
    ];
    let versions =
        versions.into_iter().chain(envelope.tool_hash.map(|hash| format!("Tool {hash}")));
    let result = action.latest(|detail| detail.result.as_ref()).map(|result| excerpt(result.get()));
    vec![
        ("Turn", facts(turn.into_iter().flatten())),
        ("Call", call),
        ("Arguments", facts([excerpt(args.get()), format!("SHA-256 {}", envelope.args_hash)])),
        ("Rule", facts([why.clone()].into_iter().chain(needs))),
        ("Preview", facts(preview.into_iter().flatten())),
        ("Validators", facts(validators)),
        ("Approvers", approvers),
        ("Versions", facts(versions.chain(targets).chain(more))),
        ("Result", facts([answer::account(action)].into_iter().chain(result))),
    ]
}
