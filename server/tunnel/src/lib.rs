//! Connects to PostgreSQL as libpq does, for the gate's own database and for the `sql` connector.
//!
//! `sqlx` differs from libpq in two ways that it has no setting for. It trusts the system's
//! certificate authorities beside `sslrootcert`, and checks nothing under `sslmode=require`. It also
//! starts each session in UTC and with American dates, after which a session cannot learn what the
//! server's own settings were. So `sqlx` connects to a loopback port of this process. From there the
//! tunnel makes the real connection, and passes on everything but those session settings.

mod server;
mod startup;
mod tls;

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use sqlx::ConnectOptions;
use sqlx::postgres::PgConnectOptions;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};
use url::Url;

use self::server::Server;
use self::tls::TlsSettings;

/// How long a client has to say who it is, and the server to answer that.
const START_WITHIN: Duration = Duration::from_secs(30);
/// Accepting fails while the process has no file descriptor to spare.
const ACCEPT_AGAIN_AFTER: Duration = Duration::from_millis(100);
/// The parameters that the tunnel's own URL sets afresh.
const REPLACED: [&str; 5] = ["application_name", "host", "hostaddr", "password", "port"];

/// A way to one PostgreSQL server. Dropping it stops new connections, and leaves open ones alone.
#[derive(Debug)]
pub struct Tunnel {
    url: TunnelUrl,
    listener: AbortHandle,
}

/// Has the password in it, so it is never printed.
struct TunnelUrl(Url);

impl std::fmt::Debug for TunnelUrl {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("[redacted]")
    }
}

impl Tunnel {
    /// Opens a tunnel to the server that `url` names. Nothing is sent there until a client connects.
    pub async fn open(url: &Url) -> Result<Self, String> {
        let tls = TlsSettings::of(url)?;
        let plain = without(url, TlsSettings::is_parameter);
        let options = PgConnectOptions::from_url(&plain).map_err(|error| error.to_string())?;
        let server = Arc::new(Server::new(&plain, &options, tls));

        let bound = async {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
            Ok::<_, std::io::Error>((listener.local_addr()?.port(), listener))
        };
        let (port, listener) =
            bound.await.map_err(|error| format!("no loopback port is to be had: {error}"))?;
        // Other users of this machine can reach the port too, and must not borrow the gate's identity.
        let secret = hex::encode(rand::random::<[u8; 16]>());
        let url = TunnelUrl(local_url(&plain, &options, port, &secret));
        let listener = tokio::spawn(listen(listener, server, secret.into())).abort_handle();
        Ok(Self { url, listener })
    }

    /// Whether a connection to `url` may use TLS. One through a Unix socket never does.
    pub fn may_use_tls(url: &Url) -> bool {
        let options = PgConnectOptions::from_url(&without(url, TlsSettings::is_parameter));
        let is_local = options.is_ok_and(|options| server::socket_folder(&options).is_some());
        let is_disabled = TlsSettings::of(url).is_ok_and(|tls| tls.is_disabled());
        // `sqlx` would still ask for TLS on a socket, if the URL required it.
        let has_parameters = url.query_pairs().any(|(name, _)| TlsSettings::is_parameter(&name));
        !is_disabled && (!is_local || has_parameters)
    }

    /// Returns the URL for `sqlx` to connect to. It has the password in it.
    pub fn url(&self) -> &Url {
        &self.url.0
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.listener.abort();
    }
}

fn without(url: &Url, is_dropped: impl Fn(&str) -> bool) -> Url {
    let mut rest = url.clone();
    rest.query_pairs_mut()
        .clear()
        .extend_pairs(url.query_pairs().filter(|(name, _)| !is_dropped(name)));
    rest
}

fn local_url(url: &Url, options: &PgConnectOptions, port: u16, secret: &str) -> Url {
    let mut local = without(url, |name| REPLACED.contains(&name));
    // A host that is a socket's folder would win over the parameters below.
    let _ = local.set_host(Some("localhost"));
    let name = options.get_application_name().unwrap_or("countersign");
    // This is the only way to the password that `sqlx` found, which may be from `.pgpass`.
    let found = options.clone().socket("/").username("user").to_url_lossy();
    let password = found.password().map(|text| percent_decode_str(text).decode_utf8_lossy());
    local
        .query_pairs_mut()
        .append_pair("hostaddr", &Ipv4Addr::LOCALHOST.to_string())
        .append_pair("port", &port.to_string())
        .append_pair("sslmode", "disable")
        .append_pair("application_name", &[secret, name].concat())
        // Even an empty one, or `.pgpass` would be searched again, for `localhost`.
        .append_pair("password", &password.unwrap_or_default());
    local
}

async fn listen(listener: TcpListener, server: Arc<Server>, secret: Arc<str>) {
    loop {
        match listener.accept().await {
            Ok((client, _)) => drop(tokio::spawn(relay(client, server.clone(), secret.clone()))),
            Err(_) => sleep(ACCEPT_AGAIN_AFTER).await,
        }
    }
}

/// Joins one client to the server, until either hangs up.
async fn relay(mut client: TcpStream, server: Arc<Server>, secret: Arc<str>) -> Option<()> {
    client.set_nodelay(true).ok()?;
    let message = timeout(START_WITHIN, startup::read(&mut client, &secret)).await.ok()??;
    let connected = timeout(START_WITHIN, server.connect(&message)).await;
    let upstream = match connected.unwrap_or_else(|_| Err("it does not answer".to_owned())) {
        Ok(upstream) => upstream,
        Err(cause) => return client.write_all(&startup::refusal(&cause)).await.ok(),
    };
    let (mut from_client, mut to_client) = client.split();
    let (mut from_server, mut to_server) = tokio::io::split(upstream);
    // A server that has lost power closes nothing, so the first end to close ends both.
    tokio::select! {
        _ = tokio::io::copy(&mut from_client, &mut to_server) => {}
        _ = tokio::io::copy(&mut from_server, &mut to_client) => {}
    }
    Some(())
}
