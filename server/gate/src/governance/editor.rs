//! The policy editor of the web app.
//!
//! The page's form holds the whole draft, so the gate stores nothing until the draft is proposed.

use std::collections::{BTreeMap, BTreeSet};

use countersign_core::describe;
use countersign_core::policy::{Policy, form};
use countersign_runtime::{Error, Result, check_may_read};
use countersign_types::policy_editor::{PolicyEditor, TrialCall};
use countersign_types::view::Person;
use countersign_types::{ActionId, Tenant};

use super::try_call::explain_verdict;
use crate::governance::Governance;

/// The result of submitting the policy editor's form.
pub enum PolicyEditorOutcome {
    /// The editor is to be shown again, with these contents.
    Shown(Box<PolicyEditor>),
    /// The draft was proposed as this action.
    Proposed(ActionId),
}

/// The fields of a posted form. The values of a name that occurs several times are joined, one on
/// each line.
struct PostedForm(BTreeMap<String, String>);

impl PostedForm {
    fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    /// Returns the fields of the open item that the person has changed.
    ///
    /// The form has each field twice: `was.KEY` is the value that was shown, and `set.KEY` is the
    /// value now.
    fn changed_fields(&self) -> BTreeMap<String, String> {
        let lines = |text: &str| {
            text.lines()
                .map(str::trim)
                .filter(|line| !line.is_empty())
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

/// The parts of the editor that a button can change.
struct EditorState<'a> {
    /// The text of the draft.
    source: &'a mut String,
    /// The role, tool, route or class whose form is open. Empty if none is.
    item: &'a mut String,
    /// The changed fields of that form that are not in the draft yet.
    unapplied: &'a mut BTreeMap<String, String>,
}

impl Governance {
    /// Handles a submission of the policy editor's form. With no `fields`, the draft is the policy
    /// in force.
    pub async fn submit_policy_editor(
        &self,
        viewer: &Person,
        fields: Vec<(String, String)>,
    ) -> Result<PolicyEditorOutcome> {
        check_may_read(viewer)?;
        let tenant = &viewer.tenant;
        let mut posted = PostedForm(BTreeMap::new());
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
        let mut page =
            PolicyEditor { source, version, base_version: base, ..PolicyEditor::default() };
        let mut item = posted.get("item").to_owned();
        let mut unapplied = posted.changed_fields();
        match self
            .handle_editor_button(
                viewer,
                &posted,
                EditorState {
                    source: &mut page.source,
                    item: &mut item,
                    unapplied: &mut unapplied,
                },
                version,
            )
            .await
        {
            Ok(Some(id)) => return Ok(PolicyEditorOutcome::Proposed(id)),
            Ok(None) => {}
            Err(Error::Invalid(why)) => page.refusal = Some(why),
            // A draft that is based on an old version is refused once, so that its author knows.
            // The next attempt is accepted.
            Err(Error::Conflict(why)) => (page.refusal, page.base_version) = (Some(why), version),
            Err(error) => return Err(error),
        }
        match form::open(&page.source, &item) {
            _ if item.is_empty() => {}
            Ok(form) => page.form = Some(form),
            Err(why) => page.refusal = page.refusal.or(Some(why)),
        }
        page.unapplied = unapplied;
        page.is_changed = page.source != installed;
        let [role, tool, args] = ["role", "tool", "args"].map(|name| posted.get(name).to_owned());
        page.trial = TrialCall { role, tool, args, verdicts: Vec::new() };
        self.fill_editor_page(tenant, &mut page)
            .await
            .map(|()| PolicyEditorOutcome::Shown(Box::new(page)))
    }

    /// Applies the changed fields of the open item to the draft, and then does what the pressed
    /// button says. Returns the action's id if the draft was proposed.
    async fn handle_editor_button(
        &self,
        viewer: &Person,
        posted: &PostedForm,
        EditorState { source, item, unapplied }: EditorState<'_>,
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
            "propose" if !self.identity.load_acting_person(viewer).await?.is_admin() => {
                return Err(Error::Forbidden("only an admin may propose a policy".to_owned()));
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

    /// Fills in the parts of the editor's page that follow from the draft and from the tenant's
    /// state.
    async fn fill_editor_page(&self, tenant: &Tenant, page: &mut PolicyEditor) -> Result<()> {
        let snapshot = self.tenants.load_snapshot(tenant).await?;
        let in_force = (*snapshot.policy).as_ref().ok();
        let draft = match self.compare_policy(tenant, &page.source).await {
            Ok(comparison) => Some(comparison),
            Err(Error::Invalid(_)) => None,
            Err(error) => return Err(error),
        };
        page.findings = self.policy_diagnostics(tenant, &page.source).await?;
        page.widenings = draft.iter().flat_map(|comparison| comparison.widenings.clone()).collect();
        let draft: Option<&Policy> = draft.as_ref().map(|comparison| &*comparison.policy);
        page.matrix = draft.map(Policy::matrix);
        page.routes = form::list_routes(&page.source);
        let offered = snapshot.upstreams.iter().flat_map(|upstream| upstream.offered.keys());
        let has_class = |name: &String| {
            draft
                .or(in_force)
                .and_then(|policy| policy.tool(name))
                .is_some_and(|tool| tool.class.is_some())
        };
        page.unclassified = offered.filter(|name| !has_class(name)).cloned().collect();
        let waiting = self.pending_amendments(tenant).await?.into_iter();
        page.waiting = waiting
            .map(|action| {
                (
                    action.id(),
                    format!("{}, from {}", describe::title(&action), action.envelope().agent),
                )
            })
            .collect();
        page.history = self.store.list_policy_versions(tenant).await?;
        let policies = [("In force", in_force), ("The draft", draft.filter(|_| page.is_changed))];
        let tried = policies.into_iter().filter(|_| !page.trial.tool.trim().is_empty());
        page.trial.verdicts = tried
            .filter_map(|(name, policy)| Some((name, explain_verdict(&page.trial, policy?))))
            .collect();
        Ok(())
    }

    /// Returns the error that stops a policy from loading. If the policy loads, returns a warning
    /// for each rule that can never match.
    async fn policy_diagnostics(&self, tenant: &Tenant, source: &str) -> Result<Vec<String>> {
        match self.parse_policy(tenant, source).await {
            Ok(policy) => Ok(policy
                .warnings
                .iter()
                .map(|warning| format!("warning: {}", warning.render("policy", source)))
                .collect()),
            Err(Error::Invalid(why)) => Ok(vec![format!("error: {why}")]),
            Err(error) => Err(error),
        }
    }

    /// Returns the errors and warnings of the policy in `source`, for the editor.
    pub async fn check_policy(&self, viewer: &Person, source: &str) -> Result<Vec<String>> {
        check_may_read(viewer)?;
        self.policy_diagnostics(&viewer.tenant, source).await
    }
}
