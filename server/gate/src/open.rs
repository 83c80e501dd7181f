//! Builds the parts of a gate, in the order in which they depend on each other.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use countersign_audit::AuditLog;
use countersign_connectors::ConnectorSettings;
use countersign_core::key::GateKey;
use countersign_core::policy::ConnectorTools;
use countersign_identity::Identity;
use countersign_notify::Notifier;
use countersign_runtime::{Clock, Job, LogWriter, PublicUrl, Result, TenantNames};
use countersign_store::Store;
use countersign_types::Tenant;
use tokio_util::task::TaskTracker;

use crate::actions::Actions;
use crate::admin::{Admin, Freezes};
use crate::approvals::{Approvals, Ceremonies};
use crate::callers::memory::MemoryPools;
use crate::callers::{AgentLimiters, CallerCache, Callers, TurnedAwayJob};
use crate::cleanup::CleanupJob;
use crate::clock_correction::ClockJob;
use crate::connector_services::ConnectorStorage;
use crate::erasure::{Erasure, ErasureJob};
use crate::expiry::ExpiryJob;
use crate::governance::{Governance, RunningReplays, UpstreamJob};
use crate::metrics::Metrics;
use crate::pipeline::{Pipeline, ReconciliationJob, RunRootCache};
use crate::rollback::{RollbackCheckJob, RollbackGuard};
use crate::runs::Runs;
use crate::serving::Background;
use crate::settings::Settings;
use crate::signals::{ChangeFeedJob, Signals};
use crate::telemetry::{Telemetry, TraceJob};
use crate::tenants::{TenantState, Tenants};
use crate::validator::{Validator, ValidatorSettings};
use crate::validity::Validity;
use crate::vault::Vault;
use crate::views::Views;
use crate::{Gate, GateParts};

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
        for tenant in settings.tenants.keys() {
            store.ensure_tenant(tenant).await?;
        }
        let vault = Vault::new(store.clone(), &key);
        vault.encrypt_old_secrets().await?;
        Ok(Self(Arc::new(build_parts(settings, store, Arc::new(key), clock, vault))))
    }
}

