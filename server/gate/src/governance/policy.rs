//! The first policy is installed as it is. Each later one is compared, replayed, and waits for admins.

use std::collections::BTreeSet;
use std::sync::Arc;

use countersign_core::action::Action;
use countersign_core::policy::{self, Policy, Verdict};
use countersign_core::quota::Quota;
use countersign_disk::diff;
use countersign_types::view::Person;
use countersign_types::words::{counted, grouped};
use countersign_types::{ActionId, Change, List, Tenant};

use super::replay::{Recorded, USUAL_CALLS};
use super::{Amendment, Draft, Motion, admins, in_force, tools};
use crate::{Error, Gate, Replayed, Result, views};

const INSTALL: &str = "install policy";
const FROM_FILE: Motion<'_> = Motion {
    tool: INSTALL,
    by: "the policy file",
    why: "the policy file differs from the policy in force",
};

#[derive(Debug, PartialEq)]
pub enum Offered {
    /// It is the policy in force.
    InForce,
    /// It was in force before a change that did not come from the file.
    Behind,
    /// It waits for admins; the older policy stays in force.
    Proposed(ActionId),
}

/// A policy beside the one in force.
pub struct Comparison {
    pub version: i64,
    pub diff: Change,
    pub widenings: Vec<String>,
    /// Who must sign it.
    pub quotas: Vec<Quota>,
    pub(super) source: String,
    pub(super) policy: Arc<Policy>,
}

impl Gate {
    /// A version's number and text: by default, those of the one in force.
    pub async fn policy_source(
        &self,
        tenant: &Tenant,
        version: Option<i64>,
    ) -> Result<(i64, String)> {
        self.tenancy(tenant)?;
        let number = version.unwrap_or(self.store().epoch(tenant).await?.1);
        let source = self.store().policy(tenant, number).await?;
        source.map(|source| (number, source)).ok_or_else(|| match version {
            Some(_) => Error::NotFound(format!("the policy has no version {number}")),
            None => Error::NotFound(
                "no policy is installed yet; `countersign serve` installs the first".to_owned(),
            ),
        })
    }

    pub(super) async fn load_policy(&self, tenant: &Tenant, source: &str) -> Result<Policy> {
        let platform =
            in_force(&self.tenancy(tenant)?.platform, &self.store().upstreams(tenant).await?);
        Policy::load(source, &platform)
            .map_err(|mistake| Error::Invalid(mistake.report("policy", source)))
    }

    pub async fn compare(&self, tenant: &Tenant, source: &str) -> Result<Comparison> {
        // Line endings are the editor's choice, and no change of policy.
        let source = source.replace("\r\n", "\n");
        let policy = Arc::new(self.load_policy(tenant, &source).await?);
        let (version, installed) = self.policy_source(tenant, None).await?;
        let widenings = policy::widenings(&installed, &source, &self.tenancy(tenant)?.platform);
        let has_second =
            self.people(tenant).await?.into_iter().filter(Person::is_admin).count() > 1;
        let quotas = admins(if has_second && !widenings.is_empty() { 2 } else { 1 });
        Ok(Comparison {
            version,
            diff: diff::between("policy", &installed, &source),
            widenings,
            quotas,
            source,
            policy,
        })
    }

    /// Installs the policy file's text if the tenant has no policy, and proposes it if it is a new one.
    pub async fn offer_policy(&self, tenant: &Tenant, source: &str) -> Result<Offered> {
        if self.store().epoch(tenant).await?.1 == 0 {
            self.load_policy(tenant, source).await?;
            let first =
                Amendment { policy: Some(source.replace("\r\n", "\n")), ..Amendment::default() };
            // Whether this gate installs it or another gets there first, there is one now.
            self.amend((tenant, 0), &first, (FROM_FILE.by, None)).await?;
        }
        let comparison = self.compare(tenant, source).await?;
        let versions = self.store().policy_versions(tenant).await?;
        let is_from_file = versions.first().is_some_and(|it| it.author == FROM_FILE.by);
        let offered = match () {
            () if comparison.diff.hunks.is_empty() => Offered::InForce,
            () if !is_from_file
                && self.store().has_had_policy(tenant, &comparison.source).await? =>
            {
                Offered::Behind
            }
            () => {
                return self
                    .propose_compared(tenant, comparison, &FROM_FILE)
                    .await
                    .map(Offered::Proposed);
            }
        };
        self.keep_only((tenant, comparison.version), &FROM_FILE, None).await.map(|_| offered)
    }

