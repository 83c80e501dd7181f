//! Opens the gate, and serves its HTTP API, MCP endpoint and web app.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use axum::Router;
use countersign_gate::{Gate, PolicyFileStatus};
use countersign_runtime::Clock;
use countersign_store::{Database, LONG_TIMEOUT, OpenPurpose, Store};
use tokio::net::{TcpListener, TcpSocket};

use crate::config::Config;
use crate::{connections, data_folder, endpoints, http};

/// The length of the queue of new connections. After a restart, every waiting agent reconnects at
/// once.
const LISTEN_BACKLOG: u32 = 4096;
/// How long requests in progress may take to finish at shutdown.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(25);

/// A gate that is ready to serve.
pub struct Server {
    pub gate: Gate,
    store: Store,
    router: Router,
    metrics: Option<TcpListener>,
}

impl Server {
    /// Checks the configuration and the policies, opens the database, and offers each tenant's
    /// policy file to the gate.
    pub async fn prepare(config: &Config, clock: Clock) -> Result<Self> {
        config.check_connectors()?;
        let tenants = config.settings.tenants.keys();
        let policies: Result<Vec<_>> =
            tenants.map(|tenant| Ok((tenant, config.load_policy(tenant)?))).collect();
        let policies = policies?;
        let (gate, store) = open(config, clock).await?;
        gate.recover_after_restart().await?;
        gate.governance.discover_upstream_tools(false).await?;
        for (tenant, (file, policy)) in policies {
            policy.warnings.iter().for_each(|warning| tracing::warn!("{}", file.report(warning)));
            if let Some(admin) = gate.identity.locked_out_admins(tenant).await?.first() {
                tracing::warn!(
                    "no admin of tenant `{tenant}` has a passkey for this `public_url`; make one with \
                     `countersign people recover {admin} --tenant {tenant}`"
                );
            }
            let status = gate.governance.sync_policy_file(tenant, &file.text).await?;
            if status == PolicyFileStatus::Behind {
                tracing::warn!(
                    "{} is an earlier version of the policy in force for tenant `{tenant}`; \
                     `countersign policy export --tenant {tenant}` prints the current one",
                    file.path.display()
                );
            } else if let PolicyFileStatus::Proposed(id) = status {
                tracing::warn!(
                    "{} differs from the policy in force for tenant `{tenant}`. \
                     It takes effect once an admin approves it at {}",
                    file.path.display(),
                    gate.public_url.card(id)
                );
                if let Err(why) = gate.tenants.installed_roles(tenant).await? {
                    tracing::warn!("until then its calls are blocked, because of {why}");
                }
            }
        }
        let router = endpoints::router(&gate, &store, &config.settings.public_url);
        let metrics = match config.settings.metrics {
            Some(address) => Some(listen(address).await.context("for `metrics`")?),
            None => None,
        };
        Ok(Self { gate, store, router, metrics })
    }

    /// Serves until `stop` completes, then lets the requests in progress finish.
    pub async fn run(self, listener: TcpListener, stop: impl Future<Output = ()>) -> Result<()> {
        let Self { gate, store, router, metrics } = self;
        let jobs_gate = gate.clone();
        let metrics_gate = gate.clone();
        let jobs = tokio::spawn(async move { jobs_gate.run_jobs().await });
        if let Some(listener) = metrics {
            tokio::spawn(async move {
                connections::serve(
                    listener,
                    http::metrics_router(metrics_gate.clone()),
                    metrics_gate.signals.closed(),
                )
                .await
            });
        }
        let serving = async {
            connections::serve(listener, router, gate.signals.closed()).await;
            gate.wait_for_executions().await;
        };
        let overdue = async {
            stop.await;
            gate.signals.close();
            tokio::time::sleep(SHUTDOWN_TIMEOUT).await;
        };
        tokio::select! {
            () = serving => {}
            () = overdue => tracing::warn!("some requests were still in progress at shutdown"),
        }
        jobs.await?;
        gate.governance.stop_upstreams().await;
        store.close().await;
        Ok(())
    }
}

/// Binds a listener to `address`. An error includes advice for the operator.
pub async fn listen(address: SocketAddr) -> Result<TcpListener> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(LISTEN_BACKLOG)
    };
    bind().map_err(|error| {
        let help = match error.kind() {
            ErrorKind::AddrInUse => {
                "stop what uses that port, or choose another in `listen` and `public_url`"
            }
            ErrorKind::PermissionDenied => "choose a port above 1023 in `listen`",
            _ => "set `listen` to an address of this machine",
        };
        anyhow!("cannot listen on {address}: {error}\n  help: {help}")
    })
}

/// Opens the gate without serving it, as the command line does.
pub async fn open(config: &Config, clock: Clock) -> Result<(Gate, Store)> {
    let (store, _setup_lock) = open_store(config, OpenPurpose::Use).await?;
    Ok((open_gate(config, &store, clock).await?, store))
}

pub async fn open_gate(config: &Config, store: &Store, clock: Clock) -> Result<Gate> {
    let key = data_folder::load_or_create_key(&config.data, store).await?;
    Gate::open(&config.settings, store.clone(), key, clock).await.context("cannot start the gate")
}

/// Prepares the data folder and opens the database. Also returns the setup lock, for the caller to
/// hold until the gate is open.
pub async fn open_store(
    config: &Config,
    purpose: OpenPurpose,
) -> Result<(Store, data_folder::SetupLock)> {
    let database = config.database()?;
    let unwritable = |error| {
        let help = "give this user write access to it, or point `data` at another folder";
        anyhow!(
            "cannot write to the data folder {}: {error}\n  help: {help}",
            config.data.display()
        )
    };
    let prepared = tokio::task::block_in_place(|| data_folder::prepare(&config.data, &database));
    let setup_lock = prepared.map_err(unwritable)?;
    let timeout = if purpose == OpenPurpose::Use { config.database_timeout } else { LONG_TIMEOUT };
    let store = Store::open(&database, purpose, timeout).await.map_err(|error| {
        let help = match database {
            _ if matches!(error, countersign_store::Error::InUse) => {
                "stop every gate that uses this database, on any machine, and then restore"
            }
            _ if matches!(error, countersign_store::Error::Restoring) => "wait for it to end",
            Database::Sqlite(_) => {
                "check that this user can write the file, and that the disk has room. If it is damaged, move it aside with its -wal and -shm, and restore a backup"
            }
            Database::Postgres(_) => "check that PostgreSQL is running, and the URL in `database`",
        };
        anyhow!("cannot open {database}: {error}\n  help: {help}")
    })?;
    Ok((store, setup_lock))
}
