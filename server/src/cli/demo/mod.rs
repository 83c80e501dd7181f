//! `countersign demo`: a throwaway gate. Ordinary files configure it, and its agents use the
//! ordinary API.

mod agent;
mod handoffs;
mod history;
mod sample;
mod services;

use std::net::Ipv4Addr;

use anyhow::Result;
use clap::Args;
use countersign_agent::signals::Signals;
use countersign_protocol::DEFAULT_PORT;
use countersign_types::{PersonRole, Tenant};

use self::agent::ScriptedAgent;
use self::history::History;
use crate::config::Config;
use crate::server::{self, Server};

#[derive(Args)]
pub struct Options {
    /// The port to listen on. By default 8700, or any free port if that is taken
    #[arg(long)]
    port: Option<u16>,
}

pub async fn run(options: Options) -> Result<()> {
    let listen = |port| server::listen((Ipv4Addr::LOCALHOST, port).into());
    let listener = match (listen(options.port.unwrap_or(DEFAULT_PORT)).await, options.port) {
        (Err(_), None) => listen(0).await?,
        (listener, _) => listener?,
    };
    let address = listener.local_addr()?;
    let folder = tempfile::Builder::new().prefix("countersign-demo-").tempdir()?;
    let config = Config::load(&sample::set_up(folder.path(), address).await?)?;
    let history = History::new();
    let server = Server::prepare(&config, history.clock()).await?;

    let gate = server.gate.clone();
    let tenant = Tenant::new(Tenant::DEFAULT);
    let serving = server.run(listener, Signals::new()?.wait());
    let agents_running = async {
        history.play(&gate, &tenant, address).await?;
        handoffs::play(&gate, &tenant, address).await?;
        gate.audit.check_alerts_now(&tenant).await?;
        let mut agents = Vec::new();
        for script in sample::scripts() {
            let token = gate.admin.add_agent(&tenant, script.agent, script.role, None).await?;
            let agent = ScriptedAgent::new(address, token, script, folder.path())?;
            agents.push((agent.propose().await?, agent));
        }
        let link = gate.admin.invite(&tenant, "demo", PersonRole::Admin, &[]).await?;
        let files = folder.path().join("repo");
        println!(
            "\nOpen this link and create a passkey:\n\n  {link}\n\n\
             The agents work on the files in {}\n\
             Change one before you approve its write, and the commit is refused.\n\
             Beside them are a customer database, a repository and its remote.\n\
             Ctrl-C stops the demo and deletes them.\n",
            files.display()
        );
        let following = agents.into_iter().map(|(answer, agent)| agent.follow(answer));
        futures_util::future::join_all(following).await;
        std::future::pending().await
    };
    tokio::select! {
        stopped = serving => stopped,
        failed = agents_running => failed,
    }
}
