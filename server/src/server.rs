//! Starts the gate and serves its entrances.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use axum::Router;
use countersign_gate::{Clock, Gate, Offered};
use countersign_store::{Database, LONG_TIMEOUT, Purpose, Store};
use tokio::net::{TcpListener, TcpSocket};

use crate::config::Config;
use crate::{connections, console, data_folder, http};

/// After a restart, every agent that waits comes back at once.
const BACKLOG: u32 = 4096;
const DRAIN_FOR: Duration = Duration::from_secs(25);

pub struct Server {
    pub gate: Gate,
    store: Store,
    router: Router,
    metrics: Option<TcpListener>,
}

impl Server {
    /// Checks everything that can be checked, opens the database and offers each tenant's policy.
    pub async fn prepare(config: &Config, clock: Clock) -> Result<Self> {
        config.check_connectors()?;
        let tenants = config.settings.tenants.keys();
        let policies: Result<Vec<_>> =
            tenants.map(|tenant| Ok((tenant, config.policy(tenant)?))).collect();
        let policies = policies?;
        let (gate, store) = open(config, clock).await?;
        gate.recover().await?;
        gate.meet_upstreams(false).await?;
        for (tenant, (file, policy)) in policies {
            policy.warnings.iter().for_each(|warning| tracing::warn!("{}", file.report(warning)));
            if let Some(admin) = gate.stranded_admins(tenant).await?.first() {
                tracing::warn!(
                    "no admin of tenant `{tenant}` has a passkey for this `public_url`; make one with \
                     `countersign people recover {admin} --tenant {tenant}`"
                );
            }
            let offered = gate.offer_policy(tenant, &file.text).await?;
            if offered == Offered::Behind {
                tracing::warn!(
                    "{} is an earlier version of the policy in force for tenant `{tenant}`; \
                     `countersign policy export --tenant {tenant}` prints the current one",
                    file.path.display()
                );
            } else if let Offered::Proposed(id) = offered {
                tracing::warn!(
                    "{} differs from the policy in force for tenant `{tenant}`. \
                     It takes effect once an admin approves it at {}",
                    file.path.display(),
                    gate.url_of(id)
                );
                if let Err(why) = gate.installed_roles(tenant).await? {
                    tracing::warn!("until then its calls are blocked, because of {why}");
                }
            }
        }
        let pages = console::router(gate.clone(), store.clone(), &config.settings.public_url);
        let metrics = match config.settings.metrics {
            Some(address) => Some(listen(address).await.context("for `metrics`")?),
            None => None,
        };
        Ok(Self { router: http::router(gate.clone()).merge(pages), gate, store, metrics })
    }

    /// Serves until `stop`, then lets the requests under way finish.
    pub async fn run(self, listener: TcpListener, stop: impl Future<Output = ()>) -> Result<()> {
        let Self { gate, store, router, metrics } = self;
        let (keeping, scraped) = (gate.clone(), gate.clone());
        let jobs = tokio::spawn(async move { keeping.run_jobs().await });
        if let Some(listener) = metrics {
            tokio::spawn(async move {
                connections::serve(listener, http::metrics(scraped.clone()), scraped.closed()).await
            });
        }
        let serving = async {
            connections::serve(listener, router, gate.closed()).await;
            gate.finish_running().await;
        };
        let overdue = async {
            stop.await;
            gate.close();
            tokio::time::sleep(DRAIN_FOR).await;
        };
        tokio::select! {
            () = serving => {}
            () = overdue => tracing::warn!("some requests were still under way"),
        }
        jobs.await?;
        gate.stop_upstreams().await;
        store.close().await;
        Ok(())
    }
}

/// Every route, as its method and path.
pub fn endpoints() -> Vec<(&'static str, &'static str)> {
    let api = http::endpoints().into_iter().map(|it| (it.method, it.path));
    api.chain(console::endpoints().into_iter().map(|it| (it.method, it.path))).collect()
}

pub async fn listen(address: SocketAddr) -> Result<TcpListener> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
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

/// Opens the gate without serving it, as the console commands do.
pub async fn open(config: &Config, clock: Clock) -> Result<(Gate, Store)> {
    let (store, _setting_up) = open_store(config, Purpose::Use).await?;
    Ok((open_gate(config, &store, clock).await?, store))
}

pub async fn open_gate(config: &Config, store: &Store, clock: Clock) -> Result<Gate> {
    let key = data_folder::key_for(&config.data, store).await?;
    Gate::open(&config.settings, store.clone(), key, clock).await.context("cannot start the gate")
}

pub async fn open_store(
    config: &Config,
    purpose: Purpose,
) -> Result<(Store, data_folder::SettingUp)> {
    let database = config.database()?;
    let unwritable = |error| {
        let help = "give this user write access to it, or point `data` at another folder";
        anyhow!(
            "cannot write to the data folder {}: {error}\n  help: {help}",
            config.data.display()
        )
    };
    let prepared = tokio::task::block_in_place(|| data_folder::prepare(&config.data, &database));
    let setting_up = prepared.map_err(unwritable)?;
    let timeout = if purpose == Purpose::Use { config.database_timeout } else { LONG_TIMEOUT };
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
    Ok((store, setting_up))
}
