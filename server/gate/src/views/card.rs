//! Builds the card of an action: the page on which a person reads it and decides.

use std::collections::BTreeSet;

use countersign_connectors::row_pages;
use countersign_core::action::Action;
use countersign_core::describe;
use countersign_core::diagnostic::excerpt;
use countersign_core::envelope::{Envelope, Executor};
use countersign_runtime::{Error, Result};
use countersign_types::view::{ApprovalForm, Card, CardStatus, Field, Person, VisibleRows};
use countersign_types::{
    ActionId, Class, PreviewSource, ResourceKind, ResourceName, Status, TableChange,
};
use serde_json::Value;
use url::Position;

use super::{card_status, field};
use crate::approvals::{may_reveal, why_cannot_batch, why_cannot_decide, why_cannot_edit};
use crate::queue;
use crate::views::{Views, scopes};

/// How many of a preview's groups of rows show a sample.
const MAX_SAMPLED_GROUPS: usize = 30;
/// How many of the commands that need approval a card highlights.
const MAX_MARKED_COMMANDS: usize = 50;
const ROWS_PER_SAMPLE: usize = 10;

impl Views {
    /// Builds an action's card and its status, as `viewer` may see them. `page` is the page of rows
    /// to show in full. Every other group of rows shows only a sample.
    pub async fn card(
        &self,
        viewer: &Person,
        id: ActionId,
        page: Option<usize>,
    ) -> Result<(Card, CardStatus)> {
        let mut action = self.actions.load_for_viewer(viewer, id).await?;
        let mut rows = self.load_card_rows(&action, page).await?;
        // Whoever is deciding sees the credentials. Otherwise an agent could hide text from them by
        // making it look like a credential.
        let is_deciding = matches!(action.status(), Status::NeedsApproval | Status::Unknown)
            && why_cannot_decide(viewer, &action).is_none()
            && may_reveal(viewer, &action);
        let shows_credentials = action.has_redactions().then_some(is_deciding);
        if is_deciding && let Some(redactions) = self.vault.load_masked_values(&action).await? {
            redactions.restore(&mut action);
            rows.iter_mut().for_each(|rows| redactions.restore(&mut rows.shown));
        }
        let status = card_status(viewer, &action);
        let title = describe::title(&action);
        let required_approvers = describe::requirements(&action);
        let approval_form = ApprovalForm {
            shown: self.approvals.issue_shown_token(viewer, &action, self.clock.now()),
            can_edit: why_cannot_edit(&action).is_none(),
            measured_size: describe::measured_size(&action),
            is_go_ahead: action.is_go_ahead(),
            overrules_validator: action.envelope().contests.is_some(),
            choices: scopes::choices_for_card(&action),
            confirm_count: action.proposal.confirm_count,
        };
        let grants = action.steps().flat_map(|step| step.detail.grants.clone()).collect();
        let is_in_title = |name: &ResourceName| title.contains(name.text());
        let is_plain = required_approvers.is_empty()
            || action.proposal.flagged_resources.iter().all(is_in_title);
        let result = action.last_step().detail.result.as_ref().map(|result| fields(result.get()));
        let facts = action.brief().map(|brief| fields(&brief.facts)).unwrap_or_default();
        let lookup = action
            .brief()
            .and_then(|brief| brief.lookup.as_ref())
            .map(|(_, result)| fields(result));
        // The earlier actions are optional: a person can decide on the card without them.
        let earlier = self
            .audit
            .earlier_actions(&action)
            .await
            .inspect_err(|error| tracing::error!("{error}"));
        let destinations = destinations(&action);
        let why_cannot_batch = why_cannot_batch(&action).map(str::to_owned);
        let may_reveal = action.proposal.secrets.as_ref().map(|_| may_reveal(viewer, &action));
        let asked = action
            .proposal
            .flagged_resources
            .iter()
            .filter_map(|name| name.text_if(ResourceKind::Command));
        let commands = asked.take(MAX_MARKED_COMMANDS).map(str::to_owned).collect();
        let proposal = action.proposal;
        let supplied = match proposal.preview.as_ref().map(|preview| &preview.source) {
            Some(PreviewSource::Supplied(json)) => fields(json),
            Some(PreviewSource::Measured) | None => Vec::new(),
        };
        let envelope = proposal.envelope;
        let card = Card {
            id,
            approval_form,
            class: envelope.class,
            title,
            why: proposal.why,
            required_approvers,
            location: describe_location(&envelope),
            run_link: queue::link_to_run(envelope.run.as_deref().unwrap_or_default()),
            needing_approval: if is_plain { Vec::new() } else { proposal.flagged_resources },
            grants,
            tool: envelope.tool,
            agent: envelope.agent,
            is_from_agent: envelope.agent_id.is_some(),
            role: envelope.role,
            run: envelope.run,
            turn: proposal.turn,
            on_behalf_of: envelope.on_behalf_of,
            resources: envelope.resources,
            preview: proposal.preview,
            rows,
            undoes: envelope.undoes,
            repeats: proposal.repeats,
            revises: envelope.revises,
            earlier: earlier.unwrap_or_default(),
            destinations,
            commands,
            may_reveal,
            shows_credentials,
            why_cannot_batch,
            supplied,
            facts,
            lookup: lookup.unwrap_or_default(),
            arguments: fields(proposal.args.get()),
            validations: proposal.validations,
            contests: envelope.contests,
            reasoning: proposal.reasoning_steps,
            agent_says: proposal.agent_says,
            result: result.unwrap_or_default(),
        };
        Ok((card, status))
    }

