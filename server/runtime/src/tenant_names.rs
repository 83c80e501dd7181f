//! The tenants that the configuration has.

use std::collections::BTreeSet;
use std::sync::Arc;

use countersign_types::Tenant;

use crate::{Error, Result};

/// The names of the configured tenants.
///
/// The database keeps the data of a tenant that was removed from the configuration, so every
/// service checks against this list.
#[derive(Clone)]
pub struct TenantNames(Arc<BTreeSet<Tenant>>);

impl TenantNames {
    pub fn new(names: impl IntoIterator<Item = Tenant>) -> Self {
        Self(Arc::new(names.into_iter().collect()))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Tenant> {
        self.0.iter()
    }

    /// Fails unless the configuration has `tenant`.
    pub fn check(&self, tenant: &Tenant) -> Result<()> {
        if self.0.contains(tenant) { Ok(()) } else { Err(Error::no_such_tenant(tenant)) }
    }
}
