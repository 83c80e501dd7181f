//! What the operator's configuration tells the gate.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use countersign_core::policy::{Offer, Platform};
use countersign_core::resource::{Glob, Location, Pattern};
use countersign_types::Tenant;
use url::Url;

use crate::connector::{
    Connector, Files, Git, GitSettings, Http, HttpSettings, Inert, Mcp, McpSettings, RoleStore,
    Sql, SqlSettings,
};

#[derive(Clone, Debug)]
pub struct Settings {
    /// An origin, with `/` as its path.
    pub public_url: Url,
    /// The same after a restart, and another for each gate that runs at the same time.
    pub station: String,
    pub connectors: BTreeMap<String, ConnectorSettings>,
    pub validators: BTreeMap<String, crate::ValidatorSettings>,
    pub channels: BTreeMap<String, crate::Channel>,
    pub tenants: BTreeMap<Tenant, TenantSettings>,
    /// The gate's own configuration, data and binary.
    pub protected: Vec<Location>,
    /// The age at which payloads are erased.
    pub erase_after: Option<std::time::Duration>,
    /// Where Prometheus scrapes.
    pub metrics: Option<std::net::SocketAddr>,
    /// The actions that one agent may have waiting for people.
    pub max_pending: u64,
    /// What one agent's refused calls may store in a day.
    pub max_refused_bytes: u64,
    /// A file that is not restored with the database.
    pub witness: std::path::PathBuf,
    /// Another such file, which records the tokens and passkeys that have ended.
    pub revocations: std::path::PathBuf,
    pub collector: Option<crate::Collector>,
}

#[derive(Clone, Debug)]
pub enum ConnectorSettings {
    /// `root` has no link in it.
    Files {
        root: Location,
    },
    Git(GitSettings),
    Http(HttpSettings),
    Mcp(McpSettings),
    Sql(SqlSettings),
    Store,
    /// Another's tools, with no target.
    Inert(Offer),
}

#[derive(Clone, Debug, Default)]
pub struct TenantSettings {
    /// `None` for every tool.
    pub tools: Option<Vec<Glob>>,
}

/// The connectors by name. Opening one touches nothing yet.
#[derive(Default)]
pub(crate) struct Connectors {
    pub all: HashMap<String, Arc<dyn Connector>>,
    pub upstreams: HashMap<String, Arc<Mcp>>,
    pub repositories: HashMap<String, Arc<Git>>,
}

impl Settings {
    pub fn platform(&self, tenant: &Tenant) -> Platform {
        let connectors = self.open_connectors().all.into_iter();
        Platform {
            connectors: connectors.map(|(name, connector)| (name, connector.describe())).collect(),
            validators: Some(
                self.validators.iter().map(|(name, it)| (name.clone(), it.checks_steps)).collect(),
            ),
            entitled: self.tenants.get(tenant).and_then(|tenant| tenant.tools.clone()),
            protected: self.protected.iter().map(Pattern::protecting).collect(),
        }
    }

    pub(crate) fn open_connectors(&self) -> Connectors {
        let mut connectors = Connectors::default();
        for (name, settings) in &self.connectors {
            let connector: Arc<dyn Connector> = match settings.clone() {
                ConnectorSettings::Files { root } => Arc::new(Files::new(root)),
                ConnectorSettings::Git(settings) => {
                    let git = Arc::new(Git::new(settings));
                    connectors.repositories.insert(name.clone(), Arc::clone(&git));
                    git
                }
                ConnectorSettings::Http(settings) => Arc::new(Http::new(settings)),
                ConnectorSettings::Sql(settings) => Arc::new(Sql::new(settings)),
                ConnectorSettings::Store => Arc::new(RoleStore { name: name.clone() }),
                ConnectorSettings::Inert(offer) => Arc::new(Inert(offer)),
                ConnectorSettings::Mcp(settings) => {
                    let upstream = Arc::new(Mcp::new(name, settings));
                    connectors.upstreams.insert(name.clone(), Arc::clone(&upstream));
                    upstream
                }
            };
            connectors.all.insert(name.clone(), connector);
        }
        connectors
    }
}