    /// Loads the rows to show for each group in the preview: the whole `wanted` page, or else a
    /// sample. Pages are numbered from 1, across all groups.
    async fn load_card_rows(
        &self,
        action: &Action,
        wanted: Option<usize>,
    ) -> Result<Vec<VisibleRows>> {
        let mut all = Vec::new();
        let mut first = 1;
        for TableChange { pages, .. } in
            action.proposal.preview.iter().flat_map(|preview| &preview.table_changes)
        {
            let selected = wanted.filter(|page| (first..first + pages.len()).contains(page));
            let is_in_view = selected.is_some() || all.len() < MAX_SAMPLED_GROUPS;
            let mut shown = Vec::new();
            if let Some((hash, _)) =
                pages.get(selected.unwrap_or(first) - first).filter(|_| is_in_view)
            {
                let stored = self.store.load_blob(action, *hash).await?;
                let stored = stored
                    .ok_or_else(|| Error::internal("a page of rows is missing or altered"))?;
                shown = row_pages::decode_rows(&stored).map_err(Error::internal)?;
                shown.truncate(if selected.is_some() { usize::MAX } else { ROWS_PER_SAMPLE });
            }
            all.push(VisibleRows { shown, page: selected });
            first += pages.len();
        }
        Ok(all)
    }
}

/// Returns the services that the action reaches. For an external action that its caller executes,
/// this also includes the names in its resources.
fn destinations(action: &Action) -> Vec<String> {
    let envelope = action.envelope();
    let named = |resource: &ResourceName| match (resource.kind()?, resource.text()) {
        (ResourceKind::Url, url) => Some(
            url::Url::parse(url)
                .ok()
                .filter(url::Url::has_host)
                .map_or(excerpt(url), |parsed| parsed[..Position::BeforePath].to_owned()),
        ),
        (ResourceKind::Name, name)
            if envelope.class == Some(Class::External) && envelope.executor == Executor::Caller =>
        {
            Some(excerpt(name))
        }
        _ => None,
    };
    let measured = action.proposal.preview.iter().flat_map(|preview| preview.destinations.clone());
    Vec::from_iter(
        measured.chain(envelope.resources.iter().filter_map(named)).collect::<BTreeSet<_>>(),
    )
}

/// Describes where the action runs.
fn describe_location(envelope: &Envelope) -> String {
    match (&envelope.executor, envelope.cwd.as_ref().or(envelope.root.as_ref())) {
        (Executor::Connector(name), _) => format!("connector {name}"),
        (Executor::Gate, _) => "this gate".to_owned(),
        (Executor::Caller, Some(folder)) => format!("executed by the agent, in {folder}"),
        (Executor::Caller, None) => "executed by the agent".to_owned(),
    }
}

/// Returns one field for each member of a JSON object, or a single field for any other value.
fn fields(json: &str) -> Vec<Field> {
    match serde_json::from_str(json).unwrap_or_else(|_| Value::from(json)) {
        Value::Object(members) => {
            members.into_iter().map(|(name, value)| field(name, value)).collect()
        }
        value => vec![field("value".to_owned(), value)],
    }
}
