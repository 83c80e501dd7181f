//! `countersign serve`: runs the gate until a signal stops it.

use std::path::Path;

use anyhow::Result;
use countersign_agent::signals::Signals;
use countersign_runtime::Clock;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::config::Config;
use crate::server::{self, Server};

pub async fn run(config: &Path) -> Result<()> {
    let config = Config::load(config)?;
    // Each waiting agent holds a connection, so raise the limit on open files.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    let listener = server::listen(config.listen).await?;
    let server = Server::prepare(&config, Clock::system()).await?;
    let signals = Signals::new()?;
    let address = listener.local_addr()?;
    let url = &config.settings.public_url;
    tracing::info!("listening on {address} with {}; people go to {url}", config.database()?);
    if url.scheme() == "http" && url.port_or_known_default() != Some(address.port()) {
        tracing::warn!(
            "`public_url` has another port than `listen`; its links work only through a proxy or tunnel"
        );
    }
    server.run(listener, signals.wait()).await
}
