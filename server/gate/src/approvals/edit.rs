//! Lets a person edit an action's arguments.
//!
//! The edit becomes a new action of the same agent. That action is evaluated and measured from the
//! start, and always needs approval. The original action is sent back, with a reference to the new
//! one.

use std::time::Duration;

use countersign_core::action::{Action, Revision, StepDetail};
use countersign_core::envelope::Executor;
use countersign_core::event::{ActionByPerson, AuditEvent};
use countersign_core::lifecycle::LifecycleEvent;
use countersign_core::secret::Secrets;
use countersign_core::{describe, json};
use countersign_runtime::{Attempt, Error, Result, TenantUpdate, retry_on_conflict};
use countersign_store::TenantChange;
use countersign_types::escape::is_hidden;
use countersign_types::view::{EditForm, Field, Person};
use countersign_types::{ActionId, PreviewSource, Status};
use serde_json::{Map, Value};

use crate::approvals::Approvals;
use crate::pipeline::call_hash;
use crate::pipeline::command::{Origin, ProposeCommand, request_like};

/// How long an edited call is still looked up after its approval and commit windows have ended.
/// This is longer than any retry can join it.
const EDIT_RETENTION: Duration = Duration::from_secs(24 * 60 * 60);

/// Returns why the action's arguments cannot be edited, or `None` if they can.
pub(crate) fn why_cannot_edit(action: &Action) -> Option<&'static str> {
    let envelope = action.envelope();
    if envelope.agent_id.is_none() || envelope.undoes.is_some() {
        return Some("undo and operator actions cannot be edited");
    }
    let is_supplied = action
        .proposal
        .preview
        .as_ref()
        .is_some_and(|preview| preview.source != PreviewSource::Measured);
    let has_caller_versions =
        envelope.executor == Executor::Caller && !envelope.versions.is_empty();
    (is_supplied || has_caller_versions)
        .then_some("only the agent can measure this action again; send it back with feedback")
}

/// Returns a form field for each argument that contains no marked secret.
///
/// A form would change or hide some characters, so a text that contains any of them is shown as
/// JSON.
fn editable_fields(action: &Action) -> Vec<Field> {
    let members: Map<_, _> = serde_json::from_str(action.proposal.args.get()).unwrap_or_default();
    let needs_escape = |c: char| is_hidden(c) && c != '\n' && c != '\t';
    let escape = |c: char| match needs_escape(c) {
        true => c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
        false => c.to_string(),
    };
    let field = |(name, value): (String, Value)| {
        let alone = Value::from_iter([(name.clone(), value.clone())]);
        let is_secret = action
            .proposal
            .secrets
            .iter()
            .any(|(pointers, _)| !Secrets::extract(pointers, &alone).is_empty());
        (!is_secret).then(|| match value {
            Value::String(value) if !value.contains(needs_escape) => {
                Field { name, value, is_text: true }
            }
            value => Field {
                name,
                value: format!("{value:#}").chars().map(escape).collect(),
                is_text: false,
            },
        })
    };
    members.into_iter().filter_map(field).collect()
}

impl Approvals {
    /// Returns the form in which `viewer` can edit an action's arguments.
    pub async fn edit_form(&self, viewer: &Person, id: ActionId) -> Result<EditForm> {
        let (_, action) = self.load_for_edit(viewer, id).await?;
        let fields = editable_fields(&self.vault.unmask(&action).await?.action);
        Ok(EditForm { id, title: describe::title(&action), fields, refusal: None })
    }

    async fn load_for_edit(&self, viewer: &Person, id: ActionId) -> Result<(Person, Action)> {
        let (person, action) = self.load_for_decision(viewer, id).await?;
        why_cannot_edit(&action)
            .map_or(Ok((person, action)), |why| Err(Error::Conflict(why.to_owned())))
    }

