//! Actions as the pages show them.

use std::collections::BTreeSet;

use countersign_core::action::{Action, Proposal};
use countersign_core::envelope::{Envelope, Executor};
use countersign_core::grant::Grant;
use countersign_core::mistake::excerpt;
use countersign_types::view::{Answering, Card, Field, Person, Rows, Standing};
use countersign_types::words::{counted, span};
use countersign_types::{ActionId, Class, PersonRole, Records, Scope, Source, Status};
use serde_json::Value;
use url::Position;

use crate::pipeline::{barred, may_reveal, stands_alone, uneditable};
use crate::{Error, Gate, Result, answer, queue, records, scopes};

const SAMPLED_RECORDS: usize = 30;
const MARKED_COMMANDS: usize = 50;
const SAMPLED_ROWS: usize = 10;

impl Gate {
    /// `page` is the page of rows to show whole. Of the other records there are a few rows each.
    pub async fn card(
        &self,
        viewer: &Person,
        id: ActionId,
        page: Option<usize>,
    ) -> Result<(Card, Standing)> {
        let mut action = self.seen_by(viewer, id).await?;
        let mut rows = self.rows(&action, page).await?;
        // Nothing may hide as a credential from someone who is deciding on it.
        let is_deciding = matches!(action.status(), Status::NeedsApproval | Status::Unknown)
            && barred(viewer, &action).is_none()
            && may_reveal(viewer, &action);
        let shows_credentials = action.has_redactions().then_some(is_deciding);
        if is_deciding && let Some(redactions) = self.vault().redactions(&action).await? {
            redactions.restore(&mut action);
            rows.iter_mut().for_each(|rows| redactions.restore(&mut rows.shown));
        }
        let standing = standing(viewer, &action);
        let (title, needs) = (title(&action), needs(&action));
        let answering = Answering {
            shown: self.shown(viewer, &action, self.now()),
            can_edit: uneditable(&action).is_none(),
            size: approved_size(&action),
            choices: scopes::offered(&action),
            confirm_count: action.proposal.confirm_count,
        };
        let grants = action.steps().flat_map(|step| step.detail.grants.clone()).collect();
        let is_in_title =
            |name: &String| name.split_once(':').is_some_and(|(_, it)| title.contains(it));
        let is_plain = needs.is_empty() || action.proposal.at_issue.iter().all(is_in_title);
        let result = action.last().detail.result.as_ref().map(|result| fields(result.get()));
        let facts = action.brief().map(|brief| fields(&brief.facts)).unwrap_or_default();
        let lookup =
            action.brief().and_then(|it| it.lookup.as_ref()).map(|(_, result)| fields(result));
        // A card can be decided on without them.
        let earlier = self.earlier(&action).await.inspect_err(|error| tracing::error!("{error}"));
        let (destinations, stands_alone) =
            (destinations(&action), stands_alone(&action).map(str::to_owned));
        let may_reveal = action.proposal.secrets.as_ref().map(|_| may_reveal(viewer, &action));
        let asked =
            action.proposal.at_issue.iter().filter_map(|name| name.strip_prefix("command:"));
        let commands = asked.take(MARKED_COMMANDS).map(str::to_owned).collect();
        let proposal = action.proposal;
        let supplied = match proposal.preview.as_ref().map(|preview| &preview.source) {
            Some(Source::Supplied(json)) => fields(json),
            Some(Source::Measured) | None => Vec::new(),
        };
        let envelope = proposal.envelope;
        let card = Card {
            id,
            answering,
            class: envelope.class,
            title,
            why: proposal.why,
            needs,
            place: place(&envelope),
            run_link: queue::link_to_run(envelope.run.as_deref().unwrap_or_default()),
            at_issue: if is_plain { Vec::new() } else { proposal.at_issue },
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
            stands_alone,
            supplied,
            facts,
            lookup: lookup.unwrap_or_default(),
            arguments: fields(proposal.args.get()),
            validations: proposal.validations,
            contests: envelope.contests,
            steps: proposal.steps,
            agent_says: proposal.agent_says,
            result: result.unwrap_or_default(),
        };
        Ok((card, standing))
    }

