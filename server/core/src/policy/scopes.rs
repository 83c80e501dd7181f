//! Which scopes an approver is offered, and how long a grant lasts.

use std::collections::BTreeMap;
use std::time::Duration;

use countersign_types::{Class, Scope};
use toml::Spanned;

use super::file::{ClassFile, SpannedText, parse_duration};
use super::{ApprovalRequest, Policy};
use crate::diagnostic::Diagnostic;

/// The `scopes` and `grant_for` keys of one class, role or route.
#[derive(Debug, Default)]
pub(super) struct ScopeSettings {
    scopes: Option<Vec<Scope>>,
    grant_for: Option<Duration>,
}

impl ScopeSettings {
    pub fn new(
        scopes: &Option<Vec<Scope>>,
        grant_for: &Option<SpannedText>,
    ) -> Result<Self, Diagnostic> {
        Ok(Self {
            scopes: scopes.clone(),
            grant_for: grant_for.as_ref().map(parse_duration).transpose()?,
        })
    }
}

/// Compiles the policy's `[classes]` tables.
pub(super) fn load_class_settings(
    files: &BTreeMap<Class, Spanned<ClassFile>>,
) -> Result<BTreeMap<Class, ScopeSettings>, Diagnostic> {
    let load = |(class, file): (&Class, &Spanned<ClassFile>)| match class {
        Class::Credential => Err(Diagnostic::new(
            file.span(),
            "the class `credential` cannot be configured, because its only scope is `once`",
        )),
        _ => Ok((*class, ScopeSettings::new(&file.get_ref().scopes, &file.get_ref().grant_for)?)),
    };
    files.iter().map(load).collect()
}

/// Returns the scopes that are offered for `class` if the policy sets none.
pub fn default_scopes(class: Class) -> &'static [Scope] {
    match class {
        Class::Read | Class::ReversibleWrite => Scope::ALL,
        Class::IrreversibleWrite => &[Scope::Once, Scope::Call, Scope::Resource],
        Class::External | Class::Credential => &[Scope::Once],
    }
}

impl Policy {
    /// Returns the scopes to offer for a call of `class`, and how long a grant lasts.
    ///
    /// The settings of `routes` replace those of the class. `limits`, such as a role's settings,
    /// can only narrow the result.
    pub(super) fn offered_scopes(
        &self,
        class: Class,
        routes: &[&ScopeSettings],
        limits: &[&ScopeSettings],
    ) -> (Vec<Scope>, Duration) {
        let class_settings = self.classes.get(&class);
        let mut lists: Vec<&[Scope]> =
            routes.iter().filter_map(|route| route.scopes.as_deref()).collect();
        if lists.is_empty() {
            lists.push(
                class_settings
                    .and_then(|settings| settings.scopes.as_deref())
                    .unwrap_or(default_scopes(class)),
            );
        }
        lists.extend(limits.iter().filter_map(|limit| limit.scopes.as_deref()));
        let is_offered =
            |scope: &Scope| *scope == Scope::Once || lists.iter().all(|list| list.contains(scope));
        let grant_for = routes
            .iter()
            .filter_map(|route| route.grant_for)
            .min()
            .or(class_settings.and_then(|settings| settings.grant_for));
        let grant_for = limits
            .iter()
            .filter_map(|limit| limit.grant_for)
            .fold(grant_for.unwrap_or(ApprovalRequest::DEFAULT_GRANT_FOR), Duration::min);
        (Scope::ALL.iter().copied().filter(is_offered).collect(), grant_for)
    }
}
