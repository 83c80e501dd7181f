//! What the operator's configuration tells the gate.

use std::collections::{BTreeMap, HashMap};

use countersign_core::policy::Platform;
use countersign_core::resource::{Glob, Location, Pattern};
use countersign_types::Tenant;
use url::Url;

use crate::connector::{Connector, Files};

#[derive(Clone, Debug)]
pub struct Settings {
    /// An origin, with `/` as its path.
    pub public_url: Url,
    pub connectors: BTreeMap<String, ConnectorSettings>,
    pub tenants: BTreeMap<Tenant, TenantSettings>,
    /// The gate's own configuration, data and binary.
    pub protected: Vec<Location>,
}

#[derive(Clone, Debug)]
pub enum ConnectorSettings {
    /// `root` has no link in it.
    Files { root: Location },
}

#[derive(Clone, Debug, Default)]
pub struct TenantSettings {
    /// `None` for every tool.
    pub tools: Option<Vec<Glob>>,
}

impl Settings {
    pub fn platform(&self, tenant: &Tenant) -> Platform {
        Platform {
            tools: self
                .open_connectors()
                .values()
                .flat_map(|connector| connector.tools())
                .collect(),
            entitled: self.tenants.get(tenant).and_then(|tenant| tenant.tools.clone()),
            protected: self.protected.iter().map(Pattern::protecting).collect(),
        }
    }

    pub(crate) fn open_connectors(&self) -> HashMap<String, Box<dyn Connector>> {
        let open = |(name, settings): (&String, &ConnectorSettings)| {
            let connector: Box<dyn Connector> = match settings {
                ConnectorSettings::Files { root } => Box::new(Files::new(name, root.clone())),
            };
            (name.clone(), connector)
        };
        self.connectors.iter().map(open).collect()
    }
}