    /// Proposes the edited call, and sends the original back. Returns the id of the new action.
    /// `values` has one text for each field of [`Self::edit_form`].
    pub async fn edit(&self, viewer: &Person, id: ActionId, values: &[String]) -> Result<ActionId> {
        let (person, original) = self.load_for_edit(viewer, id).await?;
        let envelope = original.envelope();
        let in_clear = self.vault.unmask(&original).await?;
        let changes =
            changed_arguments(&editable_fields(&in_clear.action), values, &in_clear.args)?;
        let mut args = in_clear.args;
        if let Some(members) = args.as_object_mut() {
            members.extend(changes.clone());
        }
        let origin = Origin::Edit((id, person.name.clone()));
        let trace = original.proposal.trace.clone();
        let command = ProposeCommand::derived(request_like(&original, args), origin, trace);
        let caller = self
            .callers
            .act_as_agent(&envelope.tenant, envelope.agent_id.ok_or_else(Error::no_such_action)?)
            .await?;
        let new = Box::pin(self.pipeline.propose(caller.clone(), &command)).await?;
        let status = new.status;
        let message = &new.message;
        let edited = self.actions.load_and_expire(&envelope.tenant, new.id).await?.action;
        if new.repeat {
            return Err(Error::Conflict(format!(
                "the agent has already made exactly this call, and its status is {status}"
            )));
        } else if status != Status::NeedsApproval {
            let rule = Some(&edited.proposal.why).filter(|rule| !message.contains(*rule));
            let rule = rule.map(|rule| format!(" Rule: {rule}")).unwrap_or_default();
            return Err(Error::Forbidden(format!(
                "with these arguments the action is {status}. {message}{rule}"
            )));
        }
        let replaced = async {
            self.record_edit(&edited, &person).await?;
            self.send_back_as_edited(&person, id, Revision { id: new.id, changes: changes.into() })
                .await
        };
        let replaced = replaced.await;
        if replaced.is_err() {
            self.pipeline.cancel(&caller, new.id).await?;
        }
        replaced.map(|()| new.id)
    }

    /// Records that a person created this call by editing. The new epoch makes every gate look the
    /// call up when the agent sends it, even if the policy allows it.
    async fn record_edit(&self, edited: &Action, by: &Person) -> Result<()> {
        let until = edited.deadline().unwrap_or_default()
            + edited.envelope().commit_within()
            + EDIT_RETENTION;
        let change = [TenantChange::RecordEdit { call_hash: call_hash(edited.envelope()), until }];
        let event =
            AuditEvent::CallEdited(ActionByPerson { action: edited.id(), by: by.name.clone() });
        retry_on_conflict(|| async {
            let update = TenantUpdate {
                tenant: &by.tenant,
                epoch: self.log.load_epoch(&by.tenant).await?,
                changes: &change,
                event: &event,
                notification: None,
            };
            let is_saved = self.log.apply(update).await?;
            Ok(Attempt::done_if(is_saved, ()))
        })
        .await
    }

    /// Sends the original action back, with a reference to the edit that replaces it.
    async fn send_back_as_edited(
        &self,
        person: &Person,
        id: ActionId,
        revision: Revision,
    ) -> Result<()> {
        retry_on_conflict(|| async {
            let epoch = self.log.load_epoch(&person.tenant).await?;
            let (person, mut action) = self.load_for_decision(person, id).await?;
            let detail = StepDetail {
                by: Some(person.name),
                revision: Some(revision.clone()),
                ..StepDetail::default()
            };
            let is_saved = self
                .actions
                .advance(&mut action, LifecycleEvent::RequestRevision, detail, Some(epoch))
                .await?;
            Ok(Attempt::done_if(is_saved, ()))
        })
        .await
    }
}

/// Returns the arguments whose values in the form differ from `args`. Fails if none do.
fn changed_arguments(
    fields: &[Field],
    values: &[String],
    args: &Value,
) -> Result<Map<String, Value>> {
    if fields.len() != values.len() {
        return Err(Error::Invalid(
            "the form's fields do not match the action's arguments; reload the page".to_owned(),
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
    if changes.is_empty() {
        return Err(Error::Invalid("nothing was changed".to_owned()));
    }
    Ok(changes)
}
