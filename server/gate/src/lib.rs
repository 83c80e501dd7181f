//! The pipeline. Every entrance calls it, and no other code changes an action's state.

mod allowance;
mod answer;
mod authority;
mod ceremony;
mod checkup;
mod cipher;
mod clock;
mod clock_correction;
mod connector;
mod error;
mod governance;
mod health;
mod jobs;
mod lanes;
mod masking;
mod memory;
mod metrics;
mod notify;
mod passkeys;
mod pipeline;
mod process;
mod queue;
mod random;
mod records;
mod revocations;
mod rollback;
mod runs;
mod scopes;
mod secrets;
mod settings;
mod signals;
mod team;
mod telemetry;
mod trail;
mod upkeep;
mod validator;
mod vault;
mod views;
pub mod web;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use countersign_core::manifest::GateKey;
use countersign_core::policy::Tools;
use countersign_store::Store;
use countersign_types::{ActionId, Tenant, Timestamp};
use url::Url;

pub use self::answer::{Answer, Committed};
pub use self::authority::Caller;
pub use self::ceremony::{Ceremony, Finished, Prompt};
pub use self::clock::{Clock, Reading};
pub use self::connector::{
    GitSettings, HttpSettings, HttpTool, McpSettings, Progress, Record, Relay, Request,
    SqlSettings, SqlTarget, Template, Transport, list_tools,
};
pub use self::error::{Error, Result};
pub use self::governance::{Comparison, Offered, Replayed, Shift, Submitted, USUAL_CALLS};
pub use self::lanes::Admitted;
pub use self::memory::RequestMemory;
pub use self::notify::{ALERT, Channel, ESCALATED, Medium};
pub use self::pipeline::{Commit, Contest, Label, Propose, Report, Reported, Reverse, Surveyed};
pub use self::runs::{StartRun, Started};
pub use self::settings::{ConnectorSettings, Settings, TenantSettings};
pub use self::team::Invitation;
pub use self::telemetry::Collector;
pub use self::trail::{Citation, Cite, Erased, Export, Verified, is_time_zone, verify};
pub use self::validator::{Model, ValidatorSettings};

/// A handle on the gate. Clones share it.
#[derive(Clone)]
pub struct Gate(Arc<Parts>);

struct Parts {
    store: Store,
    clock: Clock,
    key: GateKey,
    vault: vault::Vault,
    public_url: Url,
    station: String,
    connectors: settings::Connectors,
    validators: BTreeMap<String, validator::Validator>,
    channels: BTreeMap<String, Channel>,
    tenants: HashMap<Tenant, authority::Tenancy>,
    callers: authority::Callers,
    roots: pipeline::Roots,
    signals: signals::Signals,
    sequencing: tokio::sync::Mutex<()>,
    erase_after: Option<Duration>,
    telemetry: Option<telemetry::Telemetry>,
    replays: governance::Replays,
    metrics: Option<metrics::Metrics>,
    lanes: lanes::Lanes,
    memory: Arc<memory::Shares>,
    max_pending: u64,
    max_refused_bytes: u64,
    running: tokio_util::task::TaskTracker,
    witness: std::path::PathBuf,
    witnessing: tokio::sync::Mutex<()>,
    revocations: std::path::PathBuf,
    remembering: tokio::sync::Mutex<()>,
    panics: jobs::Panics,
    last_passed: health::LastPassed,
    /// An export holds a connection to the database for as long as its reader takes.
    exporting: tokio::sync::Semaphore,
}

impl Gate {
    pub async fn open(
        settings: &Settings,
        store: Store,
        key: GateKey,
        clock: Clock,
    ) -> Result<Self> {
        clock.not_before(store.latest_time().await?);
        let mut tenants = HashMap::new();
        for tenant in settings.tenants.keys() {
            store.ensure_tenant(tenant).await?;
            let mut platform = settings.platform(tenant);
            // No upstream's tool is there until it has been accepted.
            for (name, offer) in &mut platform.connectors {
                if let Some(ConnectorSettings::Mcp(_)) = settings.connectors.get(name) {
                    offer.tools = Tools::Upstream(Some(BTreeMap::new()));
                }
            }
            platform.salt_targets(&key.derive("targets").0);
            tenants.insert(tenant.clone(), authority::Tenancy::new(platform));
        }
        let vault = vault::Vault::new(store.clone(), &key);
        vault.encrypt_old_secrets().await?;
        Ok(Self(Arc::new(Parts {
            store,
            vault,
            clock,
            key,
            public_url: settings.public_url.clone(),
            station: settings.station.clone(),
            connectors: settings.open_connectors(),
            validators: settings
                .validators
                .iter()
                .map(|(name, it)| (name.clone(), validator::Validator::new(it.clone())))
                .collect(),
            channels: settings.channels.clone(),
            tenants,
            callers: authority::Callers::default(),
            roots: pipeline::Roots::default(),
            signals: signals::Signals::default(),
            sequencing: tokio::sync::Mutex::default(),
            erase_after: settings.erase_after,
            telemetry: settings.collector.clone().map(telemetry::Telemetry::new),
            replays: governance::Replays::default(),
            metrics: settings.metrics.map(|_| metrics::Metrics::new()),
            lanes: lanes::Lanes::default(),
            memory: Arc::new(memory::Shares::of_the_gate()),
            max_pending: settings.max_pending,
            max_refused_bytes: settings.max_refused_bytes,
            running: tokio_util::task::TaskTracker::new(),
            witness: settings.witness.clone(),
            witnessing: tokio::sync::Mutex::default(),
            revocations: settings.revocations.clone(),
            remembering: tokio::sync::Mutex::default(),
            panics: jobs::Panics::default(),
            last_passed: health::LastPassed::default(),
            exporting: tokio::sync::Semaphore::new(2),
        })))
    }

    pub fn now(&self) -> Timestamp {
        self.0.clock.now()
    }

    /// The address of an action's card.
    pub fn url_of(&self, id: ActionId) -> String {
        format!("{}actions/{id}", self.0.public_url)
    }

    /// Passkeys are tied to it.
    fn host(&self) -> &str {
        self.0.public_url.domain().unwrap_or_default()
    }

    fn vault(&self) -> &vault::Vault {
        &self.0.vault
    }

    fn store(&self) -> &Store {
        &self.0.store
    }
}