    /// It takes the place of the last that `by` proposed, if that still waits.
    pub async fn propose_policy(
        &self,
        tenant: &Tenant,
        source: &str,
        by: &str,
    ) -> Result<ActionId> {
        let motion = Motion { tool: INSTALL, by, why: "it changes the policy" };
        self.propose_compared(tenant, self.compare(tenant, source).await?, &motion).await
    }

    async fn propose_compared(
        &self,
        tenant: &Tenant,
        comparison: Comparison,
        motion: &Motion<'_>,
    ) -> Result<ActionId> {
        if comparison.diff.hunks.is_empty() {
            return Err(Error::Invalid(
                "that is the policy in force, so there is nothing to propose".to_owned(),
            ));
        }
        // Whoever gives a new tool its class sees, and accepts, its definition with it.
        self.meet_upstreams(true).await?;
        let (tools, mut changes) =
            tools::unaccepted(&comparison.policy, &self.store().upstreams(tenant).await?);
        let (at, amendment) = (
            (tenant, comparison.version),
            Amendment { policy: Some(comparison.source.clone()), tools },
        );
        if let Some(waiting) = self.keep_only(at, motion, Some(&amendment)).await? {
            return Ok(waiting);
        }
        let progress = self.0.replays.begin(tenant, motion.by);
        let replayed = self
            .replay(tenant, &comparison, USUAL_CALLS, |done, all| progress.set(done, all))
            .await?;
        let Comparison { diff, widenings, quotas, .. } = comparison;
        changes.insert(0, diff);
        let title = if widenings.is_empty() { "Change the policy" } else { "Widen the policy" };
        let mut draft = Draft::new(amendment, title.to_owned(), changes, quotas);
        let widened = (!widenings.is_empty())
            .then(|| widenings.into_iter().map(|it| ("Wider".to_owned(), it)).collect());
        let items = widened.unwrap_or(vec![(
            "Nothing".to_owned(),
            "It allows no more than the policy in force".to_owned(),
        )]);
        draft.preview.lists =
            vec![List { title: "What it widens".to_owned(), items }, listed(&replayed)];
        self.put_forward(at, motion, draft).await
    }

    /// The policy under which a call like `action` would need nobody.
    pub(crate) async fn policy_allowing(&self, action: &Action) -> Result<String> {
        let (envelope, refused) = (action.envelope(), |why| {
            Error::Invalid(format!("the policy cannot be made to allow this: {why}"))
        });
        let needs =
            &envelope.terms.as_ref().ok_or_else(|| refused("it has no terms".to_owned()))?.needs;
        let (_, installed) = self.policy_source(&envelope.tenant, None).await?;
        let source =
            policy::allowing(&installed, &envelope.role, &envelope.tool, needs).map_err(refused)?;
        let recorded =
            Recorded::of(action).ok_or_else(|| Error::internal("an action cannot be read"))?;
        match recorded.judge(&self.load_policy(&envelope.tenant, &source).await?) {
            Verdict::Allowed { .. } => Ok(source),
            verdict => Err(refused(format!("{} would still hold", verdict.why()))),
        }
    }

    pub(crate) async fn propose_allowing(&self, action: &Action, signer: &str) -> Result<ActionId> {
        let by = format!("{signer}, on action {}", action.id());
        let why = format!(
            "{signer} chose the scope `policy` for “{}”. It frees only the role {}. A command that it lists is allowed with any more words",
            views::title(action),
            action.envelope().role
        );
        let (tenant, source) = (&action.envelope().tenant, self.policy_allowing(action).await?);
        self.propose_compared(
            tenant,
            self.compare(tenant, &source).await?,
            &Motion { tool: INSTALL, by: &by, why: &why },
        )
        .await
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

fn listed(replayed: &Replayed) -> List {
    let title = format!(
        "Replayed: {} of the last {} would change",
        grouped(replayed.changed),
        counted(replayed.calls, "call")
    );
    let items: Vec<_> =
        replayed.shifts.iter().map(|it| (counted(it.count, "call"), it.to_string())).collect();
    let none = || {
        vec![("None".to_owned(), "Each recorded call gets the verdict that it gets now".to_owned())]
    };
    List { title, items: if items.is_empty() { none() } else { items } }
}