fn build_parts(
    settings: &Settings,
    store: Store,
    key: Arc<GateKey>,
    clock: Clock,
    vault: Vault,
) -> GateParts {
    let public_url = PublicUrl::new(settings.public_url.clone());
    let tenant_names = TenantNames::new(settings.tenants.keys().cloned());
    let connectors = Arc::new(settings.open_connectors());
    let metrics = settings.metrics.map(|_| Arc::new(Metrics::new()));
    let telemetry = settings.collector.clone().map(Telemetry::new).map(Arc::new);

    // The services that other crates provide.
    let notifier = Arc::new(Notifier::new(
        store.clone(),
        clock.clone(),
        public_url.clone(),
        settings.channels.clone(),
    ));
    let log = LogWriter::new(store.clone(), clock.clone(), tenant_names.clone(), notifier.clone());
    let identity = Arc::new(Identity::new(
        store.clone(),
        clock.clone(),
        log.clone(),
        tenant_names.clone(),
        public_url.clone(),
    ));
    let audit = Arc::new(AuditLog::new(
        store.clone(),
        clock.clone(),
        Arc::clone(&key),
        log.clone(),
        tenant_names.clone(),
    ));

    // What this process keeps in memory.
    let caller_cache = Arc::new(CallerCache::default());
    let tenants = Arc::new(Tenants {
        store: store.clone(),
        caller_cache: Arc::clone(&caller_cache),
        states: tenant_states(settings, &key),
    });
    let callers = Arc::new(Callers {
        store: store.clone(),
        clock: clock.clone(),
        key: Arc::clone(&key),
        caller_cache: Arc::clone(&caller_cache),
        tenants: Arc::clone(&tenants),
        max_refused_bytes: settings.max_refused_bytes,
        limiters: AgentLimiters::default(),
        memory: Arc::new(MemoryPools::for_gate()),
    });
    let signals = Arc::new(Signals {
        tenants: Arc::clone(&tenants),
        watched_actions: Default::default(),
        closing: Default::default(),
    });

    // Actions, and what can void them.
    let actions = Arc::new(Actions {
        store: store.clone(),
        clock: clock.clone(),
        public_url: public_url.clone(),
        vault: vault.clone(),
        metrics: metrics.clone(),
        telemetry: telemetry.clone(),
        signals: Arc::clone(&signals),
        notifier: Arc::clone(&notifier),
    });
    let validity = Arc::new(Validity {
        store: store.clone(),
        clock: clock.clone(),
        tenants: Arc::clone(&tenants),
        callers: Arc::clone(&callers),
        actions: Arc::clone(&actions),
        identity: Arc::clone(&identity),
    });
    let freezes = Arc::new(Freezes {
        store: store.clone(),
        clock: clock.clone(),
        log: log.clone(),
        tenants: Arc::clone(&tenants),
        callers: Arc::clone(&callers),
        actions: Arc::clone(&actions),
        validity: Arc::clone(&validity),
        identity: Arc::clone(&identity),
    });
    let rollback_guard = Arc::new(RollbackGuard {
        store: store.clone(),
        log: log.clone(),
        tenants: Arc::clone(&tenants),
        freezes: Arc::clone(&freezes),
        high_water_mark_file: settings.high_water_mark_file.clone(),
        high_water_mark_lock: Default::default(),
        revocations_file: settings.revocations_file.clone(),
        revocations_lock: Default::default(),
    });

    // What proposes, decides and executes actions.
    let governance = Arc::new(Governance {
        store: store.clone(),
        clock: clock.clone(),
        public_url: public_url.clone(),
        log: log.clone(),
        connectors: Arc::clone(&connectors),
        tenants: Arc::clone(&tenants),
        actions: Arc::clone(&actions),
        identity: Arc::clone(&identity),
        audit: Arc::clone(&audit),
        replays: RunningReplays::default(),
    });
    let validator = |(name, settings): (&String, &ValidatorSettings)| {
        (name.clone(), Validator::new(settings.clone(), clock.clone(), Arc::clone(&key)))
    };
    let pipeline = Arc::new(Pipeline {
        store: store.clone(),
        clock: clock.clone(),
        log: log.clone(),
        vault: vault.clone(),
        connectors: Arc::clone(&connectors),
        metrics: metrics.clone(),
        tenants: Arc::clone(&tenants),
        callers: Arc::clone(&callers),
        signals: Arc::clone(&signals),
        actions: Arc::clone(&actions),
        validity: Arc::clone(&validity),
        rollback_guard: Arc::clone(&rollback_guard),
        governance: Arc::clone(&governance),
        audit: Arc::clone(&audit),
        instance_id: settings.instance_id.clone(),
        validators: settings.validators.iter().map(validator).collect(),
        connector_storage: Arc::new(ConnectorStorage {
            store: store.clone(),
            vault: vault.clone(),
        }),
        run_roots: RunRootCache::default(),
        executions: TaskTracker::new(),
    });
    let approvals = Arc::new(Approvals {
        store: store.clone(),
        clock: clock.clone(),
        key: Arc::clone(&key),
        log: log.clone(),
        vault: vault.clone(),
        tenants: Arc::clone(&tenants),
        callers: Arc::clone(&callers),
        actions: Arc::clone(&actions),
        validity: Arc::clone(&validity),
        governance: Arc::clone(&governance),
        pipeline: Arc::clone(&pipeline),
        identity: Arc::clone(&identity),
    });
    let admin = Arc::new(Admin {
        store: store.clone(),
        validity: Arc::clone(&validity),
        freezes: Arc::clone(&freezes),
        rollback_guard: Arc::clone(&rollback_guard),
        identity: Arc::clone(&identity),
    });
    let ceremonies = Ceremonies {
        approvals: Arc::clone(&approvals),
        admin: Arc::clone(&admin),
        identity: Arc::clone(&identity),
    };
    let views = Views {
        tenants: Arc::clone(&tenants),
        store: store.clone(),
        clock: clock.clone(),
        vault: vault.clone(),
        actions: Arc::clone(&actions),
        approvals: Arc::clone(&approvals),
        audit: Arc::clone(&audit),
    };
    let runs = Runs {
        store: store.clone(),
        clock: clock.clone(),
        key: Arc::clone(&key),
        log: log.clone(),
        connectors: Arc::clone(&connectors),
        callers: Arc::clone(&callers),
    };
    let erasure = Arc::new(Erasure {
        store: store.clone(),
        connectors: Arc::clone(&connectors),
        audit: Arc::clone(&audit),
    });

    let clock_job = ClockJob {
        store: store.clone(),
        clock: clock.clone(),
        log: log.clone(),
        tenants: Arc::clone(&tenants),
        actions: Arc::clone(&actions),
    };
    let mut jobs: Vec<Box<dyn Job>> = vec![
        Box::new(clock_job.clone()),
        Box::new(ExpiryJob {
            store: store.clone(),
            clock: clock.clone(),
            metrics: metrics.clone(),
            tenants: Arc::clone(&tenants),
            signals: Arc::clone(&signals),
            validity: Arc::clone(&validity),
            governance: Arc::clone(&governance),
            identity: Arc::clone(&identity),
            max_pending: settings.max_pending,
            progress: HashMap::new(),
        }),
        Box::new(CleanupJob { store: store.clone(), clock: clock.clone(), caller_cache }),
        Box::new(TurnedAwayJob { callers: Arc::clone(&callers) }),
        Box::new(ReconciliationJob { pipeline: Arc::clone(&pipeline), due: HashMap::new() }),
        Box::new(ChangeFeedJob { store: store.clone(), signals: Arc::clone(&signals) }),
        Box::new(RollbackCheckJob { guard: Arc::clone(&rollback_guard), recorded_epochs: None }),
    ];
    jobs.extend(audit.jobs());
    jobs.extend(notifier.jobs());
    for (name, upstream) in &connectors.upstreams {
        jobs.push(Box::new(UpstreamJob::new(
            Arc::clone(&governance),
            name.clone(),
            Arc::clone(upstream),
        )));
    }
    if let Some(erase_after) = settings.erase_after {
        jobs.push(Box::new(ErasureJob {
            erasure: Arc::clone(&erasure),
            tenant_names,
            erase_after,
        }));
    }
    if let Some(telemetry) = telemetry.clone() {
        jobs.push(Box::new(TraceJob { telemetry, last_result: Ok(()) }));
    }

    GateParts {
        callers,
        pipeline,
        runs,
        views,
        approvals,
        ceremonies,
        identity,
        admin,
        freezes,
        governance,
        audit,
        erasure,
        notifier,
        rollback_guard,
        clock,
        public_url,
        tenants,
        signals,
        store,
        metrics,
        telemetry,
        background: Background::new(jobs, clock_job),
    }
}

/// Returns the state that each tenant starts with.
fn tenant_states(settings: &Settings, key: &GateKey) -> HashMap<Tenant, TenantState> {
    let mut states = HashMap::new();
    for tenant in settings.tenants.keys() {
        let mut platform = settings.platform(tenant);
        // An upstream's tools are not available until they have been accepted.
        for (name, connector) in &mut platform.connectors {
            if let Some(ConnectorSettings::Mcp(_)) = settings.connectors.get(name) {
                connector.tools = ConnectorTools::Upstream(Some(BTreeMap::new()));
            }
        }
        platform.salt_targets(&key.derive("targets").0);
        states.insert(tenant.clone(), TenantState::new(platform));
    }
    states
}
