//! Which scopes an approver is offered, and how long a grant lasts.

use std::collections::BTreeMap;
use std::time::Duration;

use countersign_types::{Class, Scope};
use toml::Spanned;

use super::file::{ClassFile, Text};
use super::route::window;
use super::{Ask, Policy};
use crate::mistake::Mistake;

/// What one class, role or route says of it.
#[derive(Debug, Default)]
pub(super) struct Offering {
    scopes: Option<Vec<Scope>>,
    grant_for: Option<Duration>,
}

impl Offering {
    pub fn new(scopes: &Option<Vec<Scope>>, grant_for: &Option<Text>) -> Result<Self, Mistake> {
        Ok(Self { scopes: scopes.clone(), grant_for: grant_for.as_ref().map(window).transpose()? })
    }
}

pub(super) fn of_classes(
    written: &BTreeMap<Class, Spanned<ClassFile>>,
) -> Result<BTreeMap<Class, Offering>, Mistake> {
    let read = |(class, file): (&Class, &Spanned<ClassFile>)| match class {
        Class::Credential => {
            Err(Mistake::new(file.span(), "the class `credential` is always signed once"))
        }
        _ => Ok((*class, Offering::new(&file.get_ref().scopes, &file.get_ref().grant_for)?)),
    };
    written.iter().map(read).collect()
}

pub fn default_scopes(class: Class) -> &'static [Scope] {
    match class {
        Class::Read | Class::ReversibleWrite => Scope::ALL,
        Class::IrreversibleWrite => &[Scope::Once, Scope::Call, Scope::Resource],
        Class::External | Class::Credential => &[Scope::Once],
    }
}

impl Policy {
    /// Routes take the place of what the class says. `limits`, such as a role's, can only cut that down.
    pub(super) fn offer(
        &self,
        class: Class,
        routes: &[&Offering],
        limits: &[&Offering],
    ) -> (Vec<Scope>, Duration) {
        let own = self.classes.get(&class);
        let mut lists: Vec<&[Scope]> =
            routes.iter().filter_map(|it| it.scopes.as_deref()).collect();
        if lists.is_empty() {
            lists.push(own.and_then(|it| it.scopes.as_deref()).unwrap_or(default_scopes(class)));
        }
        lists.extend(limits.iter().filter_map(|it| it.scopes.as_deref()));
        let is_offered =
            |scope: &Scope| *scope == Scope::Once || lists.iter().all(|list| list.contains(scope));
        let lasts =
            routes.iter().filter_map(|it| it.grant_for).min().or(own.and_then(|it| it.grant_for));
        let lasts = limits
            .iter()
            .filter_map(|it| it.grant_for)
            .fold(lasts.unwrap_or(Ask::GRANT_FOR), Duration::min);
        (Scope::ALL.iter().copied().filter(is_offered).collect(), lasts)
    }
}
