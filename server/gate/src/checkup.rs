//! What a running deployment leaves open, for `countersign doctor`.

use std::collections::BTreeMap;

use countersign_core::policy::Weakness;
use countersign_core::term;
use countersign_types::view::Person;
use countersign_types::{Facet, Opinion, Tenant};
use futures_util::TryStreamExt;
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::connector::Fault;
use crate::trail::latest;
use crate::{Gate, Result};

const RECENT_CALLS: u64 = 1000;

impl Gate {
    /// `credentials` names the credential of each connector that has one.
    pub async fn check_up(
        &self,
        tenant: &Tenant,
        credentials: &BTreeMap<String, String>,
    ) -> Result<Vec<Weakness>> {
        let authority = self.authority(tenant).await?;
        let mut found = match &*authority.policy {
            Ok(policy) => {
                let offered =
                    authority.upstreams.iter().flat_map(|upstream| upstream.offered.keys());
                let unknown = Weakness::of(
                    "Upstream tools with no class",
                    offered.filter(|it| policy.tool(it).is_none()),
                    "They are denied. Classify them on /policy.",
                );
                unknown.into_iter().chain(policy.weaknesses(credentials)).collect()
            }
            Err(why) => vec![Weakness::new(
                format!("Every call is blocked: {why}"),
                "Run `countersign serve`, and sign the policy if it asks.",
            )],
        };
        let admins = self.people(tenant).await?.into_iter().filter(Person::is_admin).count();
        let few = [
            "There is no admin, so the first to be invited needs nobody's confirmation",
            "There is one admin, who can widen the policy alone",
        ];
        found.extend(few.get(admins).map(|what| {
            Weakness::new(
                *what,
                "Run `countersign people invite NAME --role admin`, and have them open the link.",
            )
        }));
        let stranded = self.stranded_admins(tenant).await?;
        found.extend(Weakness::of(
            "No admin has a passkey for this `public_url`",
            stranded,
            "Run `countersign people recover NAME`.",
        ));
        found.extend(self.silent_services().await);
        Ok(found)
    }

    async fn silent_services(&self) -> Vec<Weakness> {
        let connectors = self.0.connectors.all.iter().map(async |(name, connector)| {
            let cause = match connector.ping().await.err()? {
                Fault::Denied(denial) => denial.why,
                Fault::Failed(cause) | Fault::Moved(cause) => cause,
            };
            Some((format!("Connector {name}"), cause))
        });
        let validators = self.0.validators.iter().map(async |(name, validator)| {
            let question = match validator.settings.checks_steps {
                true => json!({ "step": { "premise": "This is a test", "conclusion": "This is a test", "sources": [] } }),
                false => json!({ "envelope": { "tool": "countersign doctor" }, "args": {}, "preview": null, "rows": null }),
            };
            let said = Some(validator.ask(self, name, &question.to_string()).await).filter(|it| it.verdict == Opinion::Failed)?;
            Some((format!("Validator {name}"), said.evidence.unwrap_or_default()))
        });
        let (connectors, validators) = tokio::join!(join_all(connectors), join_all(validators));
        let silent = BTreeMap::from_iter(connectors.into_iter().chain(validators).flatten());
        let advice = "The calls that need it are blocked. Start it, or correct its table in the configuration.";
        silent
            .into_iter()
            .map(|(who, cause)| Weakness::new(format!("{who} does not answer: {cause}"), advice))
            .collect()
    }

    /// The project folders that agents have lately named, each with one of those agents.
    pub async fn agents_folders(&self, tenant: &Tenant) -> Result<BTreeMap<String, String>> {
        let index = self.index(tenant).await?;
        let calls =
            index.entries(latest(index.with(Facet::Event, term::CALL).await?, RECENT_CALLS));
        let folder = |payload: Value| {
            let text = |name| {
                Some(payload.get("proposal")?.get("envelope")?.get(name)?.as_str()?.to_owned())
            };
            text("root").zip(text("agent"))
        };
        calls
            .try_filter_map(|it| {
                std::future::ready(Ok(serde_json::from_str(&it.entry.payload)
                    .ok()
                    .and_then(folder)))
            })
            .try_collect()
            .await
    }
}
