//! The policy's page. Its form holds the whole draft, so the gate keeps nothing until it is proposed.

use std::collections::{BTreeMap, BTreeSet};

use countersign_core::policy::{Policy, form};
use countersign_types::governing::{Trial, Workbench};
use countersign_types::view::Person;
use countersign_types::{ActionId, Tenant};

use super::trial::explain;
use crate::{Error, Gate, Result, views};

pub enum Submitted {
    Shown(Box<Workbench>),
    Proposed(ActionId),
}

/// A posted form. A name that comes several times has a line for each.
struct Posted(BTreeMap<String, String>);

impl Posted {
    fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    /// The fields of the open form that differ from what they were drawn with.
    fn changed(&self) -> BTreeMap<String, String> {
        let lines = |text: &str| {
            text.lines()
                .map(str::trim)
                .filter(|it| !it.is_empty())
                .map(str::to_owned)
                .collect::<BTreeSet<_>>()
        };
        let keys = self.0.iter().filter_map(|(name, was)| Some((name.strip_prefix("was.")?, was)));
        let typed = keys.map(|(key, was)| (key, was, self.get(&format!("set.{key}"))));
        typed
            .filter(|(_, was, now)| lines(was) != lines(now))
            .map(|(key, _, now)| (key.to_owned(), now.to_owned()))
            .collect()
    }
}

impl Gate {
    /// With no `fields`, the draft is the policy in force.
    pub async fn workbench(
        &self,
        viewer: &Person,
        fields: Vec<(String, String)>,
    ) -> Result<Submitted> {
        views::check_may_read(viewer)?;
        let (tenant, mut posted) = (&viewer.tenant, Posted(BTreeMap::new()));
        for (name, value) in fields {
            posted
                .0
                .entry(name)
                .and_modify(|lines| *lines += &format!("\n{value}"))
                .or_insert(value);
        }
        let (version, installed) = self.policy_source(tenant, None).await?;
        let source = posted.0.get("source").unwrap_or(&installed).clone();
        let base = posted
            .get("version")
            .parse()
            .ok()
            .filter(|_| !posted.get("do").starts_with("restore"))
            .unwrap_or(version);
        let mut bench = Workbench { source, version, base, ..Workbench::default() };
        let mut item = posted.get("item").to_owned();
        let mut unapplied = posted.changed();
        match self
            .act(viewer, &posted, (&mut bench.source, &mut item, &mut unapplied), version)
            .await
        {
            Ok(Some(id)) => return Ok(Submitted::Proposed(id)),
            Ok(None) => {}
            Err(Error::Invalid(why)) => bench.refusal = Some(why),
            // A draft that is behind is refused once, which tells its author.
            Err(Error::Conflict(why)) => (bench.refusal, bench.base) = (Some(why), version),
            Err(error) => return Err(error),
        }
        match form::open(&bench.source, &item) {
            _ if item.is_empty() => {}
            Ok(form) => bench.form = Some(form),
            Err(why) => bench.refusal = bench.refusal.or(Some(why)),
        }
        bench.unapplied = unapplied;
        bench.is_changed = bench.source != installed;
        let [role, tool, args] = ["role", "tool", "args"].map(|name| posted.get(name).to_owned());
        bench.trial = Trial { role, tool, args, verdicts: Vec::new() };
        self.fill(tenant, &mut bench).await.map(|()| Submitted::Shown(Box::new(bench)))
    }

    /// Every button first takes what has been typed into the open form.
    async fn act(
        &self,
        viewer: &Person,
        posted: &Posted,
        (source, item, unapplied): (&mut String, &mut String, &mut BTreeMap<String, String>),
        version: i64,
    ) -> Result<Option<ActionId>> {
        let (verb, object) = posted.get("do").split_once(' ').unwrap_or((posted.get("do"), ""));
        if !unapplied.is_empty() && !matches!(verb, "close" | "remove" | "restore") {
            (*source, *item) = form::apply(source, item, unapplied).map_err(Error::Invalid)?;
        }
        unapplied.clear();
        match verb {
            "open" => object.clone_into(item),
            "close" => item.clear(),
            "remove" => {
                *source = form::remove(source, &std::mem::take(item)).map_err(Error::Invalid)?
            }
            "restore" => {
                (*source, *item) = (
                    self.policy_source(&viewer.tenant, object.parse().ok()).await?.1,
                    String::new(),
                )
            }
            "propose" if !self.acting(viewer).await?.is_admin() => {
                return Err(Error::Forbidden("only an admin can propose a policy".to_owned()));
            }
            "propose" if posted.get("version") != version.to_string() => {
                let why = "the policy in force has changed since this draft began; proposing the draft again would undo that change";
                return Err(Error::Conflict(why.to_owned()));
            }
            "propose" => {
                return Box::pin(self.propose_policy(&viewer.tenant, source, &viewer.name))
                    .await
                    .map(Some);
            }
            _ => {}
        }
        Ok(None)
    }

    async fn fill(&self, tenant: &Tenant, bench: &mut Workbench) -> Result<()> {
        let authority = self.authority(tenant).await?;
        let in_force = (*authority.policy).as_ref().ok();
        let draft = match self.compare(tenant, &bench.source).await {
            Ok(comparison) => Some(comparison),
            Err(Error::Invalid(_)) => None,
            Err(error) => return Err(error),
        };
        bench.findings = self.findings(tenant, &bench.source).await?;
        bench.widenings = draft.iter().flat_map(|it| it.widenings.clone()).collect();
        let draft: Option<&Policy> = draft.as_ref().map(|it| &*it.policy);
        bench.matrix = draft.map(Policy::matrix);
        bench.routes = form::routes(&bench.source);
        let offered = authority.upstreams.iter().flat_map(|upstream| upstream.offered.keys());
        let has_class = |name: &String| {
            draft.or(in_force).and_then(|it| it.tool(name)).is_some_and(|tool| tool.class.is_some())
        };
        bench.unclassified = offered.filter(|name| !has_class(name)).cloned().collect();
        let waiting = self.motions(tenant).await?.into_iter();
        bench.waiting = waiting
            .map(|it| (it.id(), format!("{}, from {}", views::title(&it), it.envelope().agent)))
            .collect();
        bench.history = self.store().policy_versions(tenant).await?;
        let policies = [("In force", in_force), ("The draft", draft.filter(|_| bench.is_changed))];
        let tried = policies.into_iter().filter(|_| !bench.trial.tool.trim().is_empty());
        bench.trial.verdicts = tried
            .filter_map(|(name, policy)| Some((name, explain(&bench.trial, policy?))))
            .collect();
        Ok(())
    }

    /// Why a policy does not load or, if it does, the rules in it that can never match.
    async fn findings(&self, tenant: &Tenant, source: &str) -> Result<Vec<String>> {
        match self.load_policy(tenant, source).await {
            Ok(policy) => Ok(policy
                .warnings
                .iter()
                .map(|it| format!("warning: {}", it.report("policy", source)))
                .collect()),
            Err(Error::Invalid(why)) => Ok(vec![format!("error: {why}")]),
            Err(error) => Err(error),
        }
    }

    pub async fn check_policy(&self, viewer: &Person, source: &str) -> Result<Vec<String>> {
        views::check_may_read(viewer)?;
        self.findings(&viewer.tenant, source).await
    }
}