    async fn rows(&self, action: &Action, wanted: Option<usize>) -> Result<Vec<Rows>> {
        let (mut all, mut first) = (Vec::new(), 1);
        for Records { pages, .. } in
            action.proposal.preview.iter().flat_map(|preview| &preview.records)
        {
            let own = wanted.filter(|page| (first..first + pages.len()).contains(page));
            let is_in_view = own.is_some() || all.len() < SAMPLED_RECORDS;
            let mut shown = Vec::new();
            if let Some((hash, _)) = pages.get(own.unwrap_or(first) - first).filter(|_| is_in_view)
            {
                let stored = self.store().kept(action, *hash).await?;
                let stored = stored
                    .ok_or_else(|| Error::internal("a page of rows is missing or altered"))?;
                shown = records::rows(&stored).map_err(Error::internal)?;
                shown.truncate(if own.is_some() { usize::MAX } else { SAMPLED_ROWS });
            }
            all.push(Rows { shown, page: own });
            first += pages.len();
        }
        Ok(all)
    }

    /// A person sees only their own tenant's actions, and none until they are confirmed.
    pub(crate) async fn seen_by(&self, viewer: &Person, id: ActionId) -> Result<Action> {
        check_may_read(viewer)?;
        Ok(self.current(&viewer.tenant, id).await?.action)
    }
}

pub(crate) fn check_may_read(viewer: &Person) -> Result<()> {
    let unconfirmed = || Error::Forbidden("an admin has yet to confirm you".to_owned());
    viewer.is_active().then_some(()).ok_or_else(unconfirmed)
}

pub(crate) fn measured_size(action: &Action) -> Option<String> {
    let preview = action.proposal.preview.as_ref().filter(|it| it.source == Source::Measured)?;
    preview.count.as_ref().map(|count| counted(count.number, &count.unit))
}

/// Returns what the Approve button says is approved, after a space.
fn approved_size(action: &Action) -> String {
    if action.is_go_ahead() {
        return " only the preview,".to_owned();
    }
    measured_size(action).map(|size| format!(" {size}")).unwrap_or_default()
        + action.envelope().contests.map_or("", |_| " and overrule,")
}

pub(crate) fn needs(action: &Action) -> String {
    let quotas: Vec<_> = action.quotas().iter().map(ToString::to_string).collect();
    quotas.join(", and ")
}

pub(crate) fn standing(viewer: &Person, action: &Action) -> Standing {
    let (status, last) = (action.status(), &action.last().detail);
    let signers: Vec<_> = action.signed_by().collect();
    let overruled =
        overruled(action).map(|names| format!(", overruling {names}")).unwrap_or_default();
    let signed =
        (!signers.is_empty()).then(|| format!("Signed by {}{overruled}.", signers.join(" and ")));
    let machines = Vec::from_iter(action.reviewers().map(ToString::to_string)).join(" and ");
    let signed = signed
        .or((!machines.is_empty()).then(|| format!("Approved by {machines}, and by no person.")));
    let granted = Grant::signed_with(action).map(|grant| {
        let covers = scopes::choice(action.envelope(), grant.scope).covers;
        match (Grant::of(action), status) {
            (Some(_), _) => format!("Granted: {covers}."),
            (None, Status::Approved | Status::Running | Status::Unknown) => {
                format!("Granted if it commits: {covers}.")
            }
            (None, _) => "Nothing was granted, because it did not commit.".to_owned(),
        }
    });
    let opened = action
        .signatures()
        .any(|it| it.statement.scope_of(action.envelope_hash) == Some(Scope::Policy));
    let granted = granted
        .or(opened.then(|| "A change of policy has been proposed, in the queue.".to_owned()));
    let escalated = action.latest(|detail| {
        let who =
            detail.by.as_ref().map_or("It waited too long, and was escalated".to_owned(), |by| {
                format!("{by} escalated it")
            });
        let note = detail
            .escalation
            .as_ref()
            .map(|note| if note.is_empty() { String::new() } else { format!(": “{note}”") })?;
        Some(format!("{who}{note}. It needs {}.", needs(action)))
    });
    let sentences = |all: &[&Option<String>]| {
        all.iter().filter_map(|it| it.as_deref()).collect::<Vec<_>>().join(" ")
    };
    let is_waiting = status == Status::NeedsApproval;
    let account = match (answer::account(action), &last.by) {
        (account, _) if is_waiting => account,
        (account, Some(name)) if last.signature.is_none() => account.replacen(
            if account.starts_with("A person") { "A person" } else { "a person" },
            name,
            1,
        ),
        (account, _) => sentences(&[&Some(account), &what_changed(action), &signed, &granted]),
    };
    Standing {
        status,
        account,
        deadline: action.deadline(),
        barred: barred(viewer, action).filter(|_| is_waiting || status == Status::Unknown),
        so_far: Some(sentences(&[&signed, &escalated])).filter(|it| is_waiting && !it.is_empty()),
        is_escalated: escalated.is_some(),
        can_undo: status == Status::Succeeded
            && viewer.role != PersonRole::Auditor
            && matches!(action.envelope().executor, Executor::Connector(_))
            && action.kept_undo(),
        revision: last.revision.as_ref().map(|revision| revision.id),
    }
}

