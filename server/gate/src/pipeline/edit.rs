//! A person edits an action's arguments. That is a new action of the same agent, judged and measured
//! afresh, which always asks. The first is sent back with word of it.

use std::time::Duration;

use countersign_core::action::{Action, Detail, Revision};
use countersign_core::envelope::Executor;
use countersign_core::json;
use countersign_core::lifecycle::Event;
use countersign_core::secret::Secrets;
use countersign_store::Change;
use countersign_types::escape::is_hidden;
use countersign_types::view::{Editing, Field, Person};
use countersign_types::{ActionId, Source, Status};
use serde_json::{Map, Value, json};

use super::{Label, Propose, retry};
use crate::error::ATTEMPTS;
use crate::{Error, Gate, Result, views};

/// After its windows, longer than any retry can join it.
const LOOKED_UP_FOR: Duration = Duration::from_secs(24 * 60 * 60);

/// Why its arguments cannot be edited, if they cannot.
pub(crate) fn uneditable(action: &Action) -> Option<&'static str> {
    let envelope = action.envelope();
    if envelope.agent_id.is_none() || envelope.undoes.is_some() {
        return Some("it has no arguments of an agent's");
    }
    let is_supplied =
        action.proposal.preview.as_ref().is_some_and(|it| it.source != Source::Measured);
    let is_pinned = envelope.executor == Executor::Caller && !envelope.versions.is_empty();
    (is_supplied || is_pinned)
        .then_some("only its agent can measure it again; send it back with feedback")
}

/// The arguments that have no secret in them. A form would change some characters, or hide them,
/// so a text that has any is written as JSON.
fn editable(action: &Action) -> Vec<Field> {
    let members: Map<_, _> = serde_json::from_str(action.proposal.args.get()).unwrap_or_default();
    let is_odd = |c: char| is_hidden(c) && c != '\n' && c != '\t';
    let spell = |c: char| match is_odd(c) {
        true => c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
        false => c.to_string(),
    };
    let field = |(name, value): (String, Value)| {
        let alone = Value::from_iter([(name.clone(), value.clone())]);
        let is_secret =
            action.proposal.secrets.iter().any(|(at, _)| !Secrets::at(at, &alone).is_empty());
        (!is_secret).then(|| match value {
            Value::String(value) if !value.contains(is_odd) => Field { name, value, is_text: true },
            value => Field {
                name,
                value: format!("{value:#}").chars().map(spell).collect(),
                is_text: false,
            },
        })
    };
    members.into_iter().filter_map(field).collect()
}

impl Gate {
    pub async fn editing(&self, viewer: &Person, id: ActionId) -> Result<Editing> {
        let (_, action) = self.open_to_edit(viewer, id).await?;
        let fields = editable(&self.vault().in_clear(&action).await?.action);
        Ok(Editing { id, title: views::title(&action), fields, refusal: None })
    }

    async fn open_to_edit(&self, viewer: &Person, id: ActionId) -> Result<(Person, Action)> {
        let (person, action) = self.open_to(viewer, id).await?;
        uneditable(&action).map_or(Ok((person, action)), |why| Err(Error::Conflict(why.to_owned())))
    }

    /// `values` has one text for each field of `editing`. Returns the new action.
    pub async fn edit(&self, viewer: &Person, id: ActionId, values: &[String]) -> Result<ActionId> {
        let (person, original) = self.open_to_edit(viewer, id).await?;
        let (envelope, in_clear) = (original.envelope(), self.vault().in_clear(&original).await?);
        let changes = changes(&editable(&in_clear.action), values, &in_clear.args)?;
        let mut args = in_clear.args;
        args.as_object_mut().into_iter().for_each(|members| members.extend(changes.clone()));
        let request = Propose {
            tool: envelope.tool.clone(),
            args,
            run: envelope.run.clone().map(Label),
            turn: original.proposal.turn.clone().map(Label),
            cwd: envelope.cwd.clone(),
            root: envelope.root.clone(),
            revises: Some((id, person.name.clone())),
            trace: original.proposal.trace.clone(),
            ..Propose::default()
        };
        let caller = self
            .deputy(&envelope.tenant, envelope.agent_id.ok_or_else(Error::no_such_action)?)
            .await?;
        let new = Box::pin(self.propose(caller.clone(), &request)).await?;
        let (status, message) = (new.status, &new.message);
        let edited = self.current(&envelope.tenant, new.id).await?.action;
        if new.repeat {
            return Err(Error::Conflict(format!(
                "its agent has made that very call already, and it is {status}"
            )));
        } else if status != Status::NeedsApproval {
            let rule = Some(&edited.proposal.why).filter(|rule| !message.contains(*rule));
            let rule = rule.map(|rule| format!(" Rule: {rule}")).unwrap_or_default();
            return Err(Error::Forbidden(format!(
                "with these arguments it is {status}. {message}{rule}"
            )));
        }
        let replaced = async {
            self.note_edit(&edited, &person).await?;
            self.replace(&person, id, Revision { id: new.id, changes: changes.into() }).await
        };
        let replaced = replaced.await;
        if replaced.is_err() {
            self.cancel(&caller, new.id).await?;
        }
        replaced.map(|()| new.id)
    }

    /// The new epoch makes every gate look this call up, even where the policy allows it.
    async fn note_edit(&self, edited: &Action, by: &Person) -> Result<()> {
        let until = edited.deadline().unwrap_or_default()
            + edited.envelope().commit_within()
            + LOOKED_UP_FOR;
        let change = [Change::NoteEdit { call_hash: retry::call_hash(edited.envelope()), until }];
        let payload = json!({ "action": edited.id(), "by": by.name });
        for _ in 0..ATTEMPTS {
            if self
                .change(
                    (&by.tenant, self.epoch(&by.tenant).await?),
                    &change,
                    "call.edited",
                    &payload,
                )
                .await?
            {
                return Ok(());
            }
        }
        Err(Error::Contended)
    }

    async fn replace(&self, person: &Person, id: ActionId, revision: Revision) -> Result<()> {
        for _ in 0..ATTEMPTS {
            let epoch = self.epoch(&person.tenant).await?;
            let (person, mut action) = self.open_to(person, id).await?;
            let detail = Detail {
                by: Some(person.name),
                revision: Some(revision.clone()),
                ..Detail::default()
            };
            if self.advance(&mut action, Event::SendBack, detail, Some(epoch)).await? {
                return Ok(());
            }
        }
        Err(Error::Contended)
    }
}

fn changes(fields: &[Field], values: &[String], args: &Value) -> Result<Map<String, Value>> {
    if fields.len() != values.len() {
        return Err(Error::Invalid(
            "the form has other fields than the action; reload it".to_owned(),
        ));
    }
    let mut changes = Map::new();
    for (Field { name, is_text, .. }, text) in fields.iter().zip(values) {
        let value = match is_text {
            true => Value::from(text.as_str()),
            false => json::parse(text.as_bytes())
                .map_err(|cause| Error::Invalid(format!("`{name}`: {cause}")))?,
        };
        changes.extend((args.get(name) != Some(&value)).then(|| (name.clone(), value)));
    }
    Some(changes)
        .filter(|it| !it.is_empty())
        .ok_or(Error::Invalid("nothing was changed".to_owned()))
}
