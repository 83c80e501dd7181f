//! Pins upstreams' tool definitions. A tool exists only while it is offered as it was accepted.
//!
//! What a server offers when the gate first meets it is accepted, as the first policy is.

use std::time::Duration;

use countersign_core::hash::canonical;
use countersign_core::policy::{Definitions, Platform, Policy, Tools};
use countersign_disk::diff;
use countersign_store::{Change, Upstream};
use countersign_types::words::counted;
use countersign_types::{Digest, Tenant};
use futures_util::future::{join_all, try_join_all};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{Amendment, Draft, Motion, admins};
use crate::authority::Authority;
use crate::connector::Mcp;
use crate::error::ATTEMPTS;
use crate::{Error, Gate, Result};

const LIST_EVERY: Duration = Duration::from_secs(60);
const FIRST_PAUSE: Duration = Duration::from_millis(50);

const MOTION: Motion<'_> = Motion {
    tool: "accept tools",
    by: "an upstream server",
    why: "no agent has a new or changed tool until it is accepted",
};

/// `platform`, with the upstream tools that exist.
pub(crate) fn in_force(platform: &Platform, upstreams: &[Upstream]) -> Platform {
    let mut platform = platform.clone();
    for (name, offer) in &mut platform.connectors {
        if let Tools::Upstream(Some(tools)) = &mut offer.tools {
            for upstream in upstreams.iter().filter(|upstream| upstream.connector == *name) {
                tools.clone_from(&upstream.offered);
                tools.retain(|name, offered| upstream.accepted.get(name) == Some(offered));
            }
        }
    }
    platform
}

/// The upstreams that `tools` belong to, once those are accepted.
pub(super) fn accepting(mut upstreams: Vec<Upstream>, tools: &Definitions) -> Vec<Upstream> {
    upstreams.retain_mut(|upstream| {
        let prefix = format!("{}_", upstream.connector);
        let own = tools.iter().filter(|(name, _)| name.starts_with(&prefix));
        own.map(|(name, it)| upstream.accepted.insert(name.clone(), it.clone())).count() > 0
    });
    upstreams
}

/// The tools that have a class and are offered in a form that nobody has accepted, and their diffs.
pub(super) fn unaccepted(
    policy: &Policy,
    upstreams: &[Upstream],
) -> (Definitions, Vec<countersign_types::Change>) {
    let (mut tools, mut changes) = (Definitions::new(), Vec::new());
    for Upstream { offered, accepted, .. } in upstreams {
        for (name, new) in offered.iter().filter(|(name, new)| accepted.get(*name) != Some(new)) {
            if policy.tool(name).is_some_and(|tool| tool.class.is_some()) {
                let text =
                    |it: Option<&Value>| it.map(|it| format!("{it:#}\n")).unwrap_or_default();
                changes.push(diff::between(name, &text(accepted.get(name)), &text(Some(new))));
                tools.insert(name.clone(), new.clone());
            }
        }
    }
    (tools, changes)
}

impl Gate {
    /// Lists every upstream's tools or, without `again`, only those that have never been listed.
    pub async fn meet_upstreams(&self, again: bool) -> Result<()> {
        let meet = async |(name, upstream): (&String, &std::sync::Arc<Mcp>)| {
            let mut is_known = !again;
            for tenant in self.0.tenants.keys() {
                is_known &=
                    self.store().upstreams(tenant).await?.iter().any(|it| it.connector == *name);
            }
            if !is_known && let Ok(offered) = upstream.list().await {
                self.record_offer(name, &offered).await?;
            }
            Ok::<_, Error>(())
        };
        try_join_all(self.0.connectors.upstreams.iter().map(meet)).await.map(drop)
    }

    /// Keeps each upstream running and its tools recorded. It never returns.
    pub(crate) async fn watch_upstreams(&self) {
        let upstreams = self.0.connectors.upstreams.iter();
        join_all(upstreams.map(|(name, upstream)| self.watch_upstream(name, upstream))).await;
        std::future::pending().await
    }

    pub async fn stop_upstreams(&self) {
        join_all(self.0.connectors.upstreams.values().map(|upstream| upstream.stop())).await;
    }

    async fn watch_upstream(&self, name: &str, upstream: &Mcp) {
        let (mut pause, mut last_fault) = (FIRST_PAUSE, None);
        loop {
            let began = Instant::now();
            let fault = match upstream.list().await {
                Ok(offered) => {
                    self.record_offer(name, &offered).await.err().map(|it| it.to_string())
                }
                Err(why) => Some(why),
            };
            match &fault {
                Some(why) if fault != last_fault => tracing::error!("connector `{name}`: {why}"),
                Some(_) => {}
                None => drop(tokio::time::timeout(LIST_EVERY, upstream.news.notified()).await),
            }
            // A server that keeps crashing or calling is heard less and less often.
            let was_calm = fault.is_none() && began.elapsed() > pause;
            pause = if was_calm { FIRST_PAUSE } else { (pause * 2).min(LIST_EVERY / 4) };
            last_fault = fault;
            sleep(pause).await;
        }
    }

    async fn record_offer(&self, connector: &str, offered: &Definitions) -> Result<()> {
        'tenants: for tenant in self.0.tenants.keys() {
            for _ in 0..ATTEMPTS {
                let epoch = self.epoch(tenant).await?;
                let known = self.store().upstreams(tenant).await?.into_iter();
                let accepted = match known.into_iter().find(|it| it.connector == connector) {
                    Some(known) if known.offered == *offered => continue 'tenants,
                    Some(known) => known.accepted,
                    None => offered.clone(),
                };
                let upstream = Upstream {
                    connector: connector.to_owned(),
                    offered: offered.clone(),
                    accepted,
                };
                let change = &[Change::SaveUpstream(upstream)];
                let payload = json!({ "connector": connector, "tools": offered });
                if self.change((tenant, epoch), change, "tools.offered", &payload).await? {
                    continue 'tenants;
                }
            }
            return Err(Error::Contended);
        }
        Ok(())
    }

    /// Asks an admin about changed tools, unless they are what was last `asked` about.
    pub(crate) async fn offer_tools(
        &self,
        tenant: &Tenant,
        authority: &Authority,
        asked: &mut Option<Digest>,
    ) -> Result<()> {
        let Ok(policy) = &*authority.policy else { return Ok(()) };
        let (tools, changes) = unaccepted(policy, &authority.upstreams);
        let question = Some(canonical(&(authority.policy_version, &tools)));
        if *asked == question || authority.upstreams.is_empty() {
            return Ok(());
        }
        let title = match tools.keys().next() {
            Some(name) if tools.len() == 1 => format!("Accept the definition of {name}"),
            _ => format!("Accept the definitions of {}", counted(tools.len() as u64, "tool")),
        };
        let amendment = Amendment { policy: None, tools };
        let (at, wanted) =
            ((tenant, authority.policy_version), (!changes.is_empty()).then_some(&amendment));
        if self.keep_only(at, &MOTION, wanted).await?.is_none() && wanted.is_some() {
            let id = self
                .put_forward(at, &MOTION, Draft::new(amendment, title, changes, admins(1)))
                .await?;
            tracing::warn!(
                "an upstream's tools have changed, and wait for an admin at {}",
                self.url_of(id)
            );
        }
        *asked = question;
        Ok(())
    }
}
