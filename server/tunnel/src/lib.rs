//! Connects to PostgreSQL as libpq does, for the gate's own database and for the `sql` connector.
//!
//! `sqlx` differs from libpq in two ways that no setting can change. First, it trusts the system's
//! certificate authorities as well as `sslrootcert`, and checks nothing under `sslmode=require`.
//! Second, it starts each session in UTC and with American dates, and the session then cannot find
//! out the server's own settings.
//!
//! So `sqlx` connects to a loopback port of this process. The tunnel makes the real connection from
//! there, and forwards everything except those session settings.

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

/// How long a client has to send its startup message, and how long the server has to answer it.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(30);
/// How long to wait after accepting a connection fails, as it does while the process has no free
/// file descriptor.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
/// The parameters that the tunnel replaces in the URL that it gives to `sqlx`.
const REPLACED_PARAMETERS: [&str; 5] = ["application_name", "host", "hostaddr", "password", "port"];

/// A loopback port that forwards to one PostgreSQL server. Dropping the tunnel stops new
/// connections, but does not close open ones.
#[derive(Debug)]
pub struct Tunnel {
    url: TunnelUrl,
    listener: AbortHandle,
}

/// The URL of a tunnel. It contains the password, so `Debug` does not print it.
struct TunnelUrl(Url);

impl std::fmt::Debug for TunnelUrl {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("[redacted]")
    }
}

impl Tunnel {
    /// Opens a tunnel to the server that `url` names. Nothing is sent there until a client connects.
    pub async fn open(url: &Url) -> Result<Self, String> {
        let tls = TlsSettings::from_url(url)?;
        let plain = without_parameters(url, TlsSettings::is_parameter);
        let options = PgConnectOptions::from_url(&plain).map_err(|error| error.to_string())?;
        let server = Arc::new(Server::new(&plain, &options, tls));

        let bound = async {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
            Ok::<_, std::io::Error>((listener.local_addr()?.port(), listener))
        };
        let (port, listener) =
            bound.await.map_err(|error| format!("cannot listen on a loopback port: {error}"))?;
        // Other users of this machine can reach the port too. The secret stops them from connecting
        // with the gate's identity.
        let secret = hex::encode(rand::random::<[u8; 16]>());
        let url = TunnelUrl(local_url(&plain, &options, port, &secret));
        let listener = tokio::spawn(listen(listener, server, secret.into())).abort_handle();
        Ok(Self { url, listener })
    }

    /// Returns whether a connection to `url` may use TLS. A connection through a Unix socket never
    /// does.
    pub fn may_use_tls(url: &Url) -> bool {
        let options =
            PgConnectOptions::from_url(&without_parameters(url, TlsSettings::is_parameter));
        let is_local = options.is_ok_and(|options| server::socket_folder(&options).is_some());
        let is_disabled = TlsSettings::from_url(url).is_ok_and(|tls| tls.is_disabled());
        // If the URL has TLS parameters, `sqlx` would ask for TLS even on a socket, so the tunnel
        // is still needed.
        let has_parameters = url.query_pairs().any(|(name, _)| TlsSettings::is_parameter(&name));
        !is_disabled && (!is_local || has_parameters)
    }

    /// Returns the URL for `sqlx` to connect to. The URL contains the password.
    pub fn url(&self) -> &Url {
        &self.url.0
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.listener.abort();
    }
}

fn without_parameters(url: &Url, is_dropped: impl Fn(&str) -> bool) -> Url {
    let mut rest = url.clone();
    rest.query_pairs_mut()
        .clear()
        .extend_pairs(url.query_pairs().filter(|(name, _)| !is_dropped(name)));
    rest
}

/// Returns `url` changed to point at the tunnel's `port`, with `secret` at the start of the
/// application name.
fn local_url(url: &Url, options: &PgConnectOptions, port: u16, secret: &str) -> Url {
    let mut local = without_parameters(url, |name| REPLACED_PARAMETERS.contains(&name));
    // Replace the host, because one that is a socket's folder would take priority over the
    // parameters below.
    let _ = local.set_host(Some("localhost"));
    let name = options.get_application_name().unwrap_or("countersign");
    // This is the only way to read the password that `sqlx` found, which may come from `.pgpass`.
    let found = options.clone().socket("/").username("user").to_url_lossy();
    let password = found.password().map(|text| percent_decode_str(text).decode_utf8_lossy());
    local
        .query_pairs_mut()
        .append_pair("hostaddr", &Ipv4Addr::LOCALHOST.to_string())
        .append_pair("port", &port.to_string())
        .append_pair("sslmode", "disable")
        .append_pair("application_name", &[secret, name].concat())
        // Set even an empty password. Otherwise `sqlx` would search `.pgpass` again, for
        // `localhost`.
        .append_pair("password", &password.unwrap_or_default());
    local
}

async fn listen(listener: TcpListener, server: Arc<Server>, secret: Arc<str>) {
    loop {
        match listener.accept().await {
            Ok((client, _)) => drop(tokio::spawn(relay(client, server.clone(), secret.clone()))),
            Err(_) => sleep(ACCEPT_RETRY_DELAY).await,
        }
    }
}

/// Forwards data between one client and the server, until either closes the connection.
async fn relay(mut client: TcpStream, server: Arc<Server>, secret: Arc<str>) -> Option<()> {
    client.set_nodelay(true).ok()?;
    let message =
        timeout(STARTUP_TIMEOUT, startup::read_and_rewrite(&mut client, &secret)).await.ok()??;
    let connected = timeout(STARTUP_TIMEOUT, server.connect(&message)).await;
    let upstream = match connected.unwrap_or_else(|_| Err("the server does not answer".to_owned()))
    {
        Ok(upstream) => upstream,
        Err(cause) => return client.write_all(&startup::error_response(&cause)).await.ok(),
    };
    let (mut from_client, mut to_client) = client.split();
    let (mut from_server, mut to_server) = tokio::io::split(upstream);
    // A server that has lost power never closes its side, so stop as soon as either side closes.
    tokio::select! {
        _ = tokio::io::copy(&mut from_client, &mut to_server) => {}
        _ = tokio::io::copy(&mut from_server, &mut to_client) => {}
    }
    Some(())
}