/// The validators that its signers overruled.
pub(crate) fn overruled(action: &Action) -> Option<String> {
    action.latest(|detail| Some(detail.overruled.join(" and ")).filter(|it| !it.is_empty()))
}

/// Who approved it, with each machine named as one.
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

pub(crate) fn opinions(action: &Action) -> impl Iterator<Item = String> {
    action.proposal.validations.iter().map(|it| format!("{it}: {}", it.verdict))
}

fn what_changed(action: &Action) -> Option<String> {
    let (last, envelope) = (action.last(), action.envelope());
    let was_approved = action.steps().any(|step| step.status == Status::Approved);
    match last.status {
        Status::Expired if was_approved => {
            Some(format!("The agent had {}.", span(envelope.commit_within())))
        }
        Status::Expired => envelope
            .windows
            .map(|it| format!("It waited {}.", span(action.id().time().until(it.answer_by)))),
        _ => last.detail.changed.as_ref().map(|what| format!("What changed: {what}.")),
    }
}

/// The services that it reaches and, where it leaves the system, whom it names.
fn destinations(action: &Action) -> Vec<String> {
    let envelope = action.envelope();
    let named = |resource: &String| match resource.split_once(':')? {
        ("url", url) => Some(
            url::Url::parse(url)
                .ok()
                .filter(url::Url::has_host)
                .map_or(excerpt(url), |it| it[..Position::BeforePath].to_owned()),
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

/// The gate's own words where it measured; otherwise the part of the call that is at issue.
pub(crate) fn title(action: &Action) -> String {
    let own = own_title(action);
    match action.envelope() {
        Envelope { undoes: Some(_), .. } => format!("Undo: {own}"),
        Envelope { contests: Some(_), .. } => format!("Overrule: {own}"),
        _ => own,
    }
}

fn own_title(action: &Action) -> String {
    let Proposal { envelope: Envelope { tool, resources, .. }, at_issue, preview, .. } =
        &*action.proposal;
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

fn place(envelope: &Envelope) -> String {
    match (&envelope.executor, envelope.cwd.as_ref().or(envelope.root.as_ref())) {
        (Executor::Connector(name), _) => format!("connector {name}"),
        (Executor::Gate, _) => "this gate".to_owned(),
        (Executor::Caller, Some(folder)) => format!("run by the agent, in {folder}"),
        (Executor::Caller, None) => "run by the agent".to_owned(),
    }
}

pub(crate) fn field(name: String, value: Value) -> Field {
    match value {
        Value::String(value) => Field { name, value, is_text: true },
        value => Field { name, value: format!("{value:#}"), is_text: false },
    }
}

fn fields(json: &str) -> Vec<Field> {
    match serde_json::from_str(json).unwrap_or_else(|_| Value::from(json)) {
        Value::Object(members) => {
            members.into_iter().map(|(name, value)| field(name, value)).collect()
        }
        value => vec![field("value".to_owned(), value)],
    }
}
