//! The gate's settings, which come from the operator's configuration.

use std::collections::BTreeMap;

use countersign_connectors::{ConnectorSettings, Connectors};
use countersign_core::policy::Platform;
use countersign_core::resource::{Glob, NormalizedPath, Pattern};
use countersign_notify::Channel;
use countersign_types::Tenant;
use url::Url;

use crate::connector_services::CurrentRequestMemory;

/// Everything that the gate needs to know from the configuration.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The URL at which people reach the gate. This is an origin, with `/` as its path.
    pub public_url: Url,
    /// Identifies this gate. The id stays the same after a restart, and differs between gates that
    /// run at the same time.
    pub instance_id: String,
    pub connectors: BTreeMap<String, ConnectorSettings>,
    pub validators: BTreeMap<String, crate::ValidatorSettings>,
    pub channels: BTreeMap<String, Channel>,
    pub tenants: BTreeMap<Tenant, TenantSettings>,
    /// The paths of the gate's own configuration, data and binary.
    pub protected: Vec<NormalizedPath>,
    /// The age at which the payloads of log entries are erased.
    pub erase_after: Option<std::time::Duration>,
    /// The address at which Prometheus scrapes the metrics.
    pub metrics: Option<std::net::SocketAddr>,
    /// The most actions that one agent may have waiting for people.
    pub max_pending: u64,
    /// The most bytes that one agent's refused calls may store in a day.
    pub max_refused_bytes: u64,
    /// The file that names a recent log entry, to detect a rollback. This file must not be restored
    /// with the database.
    pub high_water_mark_file: std::path::PathBuf,
    /// The file that records revoked tokens and passkeys. This file must not be restored with the
    /// database either.
    pub revocations_file: std::path::PathBuf,
    pub collector: Option<crate::Collector>,
}

/// The settings of one tenant.
#[derive(Clone, Debug, Default)]
pub struct TenantSettings {
    /// The tools that the tenant may use, or `None` for all tools.
    pub tools: Option<Vec<Glob>>,
}

impl Settings {
    /// Returns what the configuration offers to the tenant's policy: connectors, validators and
    /// tools.
    pub fn platform(&self, tenant: &Tenant) -> Platform {
        let connectors = self.open_connectors().all.into_iter();
        Platform {
            connectors: connectors.map(|(name, connector)| (name, connector.describe())).collect(),
            validators: Some(
                self.validators
                    .iter()
                    .map(|(name, validator)| (name.clone(), validator.checks_steps))
                    .collect(),
            ),
            entitled: self.tenants.get(tenant).and_then(|tenant| tenant.tools.clone()),
            protected: self.protected.iter().map(Pattern::protecting).collect(),
        }
    }

    pub(crate) fn open_connectors(&self) -> Connectors {
        Connectors::new(&self.connectors, &CurrentRequestMemory)
    }
}
