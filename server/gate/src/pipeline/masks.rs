//! Keeps a call's secrets out of all that is stored about it, and gives them to those who need them.

use countersign_core::action::{Action, Detail};
use countersign_core::json;
use countersign_core::log::Entry;
use countersign_core::mistake::excerpt;
use countersign_core::policy::{Call, Verdict};
use countersign_core::secret::{BLOT, Blotter, Secrets};
use countersign_types::ActionId;
use countersign_types::view::{Field, Person};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::examine::Examined;
use crate::authority::Authority;
use crate::connector::Kept;
use crate::masking::Masker;
use crate::vault::Attachments;
use crate::{Answer, Error, Gate, Result, random, views};

/// A call's arguments as an envelope binds them, with what was taken out of them.
pub(super) struct MaskedCall {
    pub args: Box<RawValue>,
    pub marked: Secrets,
    pub masker: Masker,
}

/// Those whom it asks may or, where it asks nobody, an admin.
pub(crate) fn may_reveal(person: &Person, action: &Action) -> bool {
    let quotas = action.quotas();
    if quotas.is_empty() {
        person.is_admin()
    } else {
        quotas.iter().any(|quota| quota.admits(person))
    }
}

/// Returns the arguments that the policy marks as secret, and any content for a `never` path.
///
/// A command is its own resource, so one that holds such content is also cut from `examined`.
pub(super) fn secrets_of(
    authority: &Authority,
    call: &Call<'_>,
    examined: &mut Examined,
) -> Secrets {
    let Ok(policy) = &*authority.policy else { return Secrets::all_of(call.args) };
    let marked = policy.secrets_of(call.tool);
    let Verdict::Denied(denial) = &mut examined.verdict else {
        return Secrets::at(marked, call.args);
    };
    let content = policy.forbidden_content(call, denial);
    if !content.is_empty() {
        for name in examined.resources.iter_mut().chain(&mut denial.resource) {
            if let Some(command) = name.strip_prefix("command:") {
                let program = command.split(' ').next().filter(|word| !word.contains('='));
                let cut = format!("command:{} {BLOT}", program.unwrap_or(BLOT));
                denial.why = denial.why.replace(&excerpt(command), BLOT);
                *name = cut;
            }
        }
    }
    Secrets::at(&[&content, marked].concat(), call.args)
}

pub(super) fn blot(secrets: &Secrets, examined: &mut Examined) {
    if secrets.is_empty() {
        return;
    }
    let (blotter, Examined { verdict, plan, title, brief, scrutiny, .. }) =
        (secrets.blotter(), examined);
    match verdict {
        Verdict::Denied(denial) => blotter.text(&mut denial.why),
        Verdict::Blocked { why, .. } => blotter.text(why),
        Verdict::Allowed { .. } | Verdict::Ask(_) => {}
    }
    for said in scrutiny.iter_mut().flat_map(|it| &mut it.done) {
        said.feedback.iter_mut().chain(&mut said.evidence).for_each(|text| blotter.text(text));
    }
    title.iter_mut().for_each(|title| blotter.text(title));
    if let Some(brief) = brief {
        let lookup = brief.lookup.as_mut().map(|(_, result)| result);
        lookup.into_iter().chain([&mut brief.facts]).for_each(|json| blotter.json_text(json));
    }
    if let Some(plan) = plan {
        plan.preview.iter_mut().for_each(|preview| blotter.preview(preview));
        let versions = std::mem::take(&mut plan.versions).into_iter().enumerate();
        plan.versions.extend(versions.map(|(number, (target, version))| {
            let mut shown = target.clone();
            blotter.text(&mut shown);
            // Two targets that read alike must both stay bound.
            (if shown == target { shown } else { format!("{shown} ({number})") }, version)
        }));
    }
}

impl Gate {
    pub(super) fn mask_call(&self, marked: Secrets, args: &Value) -> MaskedCall {
        let mut masker = self.vault().masker(!marked.is_empty());
        let text = match marked.is_empty() {
            true => json::text(args),
            false => json::text(&self.vault().mark(&marked, args)),
        };
        // Only the insides of strings change. If that broke the JSON, none of it would be kept.
        let masked = masker.arguments(text.get());
        let args = masked.map_or(text, |masked| RawValue::from_string(masked).unwrap_or_default());
        MaskedCall { args, marked, masker }
    }

    /// Returns what takes the secrets of `action` out of a new text about it.
    pub(crate) async fn maskers_of(&self, action: &Action) -> Result<(Blotter, Masker)> {
        let marked = self.vault().marked(action).await?;
        let mut masker = self.vault().masker(action.has_secrets());
        masker.learn(&self.vault().redactions(action).await?.unwrap_or_default());
        Ok((marked.map_or_else(Blotter::of_everything, |marked| marked.blotter()), masker))
    }

    /// Takes secrets out of the next step of `action`, since a target may repeat what it was sent.
    pub(super) async fn protect_step(
        &self,
        action: &Action,
        detail: &mut Detail,
        undo: Kept,
    ) -> Result<Attachments> {
        let (blotter, mut masker) = self.maskers_of(action).await?;
        if action.proposal.secrets.is_some() && detail.by.is_none() {
            let Detail { message, changed, result, .. } = detail;
            message.iter_mut().chain(changed).for_each(|text| blotter.text(text));
            *result = result.as_ref().map(|result| json::text(&blotter.json(result.get())));
        }
        Ok(self.vault().protect((action.id(), action.version() + 1), &mut masker, detail, undo))
    }

    /// Returns the answer for the agent of `action`, with its credentials back while they are kept.
    pub(super) async fn answer_in_clear(&self, action: &Action) -> Answer {
        let mut answer = self.answer(action);
        if action.last().detail.has_redactions {
            match Box::pin(self.vault().redactions(action)).await {
                Ok(redactions) => redactions.unwrap_or_default().restore(&mut answer),
                Err(error) => {
                    tracing::error!(action = %action.id(), "cannot read its secrets: {error}")
                }
            }
        }
        answer
    }

    /// It is logged before anything is told.
    pub async fn reveal(&self, viewer: &Person, id: ActionId) -> Result<Vec<Field>> {
        let person = self.acting(viewer).await?;
        let action = self.seen_by(&person, id).await?;
        if !may_reveal(&person, &action) {
            return Err(Error::Forbidden(
                "only those who may sign it can reveal its secrets".to_owned(),
            ));
        }
        let Secrets(secrets) = self.vault().in_clear(&action).await?.marked;
        let payload = json!({ "action": id, "by": person.name });
        self.store()
            .record(&Entry::new(
                &person.tenant,
                self.now(),
                "secret.revealed",
                &payload,
                random::salt(),
            ))
            .await?;
        let field =
            |(pointer, value): (String, Value)| views::field(pointer.replacen('/', "", 1), value);
        Ok(secrets.into_iter().map(field).collect())
    }
}
