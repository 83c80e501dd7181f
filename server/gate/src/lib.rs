//! The gate: evaluates agents' calls, collects approvals, and executes what is allowed or approved.
//!
//! The HTTP API, MCP, the web app and the command line all call [`Gate`]. No other code changes the
//! state of an action. Start reading at the `pipeline` module.

mod allowance;
mod answer;
mod audit;
mod ceremony;
mod cipher;
mod clock;
mod clock_correction;
mod connector_services;
mod doctor;
mod error;
mod expiry;
mod governance;
mod health;
mod jobs;
mod masking;
mod memory;
mod metrics;
mod notify;
mod passkeys;
mod pipeline;
mod queue;
mod random;
mod rate_limit;
mod revocations;
mod rollback;
mod runs;
mod scopes;
mod settings;
mod signals;
mod team;
mod telemetry;
mod tenant_state;
mod validator;
mod vault;
mod views;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use countersign_connectors::{self as connector, row_pages};
use countersign_core::manifest::GateKey;
use countersign_core::policy::ConnectorTools;
pub use countersign_http_client as http_client;
use countersign_http_client::redaction;
pub use countersign_protocol::{
    Answer, Citation, Cite, CommitRequest, ContestRequest, Label, ProposeRequest, ReportRequest,
    ReportedStatus, StartRunRequest, StartRunResponse, SurveyResponse, UndoRequest,
};
use countersign_store::Store;
use countersign_types::{ActionId, Tenant, Timestamp};
use url::Url;

pub use self::answer::ChangeResponse;
pub use self::audit::{ErasureReport, Export, VerificationReport, is_time_zone, verify};
pub use self::ceremony::{Ceremony, CeremonyOutcome, PasskeyPrompt};
pub use self::clock::{Clock, ClockReading};
pub use self::connector::{
    ConnectorSettings, GitSettings, HttpSettings, HttpTool, McpSettings, McpTransport,
    PathTemplate, Progress, ProgressRelay, RecordLookup, RequestTemplate, SqlSettings, SqlTarget,
    list_tools,
};
pub use self::error::{Error, Result};
pub use self::governance::{
    DEFAULT_REPLAY_CALLS, PolicyComparison, PolicyEditorOutcome, PolicyFileStatus, ReplayReport,
    VerdictChange,
};
pub use self::memory::RequestMemory;
pub use self::notify::{ALERT_EVENT, Channel, ChannelKind, ESCALATED_EVENT};
pub use self::pipeline::ProposeCommand;
pub use self::rate_limit::RequestPermit;
pub use self::settings::{Settings, TenantSettings};
pub use self::team::Invitation;
pub use self::telemetry::Collector;
pub use self::tenant_state::Caller;
pub use self::validator::{ModelSettings, ValidatorSettings};

/// A handle to the gate. All clones share the same state.
#[derive(Clone)]
pub struct Gate(Arc<GateState>);

struct GateState {
    store: Store,
    clock: Clock,
    key: GateKey,
    vault: vault::Vault,
    public_url: Url,
    instance_id: String,
    connectors: connector::Connectors,
    connector_storage: Arc<dyn connector::Storage>,
    validators: BTreeMap<String, validator::Validator>,
    channels: BTreeMap<String, Channel>,
    tenants: HashMap<Tenant, tenant_state::TenantState>,
    callers: tenant_state::CallerCache,
    run_roots: pipeline::RunRootCache,
    signals: signals::Signals,
    /// Lets only one task at a time add log entries to the Merkle trees.
    sequencer_lock: tokio::sync::Mutex<()>,
    erase_after: Option<Duration>,
    telemetry: Option<telemetry::Telemetry>,
    replays: governance::RunningReplays,
    metrics: Option<metrics::Metrics>,
    limiters: rate_limit::AgentLimiters,
    memory: Arc<memory::MemoryPools>,
    max_pending: u64,
    max_refused_bytes: u64,
    /// The tasks in which connectors are executing actions.
    executions: tokio_util::task::TaskTracker,
    high_water_mark_file: std::path::PathBuf,
    high_water_mark_lock: tokio::sync::Mutex<()>,
    revocations_file: std::path::PathBuf,
    revocations_lock: tokio::sync::Mutex<()>,
    job_panics: jobs::JobPanics,
    last_health_check: health::LastHealthCheck,
    /// Limits concurrent exports. An export holds a database connection for as long as its reader
    /// takes.
    export_permits: tokio::sync::Semaphore,
}

impl Gate {
    /// Opens the gate on `store`, and creates any tenant that the database does not have yet. This
    /// does not start the background jobs.
    pub async fn open(
        settings: &Settings,
        store: Store,
        key: GateKey,
        clock: Clock,
    ) -> Result<Self> {
        clock.advance_to(store.load_latest_time().await?);
        let mut tenants = HashMap::new();
        for tenant in settings.tenants.keys() {
            store.ensure_tenant(tenant).await?;
            let mut platform = settings.platform(tenant);
            // An upstream's tools are not available until they have been accepted.
            for (name, offer) in &mut platform.connectors {
                if let Some(ConnectorSettings::Mcp(_)) = settings.connectors.get(name) {
                    offer.tools = ConnectorTools::Upstream(Some(BTreeMap::new()));
                }
            }
            platform.salt_targets(&key.derive("targets").0);
            tenants.insert(tenant.clone(), tenant_state::TenantState::new(platform));
        }
        let vault = vault::Vault::new(store.clone(), &key);
        vault.encrypt_old_secrets().await?;
        Ok(Self(Arc::new(GateState {
            connector_storage: Arc::new(connector_services::ConnectorStorage {
                store: store.clone(),
                vault: vault.clone(),
            }),
            store,
            vault,
            clock,
            key,
            public_url: settings.public_url.clone(),
            instance_id: settings.instance_id.clone(),
            connectors: settings.open_connectors(),
            validators: settings
                .validators
                .iter()
                .map(|(name, config)| (name.clone(), validator::Validator::new(config.clone())))
                .collect(),
            channels: settings.channels.clone(),
            tenants,
            callers: tenant_state::CallerCache::default(),
            run_roots: pipeline::RunRootCache::default(),
            signals: signals::Signals::default(),
            sequencer_lock: tokio::sync::Mutex::default(),
            erase_after: settings.erase_after,
            telemetry: settings.collector.clone().map(telemetry::Telemetry::new),
            replays: governance::RunningReplays::default(),
            metrics: settings.metrics.map(|_| metrics::Metrics::new()),
            limiters: rate_limit::AgentLimiters::default(),
            memory: Arc::new(memory::MemoryPools::for_gate()),
            max_pending: settings.max_pending,
            max_refused_bytes: settings.max_refused_bytes,
            executions: tokio_util::task::TaskTracker::new(),
            high_water_mark_file: settings.high_water_mark_file.clone(),
            high_water_mark_lock: tokio::sync::Mutex::default(),
            revocations_file: settings.revocations_file.clone(),
            revocations_lock: tokio::sync::Mutex::default(),
            job_panics: jobs::JobPanics::default(),
            last_health_check: health::LastHealthCheck::default(),
            export_permits: tokio::sync::Semaphore::new(2),
        })))
    }

    pub fn now(&self) -> Timestamp {
        self.0.clock.now()
    }

    /// Returns the URL of an action's card.
    pub fn card_url(&self, id: ActionId) -> String {
        format!("{}actions/{id}", self.0.public_url)
    }

    /// Returns the domain of the public URL. Passkeys are tied to this domain.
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
