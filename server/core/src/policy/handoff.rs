//! What a role takes from others.

use countersign_types::{Opinion, Reason, Validation};
use serde_json::Value;

use super::file::AcceptanceFile;
use super::load::Loader;
use super::schema::Schema;
use super::validator::{Demand, SCHEMA};
use super::{Call, Denial, Policy};
use crate::mistake::{Mistake, excerpt};

#[derive(Debug)]
pub(super) struct Acceptance {
    from: Vec<String>,
    schema: Schema,
    pub demands: Vec<Demand>,
}

/// An artifact on its way to a role that takes its type from its sender.
#[derive(Clone, Debug)]
pub struct Handoff {
    pub receiver: String,
    /// By the receiver's schema.
    pub shape: Validation,
    pub demands: Vec<Demand>,
}

impl Acceptance {
    pub fn new(
        AcceptanceFile { from, schema, validators, overrule }: &AcceptanceFile,
        loader: &mut Loader<'_>,
    ) -> Result<Self, Mistake> {
        let demands = validators
            .iter()
            .map(|name| loader.validators.demand(name, false, *overrule))
            .collect::<Result<_, _>>()?;
        Ok(Self {
            from: loader.roles(from)?,
            schema: Schema::new(schema.get_ref(), schema.span())?,
            demands,
        })
    }
}

impl Policy {
    /// Every role that steers the caller must be one that the receiver takes it from.
    pub fn handoff(
        &self,
        call: &Call<'_>,
        (receiver, kind): (&str, &str),
        content: &Value,
    ) -> Result<Handoff, Denial> {
        let senders = || call.limits.iter().map(String::as_str).chain([call.role]);
        let takes =
            |it: &&Acceptance| senders().all(|sender| it.from.iter().any(|name| name == sender));
        let Some(acceptance) =
            self.roles.get(receiver).and_then(|role| role.accepts.get(kind)).filter(takes)
        else {
            let why = format!(
                "role `{}` takes no `{}` from `{}`",
                excerpt(receiver),
                excerpt(kind),
                call.role
            );
            return Err(
                Denial::new(Reason::ForbiddenName, why).about(Some(format!("name:{receiver}")))
            );
        };
        let shape = match acceptance.schema.check(content) {
            Ok(()) => Validation::new(SCHEMA, Opinion::Pass),
            Err(invalid) => Validation::rejecting(SCHEMA, invalid.0.replacen("args", "content", 1)),
        };
        Ok(Handoff { receiver: receiver.to_owned(), shape, demands: acceptance.demands.clone() })
    }
}
