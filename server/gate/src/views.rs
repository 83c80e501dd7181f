//! Actions as the pages show them.

use countersign_core::action::{Action, Proposal};
use countersign_core::envelope::{Envelope, Executor};
use countersign_core::mistake::excerpt;
use countersign_types::view::{Card, Field, Person, QueueItem, Rows, Standing, Update};
use countersign_types::words::counted;
use countersign_types::{ActionId, Preview, Records, Source, Status, Timestamp};
use serde_json::Value;

use crate::pipeline::barred;
use crate::{Error, Gate, Result, answer, records};

const QUEUE_LENGTH: i64 = 100;
const SAMPLED_RECORDS: usize = 30;
const SAMPLED_ROWS: usize = 10;

impl Gate {
    /// The queue, and how one action stands, for a page that is open.
    pub async fn update(&self, viewer: &Person, action: Option<ActionId>) -> Result<Update> {
        check_may_read(viewer)?;
        let standing = match action {
            Some(id) => Some(standing(viewer, &self.seen_by(viewer, id).await?)),
            None => None,
        };
        let queue = self.store().queue(&viewer.tenant, QUEUE_LENGTH).await?;
        Ok(Update { now: self.now(), queue, standing })
    }

    /// `page` is the page of rows to show whole. Of the other records there are a few rows each.
    pub async fn card(
        &self,
        viewer: &Person,
        id: ActionId,
        page: Option<usize>,
    ) -> Result<(Card, Standing)> {
        let action = self.seen_by(viewer, id).await?;
        let rows = self.rows(&action, page).await?;
        let standing = standing(viewer, &action);
        let (title, needs, envelope_hash) = (title(&action), needs(&action), action.envelope_hash);
        let result = action.last().detail.result.as_ref().map(|result| fields(result.get()));
        let facts = action.brief().map(|brief| fields(&brief.facts)).unwrap_or_default();
        let lookup =
            action.brief().and_then(|it| it.lookup.as_ref()).map(|(_, result)| fields(result));
        let proposal = action.proposal;
        let supplied = match proposal.preview.as_ref().map(|preview| &preview.source) {
            Some(Source::Supplied(json)) => fields(json),
            Some(Source::Measured) | None => Vec::new(),
        };
        let envelope = proposal.envelope;
        let card = Card {
            id,
            envelope_hash,
            class: envelope.class,
            title,
            why: proposal.why,
            needs,
            place: place(&envelope),
            commit_within: envelope.commit_within(),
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
            supplied,
            facts,
            lookup: lookup.unwrap_or_default(),
            arguments: fields(proposal.args.get()),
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
                let stored = self.store().kept(&action.envelope().tenant, *hash).await?;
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

fn check_may_read(viewer: &Person) -> Result<()> {
    let unconfirmed = || Error::Forbidden("an admin has yet to confirm you".to_owned());
    viewer.is_active().then_some(()).ok_or_else(unconfirmed)
}

pub(crate) fn queue_item(action: &Action, deadline: Option<Timestamp>) -> Option<QueueItem> {
    let envelope = action.envelope();
    let size = match &action.proposal.preview {
        Some(Preview { source: Source::Measured, count: Some(count), .. }) => {
            counted(count.number, &count.unit)
        }
        _ => envelope.tool.clone(),
    };
    let detail = format!("{} · {size}", envelope.role);
    Some(QueueItem {
        id: action.id(),
        class: envelope.class?,
        title: title(action),
        detail,
        deadline,
    })
}

pub(crate) fn needs(action: &Action) -> String {
    let quotas: Vec<_> = action.proposal.quotas.iter().map(ToString::to_string).collect();
    quotas.join(", and ")
}

fn standing(viewer: &Person, action: &Action) -> Standing {
    let mut account = answer::account(action);
    let signed = action.steps().filter(|step| step.detail.signature.is_some());
    let signers: Vec<_> = signed.filter_map(|step| step.detail.by.as_deref()).collect();
    match action.last().detail.by.as_ref().filter(|_| action.last().detail.signature.is_none()) {
        Some(name) => {
            account = account.replacen("A person", name, 1).replacen(
                "a person checked",
                &format!("{name} checked"),
                1,
            )
        }
        None if !signers.is_empty() => {
            account = format!("{account} Signed by {}.", signers.join(" and "))
        }
        None => {}
    }
    let is_waiting = matches!(action.status(), Status::NeedsApproval | Status::Unknown);
    let barred = barred(viewer, action).filter(|_| is_waiting);
    Standing { status: action.status(), account, deadline: action.deadline(), barred }
}

/// The gate's own words where it measured; otherwise the part of the call that is at issue.
fn title(action: &Action) -> String {
    let own = own_title(action);
    if action.envelope().undoes.is_some() { format!("Undo: {own}") } else { own }
}

fn own_title(action: &Action) -> String {
    let Proposal { envelope: Envelope { tool, resources, .. }, at_issue, preview, .. } =
        &action.proposal;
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
        all => format!("{} and {} more", excerpt(&lead), all - 1),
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

fn fields(json: &str) -> Vec<Field> {
    let field = |name, value| match value {
        Value::String(value) => Field { name, value, is_text: true },
        value => Field { name, value: format!("{value:#}"), is_text: false },
    };
    match serde_json::from_str(json).unwrap_or_else(|_| Value::from(json)) {
        Value::Object(members) => {
            members.into_iter().map(|(name, value)| field(name, value)).collect()
        }
        value => vec![field("value".to_owned(), value)],
    }
}
