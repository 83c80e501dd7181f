//! Handoffs: the artifacts that a role accepts from other roles, and the checks that they must
//! pass.

use countersign_types::{Reason, ResourceKind, ResourceName, Validation, ValidatorVerdict};
use serde_json::Value;

use super::file::AcceptanceFile;
use super::load::PolicyLoader;
use super::schema::Schema;
use super::validator::{RequiredValidator, SCHEMA_VALIDATOR};
use super::{Call, Denial, Policy};
use crate::diagnostic::{Diagnostic, excerpt};

/// A role's rule for accepting one type of artifact.
#[derive(Debug)]
pub(super) struct HandoffRule {
    /// The roles that may send the artifact.
    from: Vec<String>,
    schema: Schema,
    pub validators: Vec<RequiredValidator>,
}

/// An artifact on its way to a role that accepts this type of artifact from this sender.
#[derive(Clone, Debug)]
pub struct Handoff {
    pub receiver: String,
    /// The result of checking the content against the receiver's schema.
    pub schema_check: Validation,
    /// The validators that the receiver requires.
    pub validators: Vec<RequiredValidator>,
}

impl HandoffRule {
    pub fn new(
        AcceptanceFile { from, schema, validators, overrule }: &AcceptanceFile,
        loader: &mut PolicyLoader<'_>,
    ) -> Result<Self, Diagnostic> {
        let required_validators = validators
            .iter()
            .map(|name| loader.validators.resolve(name, false, *overrule))
            .collect::<Result<_, _>>()?;
        Ok(Self {
            from: loader.resolve_roles(from)?,
            schema: Schema::new(schema.get_ref(), schema.span())?,
            validators: required_validators,
        })
    }
}

impl Policy {
    /// Checks that `receiver` accepts an artifact of type `kind` from the caller. The receiver must
    /// accept it from the caller's role, and from every role that limits the caller.
    pub fn check_handoff(
        &self,
        call: &Call<'_>,
        receiver: &str,
        kind: &str,
        content: &Value,
    ) -> Result<Handoff, Denial> {
        let senders = || call.limiting_roles.iter().map(String::as_str).chain([call.role]);
        let accepts_senders = |rule: &&HandoffRule| {
            senders().all(|sender| rule.from.iter().any(|name| name == sender))
        };
        let Some(rule) = self
            .roles
            .get(receiver)
            .and_then(|role| role.accepts.get(kind))
            .filter(accepts_senders)
        else {
            let why = format!(
                "role `{}` does not accept a `{}` from role `{}`",
                excerpt(receiver),
                excerpt(kind),
                call.role
            );
            return Err(Denial::new(Reason::ForbiddenName, why)
                .with_resource(Some(ResourceName::new(ResourceKind::Name, receiver))));
        };
        let schema_check = match rule.schema.check(content) {
            Ok(()) => Validation::new(SCHEMA_VALIDATOR, ValidatorVerdict::Pass),
            Err(invalid) => {
                Validation::rejection(SCHEMA_VALIDATOR, invalid.0.replacen("args", "content", 1))
            }
        };
        Ok(Handoff {
            receiver: receiver.to_owned(),
            schema_check,
            validators: rule.validators.clone(),
        })
    }
}
