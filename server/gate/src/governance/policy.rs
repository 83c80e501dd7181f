//! The first policy is installed as it is. Each later one waits for an admin.

use std::collections::BTreeSet;

use countersign_core::policy::Policy;
use countersign_disk::diff;
use countersign_types::{ActionId, Tenant};

use super::{Amendment, Draft, Motion, tools};
use crate::{Error, Gate, Result};

const MOTION: Motion = Motion {
    tool: "install policy",
    by: "the policy file",
    why: "the policy file differs from the policy in force",
};

#[derive(Debug, PartialEq)]
pub enum Offered {
    /// It is the policy in force.
    InForce,
    /// It waits for an admin; the older policy stays in force.
    Proposed(ActionId),
}

impl Gate {
    /// Installs `source` if the tenant has no policy, and proposes it if it has another.
    pub async fn offer_policy(&self, tenant: &Tenant, source: &str) -> Result<Offered> {
        let policy = Policy::load(source, &self.tenancy(tenant)?.platform)
            .map_err(|mistake| Error::Invalid(mistake.report("policy", source)))?;
        // Line endings are the editor's choice, and no change of policy.
        let source = source.replace("\r\n", "\n");
        let (_, version) = self.store().epoch(tenant).await?;
        let Some(installed) = self.store().policy(tenant, version).await? else {
            // Whether this gate installs it or another gets there first, there is one now.
            let first = Amendment { policy: Some(source.clone()), ..Amendment::default() };
            self.amend(tenant, 0, &first).await?;
            return Box::pin(self.offer_policy(tenant, &source)).await;
        };

        let mut draft = None;
        if installed.source != source {
            // Whoever gives a new tool its class sees, and accepts, its definition with it.
            self.meet_upstreams(true).await?;
            let (tools, mut changes) =
                tools::unaccepted(&policy, &self.store().upstreams(tenant).await?);
            changes.insert(0, diff::between("policy", &installed.source, &source));
            let amendment = Amendment { policy: Some(source), tools };
            draft = Some(Draft { amendment, title: "Change the policy".to_owned(), changes });
        }
        let waiting = self.put_forward((tenant, version), &MOTION, draft).await?;
        Ok(waiting.map_or(Offered::InForce, Offered::Proposed))
    }

    /// The names of the roles in force, or why the installed policy cannot be used.
    pub async fn installed_roles(
        &self,
        tenant: &Tenant,
    ) -> Result<std::result::Result<Vec<String>, String>> {
        Ok(match &*self.authority(tenant).await?.policy {
            Ok(policy) => {
                Ok(Vec::from_iter(policy.role_names().map(str::to_owned).collect::<BTreeSet<_>>()))
            }
            Err(why) => Err(why.clone()),
        })
    }
}
