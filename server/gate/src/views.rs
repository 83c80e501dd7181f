//! Builds the views of actions that the web app shows.

use std::collections::BTreeSet;

use countersign_core::action::{Action, Proposal};
use countersign_core::diagnostic::excerpt;
use countersign_core::envelope::{Envelope, Executor};
use countersign_core::grant::Grant;
use countersign_types::format::{format_count, format_duration};
use countersign_types::view::{ApprovalForm, Card, CardStatus, Field, Person, VisibleRows};
use countersign_types::{ActionId, Class, PersonRole, PreviewSource, Scope, Status, TableChange};
use serde_json::Value;
use url::Position;

use crate::pipeline::{may_reveal, why_cannot_batch, why_cannot_decide, why_cannot_edit};
use crate::{Error, Gate, Result, answer, queue, row_pages, scopes};

/// How many of a preview's groups of rows show a sample.
const MAX_SAMPLED_GROUPS: usize = 30;
/// How many of the commands that need approval a card highlights.
const MAX_MARKED_COMMANDS: usize = 50;
const ROWS_PER_SAMPLE: usize = 10;

impl Gate {
    /// Builds an action's card and its status, as `viewer` may see them. `page` is the page of rows
    /// to show in full. Every other group of rows shows only a sample.
    pub async fn card(
        &self,
        viewer: &Person,
        id: ActionId,
        page: Option<usize>,
    ) -> Result<(Card, CardStatus)> {
        let mut action = self.load_for_viewer(viewer, id).await?;
        let mut rows = self.load_card_rows(&action, page).await?;
        // Whoever is deciding sees the credentials. Otherwise an agent could hide text from them by
        // making it look like a credential.
        let is_deciding = matches!(action.status(), Status::NeedsApproval | Status::Unknown)
            && why_cannot_decide(viewer, &action).is_none()
            && may_reveal(viewer, &action);
        let shows_credentials = action.has_redactions().then_some(is_deciding);
        if is_deciding && let Some(redactions) = self.vault().load_masked_values(&action).await? {
            redactions.restore(&mut action);
            rows.iter_mut().for_each(|rows| redactions.restore(&mut rows.shown));
        }
        let status = card_status(viewer, &action);
        let (title, needs) = (title(&action), describe_requirements(&action));
        let form = ApprovalForm {
            shown: self.issue_shown_token(viewer, &action, self.now()),
            can_edit: why_cannot_edit(&action).is_none(),
            button_suffix: approve_button_text(&action),
            choices: scopes::choices_for_card(&action),
            confirm_count: action.proposal.confirm_count,
        };
        let grants = action.steps().flat_map(|step| step.detail.grants.clone()).collect();
        let is_in_title =
            |name: &String| name.split_once(':').is_some_and(|(_, text)| title.contains(text));
        let is_plain =
            needs.is_empty() || action.proposal.flagged_resources.iter().all(is_in_title);
        let result = action.last_step().detail.result.as_ref().map(|result| fields(result.get()));
        let facts = action.brief().map(|brief| fields(&brief.facts)).unwrap_or_default();
        let lookup = action
            .brief()
            .and_then(|brief| brief.lookup.as_ref())
            .map(|(_, result)| fields(result));
        // The earlier actions are optional: a person can decide on the card without them.
        let earlier =
            self.earlier_actions(&action).await.inspect_err(|error| tracing::error!("{error}"));
        let destinations = destinations(&action);
        let stands_alone = why_cannot_batch(&action).map(str::to_owned);
        let may_reveal = action.proposal.secrets.as_ref().map(|_| may_reveal(viewer, &action));
        let asked = action
            .proposal
            .flagged_resources
            .iter()
            .filter_map(|name| name.strip_prefix("command:"));
        let commands = asked.take(MAX_MARKED_COMMANDS).map(str::to_owned).collect();
        let proposal = action.proposal;
        let supplied = match proposal.preview.as_ref().map(|preview| &preview.source) {
            Some(PreviewSource::Supplied(json)) => fields(json),
            Some(PreviewSource::Measured) | None => Vec::new(),
        };
        let envelope = proposal.envelope;
        let card = Card {
            id,
            approval_form: form,
            class: envelope.class,
            title,
            why: proposal.why,
            required_approvers: needs,
            location: describe_location(&envelope),
            run_link: queue::link_to_run(envelope.run.as_deref().unwrap_or_default()),
            needing_approval: if is_plain { Vec::new() } else { proposal.flagged_resources },
            grants,
            tool: envelope.tool,
            agent: envelope.agent,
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
            why_cannot_batch: stands_alone,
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
        let (mut all, mut first) = (Vec::new(), 1);
        for TableChange { pages, .. } in
            action.proposal.preview.iter().flat_map(|preview| &preview.table_changes)
        {
            let selected = wanted.filter(|page| (first..first + pages.len()).contains(page));
            let is_in_view = selected.is_some() || all.len() < MAX_SAMPLED_GROUPS;
            let mut shown = Vec::new();
            if let Some((hash, _)) =
                pages.get(selected.unwrap_or(first) - first).filter(|_| is_in_view)
            {
                let stored = self.store().load_blob(action, *hash).await?;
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

    /// Loads an action for `viewer`. A person sees only their own tenant's actions, and sees none
    /// until an admin has confirmed them.
    pub(crate) async fn load_for_viewer(&self, viewer: &Person, id: ActionId) -> Result<Action> {
        check_may_read(viewer)?;
        Ok(self.load_and_expire(&viewer.tenant, id).await?.action)
    }
}

pub(crate) fn check_may_read(viewer: &Person) -> Result<()> {
    let unconfirmed = || Error::Forbidden("an admin has not confirmed your account yet".to_owned());
    viewer.is_active().then_some(()).ok_or_else(unconfirmed)
}

/// Returns the size of the change in words, such as "3 rows", if the gate measured it.
pub(crate) fn measured_size(action: &Action) -> Option<String> {
    let preview = action
        .proposal
        .preview
        .as_ref()
        .filter(|preview| preview.source == PreviewSource::Measured)?;
    preview.count.as_ref().map(|count| format_count(count.number, &count.unit))
}

/// Returns the part of the Approve button's label that says what is approved, with a leading space.
fn approve_button_text(action: &Action) -> String {
    if action.is_go_ahead() {
        return " only the preview,".to_owned();
    }
    measured_size(action).map(|size| format!(" {size}")).unwrap_or_default()
        + action.envelope().contests.map_or("", |_| " and overrule,")
}

/// Describes whose approval the action needs.
pub(crate) fn describe_requirements(action: &Action) -> String {
    let requirements: Vec<_> = action.requirements().iter().map(ToString::to_string).collect();
    requirements.join(", and ")
}

/// Builds the part of a card that changes over time: the status in words, and what `viewer` can do
/// now.
pub(crate) fn card_status(viewer: &Person, action: &Action) -> CardStatus {
    let (status, last) = (action.status(), &action.last_step().detail);
    let signers: Vec<_> = action.signed_by().collect();
    let overruled = overruled_validators(action)
        .map(|names| format!(", overruling {names}"))
        .unwrap_or_default();
    let signed =
        (!signers.is_empty()).then(|| format!("Signed by {}{overruled}.", signers.join(" and ")));
    let machines = Vec::from_iter(action.reviewers().map(ToString::to_string)).join(" and ");
    let signed = signed
        .or((!machines.is_empty()).then(|| format!("Approved by {machines}, and by no person.")));
    let granted = Grant::from_signatures(action).map(|grant| {
        let covers = scopes::describe_scope(action.envelope(), grant.scope).covers;
        match (Grant::from_committed(action), status) {
            (Some(_), _) => format!("Granted: {covers}."),
            (None, Status::Approved | Status::Running | Status::Unknown) => {
                format!("Granted if the action commits: {covers}.")
            }
            (None, _) => "Nothing was granted, because the action did not commit.".to_owned(),
        }
    });
    let proposes_policy = action
        .signatures()
        .any(|signature| signature.statement.scope_of(action.envelope_hash) == Some(Scope::Policy));
    let granted = granted
        .or(proposes_policy
            .then(|| "A change of policy has been proposed, in the queue.".to_owned()));
    let escalated = action.find_latest(|detail| {
        let who = detail
            .by
            .as_ref()
            .map_or("This action waited too long, and was escalated".to_owned(), |by| {
                format!("{by} escalated this action")
            });
        let note = detail
            .escalation_note
            .as_ref()
            .map(|note| if note.is_empty() { String::new() } else { format!(": “{note}”") })?;
        Some(format!("{who}{note}. It needs {}.", describe_requirements(action)))
    });
    let sentences = |all: &[&Option<String>]| {
        all.iter().filter_map(|sentence| sentence.as_deref()).collect::<Vec<_>>().join(" ")
    };
    let is_waiting = status == Status::NeedsApproval;
    // For a step that a person took, their name replaces the words "A person" or "a person".
    let description = match (answer::describe_status(action), &last.by) {
        (text, _) if is_waiting => text,
        (text, Some(name)) if last.signature.is_none() => text.replacen(
            if text.starts_with("A person") { "A person" } else { "a person" },
            name,
            1,
        ),
        (text, _) => {
            sentences(&[&Some(text), &describe_expiry_or_change(action), &signed, &granted])
        }
    };
    CardStatus {
        status,
        summary: description,
        deadline: action.deadline(),
        why_cannot_decide: why_cannot_decide(viewer, action)
            .filter(|_| is_waiting || status == Status::Unknown),
        progress: Some(sentences(&[&signed, &escalated]))
            .filter(|text| is_waiting && !text.is_empty()),
        is_escalated: escalated.is_some(),
        can_undo: status == Status::Succeeded
            && viewer.role != PersonRole::Auditor
            && matches!(action.envelope().executor, Executor::Connector(_))
            && action.has_undo_data(),
        revision: last.revision.as_ref().map(|revision| revision.id),
    }
}

/// Returns the names of the validators that the action's signers overruled, if any.
pub(crate) fn overruled_validators(action: &Action) -> Option<String> {
    action.find_latest(|detail| {
        Some(detail.overruled.join(" and ")).filter(|names| !names.is_empty())
    })
}

/// Returns everyone who approved the action: its signers, the signers of its grants, and machine
/// reviewers, which are named as such.
pub(crate) fn approvers(action: &Action) -> Vec<String> {
    let granters = action
        .steps()
        .flat_map(|step| &step.detail.granted_by)
        .map(|name| format!("{name}, by a grant"));
    action
        .signed_by()
        .map(str::to_owned)
        .chain(granters)
        .chain(action.reviewers().map(ToString::to_string))
        .collect()
}

/// Returns each validator's name with its verdict.
pub(crate) fn validator_verdicts(action: &Action) -> impl Iterator<Item = String> {
    action
        .proposal
        .validations
        .iter()
        .map(|validation| format!("{validation}: {}", validation.verdict))
}

/// Returns a sentence that says how long an expired action had, or what changed to make an action
/// stale.
fn describe_expiry_or_change(action: &Action) -> Option<String> {
    let (last, envelope) = (action.last_step(), action.envelope());
    let was_approved = action.steps().any(|step| step.status == Status::Approved);
    match last.status {
        Status::Expired if was_approved => {
            Some(format!("The agent had {}.", format_duration(envelope.commit_within())))
        }
        Status::Expired => envelope.windows.map(|windows| {
            format!(
                "The action waited {}.",
                format_duration(action.id().proposed_at().until(windows.answer_by))
            )
        }),
        _ => last.detail.stale_cause.as_ref().map(|what| format!("What changed: {what}.")),
    }
}

/// Returns the services that the action reaches. For an external action that its caller executes,
/// this also includes the names in its resources.
fn destinations(action: &Action) -> Vec<String> {
    let envelope = action.envelope();
    let named = |resource: &String| match resource.split_once(':')? {
        ("url", url) => Some(
            url::Url::parse(url)
                .ok()
                .filter(url::Url::has_host)
                .map_or(excerpt(url), |parsed| parsed[..Position::BeforePath].to_owned()),
        ),
        ("name", name)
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

/// Returns the action's title. The gate writes the title if it measured the change. Otherwise the
/// title names the part of the call that is at issue.
pub(crate) fn title(action: &Action) -> String {
    let own = base_title(action);
    match action.envelope() {
        Envelope { undoes: Some(_), .. } => format!("Undo: {own}"),
        Envelope { contests: Some(_), .. } => format!("Overrule: {own}"),
        _ => own,
    }
}

fn base_title(action: &Action) -> String {
    let Proposal {
        envelope: Envelope { tool, resources, .. },
        flagged_resources: at_issue,
        preview,
        ..
    } = &*action.proposal;
    if let Some(measured) = preview.as_ref().and_then(|preview| preview.title.as_ref()) {
        return excerpt(measured);
    }
    let names = if at_issue.is_empty() { resources } else { at_issue };
    let lead = match names.first().and_then(|name| name.split_once(':')) {
        None => format!("Call {tool}"),
        Some(("command", command)) => format!("Run {command}"),
        Some((_, name)) => format!("Call {tool} on {name}"),
    };
    match names.len() {
        0 | 1 => excerpt(&lead),
        all => format!("{}, and {} more", excerpt(&lead), all - 1),
    }
}

/// Describes where the action runs.
fn describe_location(envelope: &Envelope) -> String {
    match (&envelope.executor, envelope.cwd.as_ref().or(envelope.root.as_ref())) {
        (Executor::Connector(name), _) => format!("connector {name}"),
        (Executor::Gate, _) => "this gate".to_owned(),
        (Executor::Caller, Some(folder)) => format!("run by the agent, in {folder}"),
        (Executor::Caller, None) => "run by the agent".to_owned(),
    }
}

/// Returns a field that shows a string as plain text, and any other value as JSON.
pub(crate) fn field(name: String, value: Value) -> Field {
    match value {
        Value::String(value) => Field { name, value, is_text: true },
        value => Field { name, value: format!("{value:#}"), is_text: false },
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
