//! Finds the weaknesses of a running deployment, for `countersign doctor`.

use std::collections::BTreeMap;

use countersign_connectors::ConnectorError;
use countersign_core::policy::Weakness;
use countersign_runtime::Result;
use countersign_types::view::Person;
use countersign_types::{Tenant, ValidatorVerdict};
use futures_util::future::join_all;
use serde_json::json;

use crate::GateParts;

impl GateParts {
    /// Returns the weaknesses in the tenant's policy, admins, connectors and validators.
    /// `credentials` names the credential of each connector that has one.
    pub async fn find_weaknesses(
        &self,
        tenant: &Tenant,
        credentials: &BTreeMap<String, String>,
    ) -> Result<Vec<Weakness>> {
        let snapshot = self.tenants.load_snapshot(tenant).await?;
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
        let admins =
            self.identity.people(tenant).await?.into_iter().filter(Person::is_admin).count();
        let too_few_admins = [
            "No admin has a passkey yet, so the first to create one needs nobody's confirmation",
            "There is one admin, who can widen the policy alone",
        ];
        weaknesses.extend(too_few_admins.get(admins).map(|what| {
            Weakness::new(
                *what,
                "Run `countersign people invite NAME --role admin`, and have them open the link.",
            )
        }));
        let stranded = self.identity.locked_out_admins(tenant).await?;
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
        let connectors = self.pipeline.connectors.all.iter().map(async |(name, connector)| {
            let cause = match connector.ping().await.err()? {
                ConnectorError::Denied(denial) => denial.why,
                ConnectorError::Failed(cause) | ConnectorError::TargetChanged(cause) => cause,
            };
            Some((format!("Connector {name}"), cause))
        });
        let validators = self.pipeline.validators.iter().map(async |(name, validator)| {
            let question = match validator.settings.checks_steps {
                true => json!({ "step": { "premise": "This is a test", "conclusion": "This is a test", "sources": [] } }),
                false => json!({ "envelope": { "tool": "countersign doctor" }, "args": {}, "preview": null, "rows": null }),
            };
            let failure = Some(validator.ask(name, &question.to_string()).await).filter(|validation| validation.verdict == ValidatorVerdict::Failed)?;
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
}
