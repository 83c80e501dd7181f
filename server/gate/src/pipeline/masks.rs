//! Keeps a tool's secret arguments apart from the log, and out of all that is made from them.

use countersign_core::action::{Action, Detail};
use countersign_core::hash::sha256;
use countersign_core::json;
use countersign_core::log::{Entry, Salt};
use countersign_core::policy::{Call, Verdict};
use countersign_core::secret::Secrets;
use countersign_types::view::{Field, Person};
use countersign_types::{ActionId, Digest};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::examine::Examined;
use crate::authority::Authority;
use crate::{Error, Gate, Result, random, views};

/// Those whom it asks may or, where it asks nobody, an admin.
pub(crate) fn may_reveal(person: &Person, action: &Action) -> bool {
    let quotas = action.quotas();
    if quotas.is_empty() {
        person.is_admin()
    } else {
        quotas.iter().any(|quota| quota.admits(person))
    }
}

pub(super) fn secrets_of(authority: &Authority, call: &Call<'_>) -> Secrets {
    match &*authority.policy {
        Ok(policy) => Secrets::at(policy.secrets_of(call.tool), call.args),
        Err(_) => Secrets::all_of(call.args),
    }
}

/// What to keep, under a hash that is salted because the log has it.
pub(super) fn sealed(secrets: &Secrets) -> (Digest, Vec<u8>) {
    let bytes = json::text(&(random::salt(), secrets)).get().as_bytes().to_vec();
    (sha256(&bytes), bytes)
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
    /// `args` as an envelope binds them.
    pub(super) fn masked(&self, secrets: &Secrets, args: &Value) -> Box<RawValue> {
        match secrets.is_empty() {
            true => json::text(args),
            false => json::text(&secrets.mask(args, self.0.key.derive("secrets"))),
        }
    }

    async fn secrets(&self, action: &Action) -> Result<Secrets> {
        let Some((_, hash)) = &action.proposal.secrets else { return Ok(Secrets::default()) };
        let kept = self.store().kept(action, *hash).await?;
        let kept = kept.and_then(|bytes| serde_json::from_slice::<(Salt, Secrets)>(&bytes).ok());
        Ok(kept.ok_or_else(|| Error::internal("an action's secrets are missing or altered"))?.1)
    }

    /// The arguments as they were sent, and the secrets in them.
    pub(crate) async fn unmasked(&self, action: &Action) -> Result<(Value, Secrets)> {
        let (masked, secrets) = (action.proposal.args.get(), self.secrets(action).await?);
        let args = secrets.unmask(serde_json::from_str(masked).map_err(Error::internal)?);
        if !secrets.is_empty() && self.masked(&secrets, &args).get() != masked {
            return Err(Error::internal(
                "an action's secrets are not those that its envelope binds",
            ));
        }
        Ok((args, secrets))
    }

    /// A target may repeat what it was sent.
    pub(super) async fn blot_detail(&self, action: &Action, detail: &mut Detail) -> Result<()> {
        let Detail { message, changed, result, by, .. } = detail;
        let has_text = message.is_some() || changed.is_some() || result.is_some();
        if has_text && by.is_none() {
            let blotter = self.secrets(action).await?.blotter();
            message.iter_mut().chain(changed).for_each(|text| blotter.text(text));
            *result = result.as_ref().map(|result| json::text(&blotter.json(result.get())));
        }
        Ok(())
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
        let (_, Secrets(secrets)) = self.unmasked(&action).await?;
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
