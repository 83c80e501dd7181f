//! The kinds of connector, and how each is created from its settings.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use countersign_core::policy::ConnectorInfo;
use countersign_core::resource::NormalizedPath;

use crate::files::FilesConnector;
use crate::git::{GitConnector, GitSettings};
use crate::http::{HttpConnector, HttpSettings};
use crate::mcp::{McpConnector, McpSettings};
use crate::role_store::StoreConnector;
use crate::sql::{SqlConnector, SqlSettings};
use crate::stub::StubConnector;
use crate::{Connector, MemoryBudget};

/// The kind and the settings of one connector.
#[derive(Clone, Debug)]
pub enum ConnectorSettings {
    /// A folder of files. `root` contains no symbolic link.
    Files {
        root: NormalizedPath,
    },
    Git(GitSettings),
    Http(HttpSettings),
    Mcp(McpSettings),
    Sql(SqlSettings),
    Store,
    /// Offers the same tools as another connector, but has no target.
    Stub(ConnectorInfo),
}

/// The gate's connectors, by name. Creating a connector does not contact its target.
#[derive(Default)]
pub struct Connectors {
    pub all: HashMap<String, Arc<dyn Connector>>,
    /// The `mcp` connectors, whose tools the gate must list and accept.
    pub upstreams: HashMap<String, Arc<McpConnector>>,
    /// The `git` connectors, whose mirrors the gate must prune.
    pub repositories: HashMap<String, Arc<GitConnector>>,
}

impl Connectors {
    /// Creates a connector for each entry of `settings`.
    pub fn new(
        settings: &BTreeMap<String, ConnectorSettings>,
        memory: &'static dyn MemoryBudget,
    ) -> Self {
        let mut connectors = Self::default();
        for (name, settings) in settings {
            let connector: Arc<dyn Connector> = match settings.clone() {
                ConnectorSettings::Files { root } => Arc::new(FilesConnector::new(root, memory)),
                ConnectorSettings::Git(settings) => {
                    let git = Arc::new(GitConnector::new(settings));
                    connectors.repositories.insert(name.clone(), Arc::clone(&git));
                    git
                }
                ConnectorSettings::Http(settings) => Arc::new(HttpConnector::new(settings, memory)),
                ConnectorSettings::Sql(settings) => Arc::new(SqlConnector::new(settings, memory)),
                ConnectorSettings::Store => Arc::new(StoreConnector { name: name.clone() }),
                ConnectorSettings::Stub(info) => Arc::new(StubConnector(info)),
                ConnectorSettings::Mcp(settings) => {
                    let upstream = Arc::new(McpConnector::new(name, settings));
                    connectors.upstreams.insert(name.clone(), Arc::clone(&upstream));
                    upstream
                }
            };
            connectors.all.insert(name.clone(), connector);
        }
        connectors
    }
}
