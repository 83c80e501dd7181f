//! Finds the weaknesses of a running deployment, for `countersign doctor`.

use std::collections::BTreeMap;

use countersign_core::action::RecordedCall;
use countersign_core::policy::Weakness;
use countersign_core::search_term;
use countersign_types::view::Person;
use countersign_types::{Facet, Tenant, ValidatorVerdict};
use futures_util::TryStreamExt;
use futures_util::future::join_all;
use serde_json::json;

use crate::audit::latest;
use crate::connector::ConnectorError;
use crate::{Gate, Result};

/// How many of the latest calls are searched for project folders.
const RECENT_CALLS: u64 = 1000;

impl Gate {
    /// Returns the weaknesses in the tenant's policy, admins, connectors and validators.
    /// `credentials` names the credential of each connector that has one.
    pub async fn find_weaknesses(
        &self,
        tenant: &Tenant,
        credentials: &BTreeMap<String, String>,
    ) -> Result<Vec<Weakness>> {
        let snapshot = self.load_snapshot(tenant).await?;
        let mut weaknesses = match &*snapshot.policy {
            Ok(policy) => {
                let offered =
                    snapshot.upstreams.iter().flat_map(|upstream| upstream.offered.keys());
                let unknown = Weakness::listing(
                    "Upstream tools with no class",
                    offered.filter(|tool| policy.tool(tool).is_none()),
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
        let too_few_admins = [
            "There is no admin, so the first admin to be invited needs nobody's confirmation",
            "There is one admin, who can widen the policy alone",
        ];
        weaknesses.extend(too_few_admins.get(admins).map(|what| {
            Weakness::new(
                *what,
                "Run `countersign people invite NAME --role admin`, and have them open the link.",
            )
        }));
        let stranded = self.locked_out_admins(tenant).await?;
        weaknesses.extend(Weakness::listing(
            "No admin has a passkey for this `public_url`",
            stranded,
            "Run `countersign people recover NAME`.",
        ));
        weaknesses.extend(self.find_unreachable_services().await);
        Ok(weaknesses)
    }

    /// Sends a test request to every connector and validator, and reports those that fail.
    async fn find_unreachable_services(&self) -> Vec<Weakness> {
        let connectors = self.0.connectors.all.iter().map(async |(name, connector)| {
            let cause = match connector.ping().await.err()? {
                ConnectorError::Denied(denial) => denial.why,
                ConnectorError::Failed(cause) | ConnectorError::TargetChanged(cause) => cause,
            };
            Some((format!("Connector {name}"), cause))
        });
        let validators = self.0.validators.iter().map(async |(name, validator)| {
            let question = match validator.settings.checks_steps {
                true => json!({ "step": { "premise": "This is a test", "conclusion": "This is a test", "sources": [] } }),
                false => json!({ "envelope": { "tool": "countersign doctor" }, "args": {}, "preview": null, "rows": null }),
            };
            let failure = Some(validator.ask(self, name, &question.to_string()).await).filter(|validation| validation.verdict == ValidatorVerdict::Failed)?;
            Some((format!("Validator {name}"), failure.evidence.unwrap_or_default()))
        });
        let (connectors, validators) = tokio::join!(join_all(connectors), join_all(validators));
        let unreachable = BTreeMap::from_iter(connectors.into_iter().chain(validators).flatten());
        let advice = "The calls that need it are blocked. Start it, or correct its table in the configuration.";
        unreachable
            .into_iter()
            .map(|(service, cause)| {
                Weakness::new(format!("{service} does not answer: {cause}"), advice)
            })
            .collect()
    }

    /// Returns the project folders that recent calls have named, each with one agent that named it.
    pub async fn recent_project_folders(
        &self,
        tenant: &Tenant,
    ) -> Result<BTreeMap<String, String>> {
        let index = self.audit_index(tenant).await?;
        let calls = index
            .entries(latest(index.lookup(Facet::Event, search_term::CALL).await?, RECENT_CALLS));
        let folder_and_agent = |call: RecordedCall| Some((call.root?, call.agent));
        calls
            .try_filter_map(|row| {
                std::future::ready(Ok(
                    RecordedCall::from_entry(&row.entry).and_then(folder_and_agent)
                ))
            })
            .try_collect()
            .await
    }
}
