//! The `store` connector: each role's own memory, working folder and inbox, in the gate's database.
//!
//! No argument but `peek`'s chooses whose they are. A handoff that fails is never written here.

mod tools;

use async_trait::async_trait;
use countersign_core::envelope::Versions;
use countersign_core::hash::sha256;
use countersign_core::json;
use countersign_core::policy::{Offer, Tools};
use countersign_disk::diff;
use countersign_store::{Item, Shelf, Store};
use countersign_types::{Count, Digest, Preview, Undo};
use serde_json::{Value, json};

use super::{Connector, Execution, Fault, Intent, Order, Outcome, Past, Plan};
use crate::cipher::Cipher;

const MEMORY: &str = "memory";
const FILES: &str = "files";
const INBOX: &str = "inbox";
const SPACES: [&str; 3] = [MEMORY, FILES, INBOX];
const MAX_NAME_BYTES: usize = 256;
const MAX_CONTENT_BYTES: usize = 1 << 20;
/// Starts encrypted content. No UTF-8 text has this byte, so content that 0.1.0 stored in clear differs.
const ENCRYPTED: u8 = 0xFF;
const LISTED: usize = 1000;

pub(crate) struct RoleStore {
    pub name: String,
}

/// One name on a shelf.
struct Slot {
    store: Store,
    cipher: Cipher,
    shelf: Shelf,
    name: String,
}

/// A run that another role steers has spaces of its own, or that role could read through it.
fn owner(order: &Order<'_>) -> String {
    let roles = [order.call.role].into_iter().chain(order.call.limits.iter().map(String::as_str));
    Vec::from_iter(roles.map(spelt)).join("+")
}

fn spelt(role: &str) -> String {
    url::form_urlencoded::byte_serialize(role.as_bytes()).collect::<String>().replace('+', "%20")
}

fn unreadable(_: countersign_store::Error) -> Fault {
    Fault::failed("the store cannot be read")
}

impl RoleStore {
    fn slot(
        &self,
        order: &Order<'_>,
        (owner, space): (String, &str),
        name: &str,
    ) -> Result<Slot, Fault> {
        let space = SPACES
            .into_iter()
            .find(|it| *it == space)
            .ok_or_else(|| Fault::invalid("`space` is memory, files or inbox"))?;
        if name.len() > 4 * MAX_NAME_BYTES || owner.len() > 4 * MAX_NAME_BYTES {
            return Err(Fault::invalid("there can be no such name"));
        }
        let shelf =
            Shelf { tenant: order.tenant.clone(), connector: self.name.clone(), owner, space };
        Ok(Slot {
            store: order.store.clone(),
            cipher: order.cipher.clone(),
            shelf,
            name: name.to_owned(),
        })
    }

    fn own(&self, order: &Order<'_>) -> Result<Slot, Fault> {
        let (space, argument) = if matches!(order.verb(), "remember" | "recall" | "forget") {
            (MEMORY, "key")
        } else {
            (FILES, "path")
        };
        self.slot(order, (owner(order), space), name(order, argument)?)
    }

    async fn hand_off(&self, order: &Order<'_>) -> Result<Plan, Fault> {
        let (receiver, kind, own) = (order.text("to")?, order.text("type")?, name(order, "name")?);
        let (content, policy) = order
            .call
            .args
            .get("content")
            .zip(order.policy)
            .ok_or_else(|| Fault::invalid("it has no `content`"))?;
        let handoff =
            policy.handoff(&order.call, (receiver, kind), content).map_err(Fault::Denied)?;
        let slot =
            self.slot(order, (spelt(receiver), INBOX), &format!("{}/{kind}/{own}", owner(order)))?;
        let artifact = json!({ "from": order.call.role, "agent": order.call.agent, "type": kind, "content": content });
        let mut plan = slot.change(Some(format!("{artifact:#}\n")), Undo::NotKept).await?;
        plan.preview
            .iter_mut()
            .for_each(|it| it.title = Some(format!("Hand the {kind} {own} to {receiver}")));
        Ok(Plan { handoff: Some(handoff), ..plan })
    }
}

fn name<'a>(order: &Order<'a>, argument: &str) -> Result<&'a str, Fault> {
    let name = order.text(argument)?;
    let is_plain = name.len() <= MAX_NAME_BYTES
        && name.split('/').all(|step| !matches!(step, "" | "." | ".."));
    is_plain.then_some(name).ok_or_else(|| {
        Fault::invalid(format!(
            "`{argument}` is a relative path of at most 256 bytes, with no `.` or `..` in it"
        ))
    })
}

impl Slot {
    fn versions(&self, version: i64) -> Versions {
        [(format!("{}/{}", self.shelf.space, self.name), version.to_string())].into()
    }

    async fn latest(&self) -> Result<(i64, Option<String>), Fault> {
        let item = self.store.item(&self.shelf, &self.name, None).await.map_err(unreadable)?;
        let Some(Item { version, content, .. }) = item else { return Ok((0, None)) };
        Ok((version, content.map(|stored| self.decrypt(stored)).transpose()?))
    }

    /// Binds encrypted content to its place, so that a row cannot be moved to another role's.
    fn context(&self) -> String {
        let Shelf { tenant, connector, owner, space } = &self.shelf;
        json!([tenant, connector, owner, space, self.name]).to_string()
    }

    /// All content is encrypted, since an agent may keep a credential in any of it.
    fn encrypt(&self, content: String) -> Vec<u8> {
        let ciphertext = self.cipher.encrypt(self.context().as_bytes(), content.into_bytes());
        [&[ENCRYPTED], ciphertext.as_slice()].concat()
    }

    fn decrypt(&self, stored: Vec<u8>) -> Result<String, Fault> {
        let bytes = match stored.strip_prefix(&[ENCRYPTED]) {
            Some(ciphertext) => self.cipher.decrypt(self.context().as_bytes(), ciphertext.to_vec()),
            None => Some(stored),
        };
        let text = bytes.and_then(|bytes| String::from_utf8(bytes).ok());
        text.ok_or_else(|| Fault::Failed(format!("the stored `{}` has been altered", self.name)))
    }

    fn read(self, version: Option<i64>) -> Plan {
        Plan::unmeasured(move |_| async move {
            match self.store.item(&self.shelf, &self.name, version).await {
                Ok(Some(Item { content: Some(stored), version, action })) => {
                    let content = match self.decrypt(stored) {
                        Ok(content) => content,
                        Err(fault) => return fault.into(),
                    };
                    let artifact =
                        serde_json::from_str(&content).ok().filter(|_| self.shelf.space == INBOX);
                    let mut result: serde_json::Map<_, _> = artifact.unwrap_or_else(|| {
                        [("content".to_owned(), content.into())].into_iter().collect()
                    });
                    result.extend([
                        ("version".to_owned(), json!(version)),
                        ("action".to_owned(), json!(action)),
                    ]);
                    Outcome::success(&result)
                }
                Ok(_) => Outcome::Failed(format!(
                    "there is no `{}` in the {}",
                    self.name, self.shelf.space
                )),
                Err(error) => unreadable(error).into(),
            }
        })
    }

    fn list(self) -> Plan {
        Plan::unmeasured(move |_| async move {
            match self.store.item_names(&self.shelf, &self.name, LISTED as i64 + 1).await {
                Ok(all) => {
                    let items = all
                        .iter()
                        .take(LISTED)
                        .map(|(name, version)| json!({ "name": name, "version": version }));
                    Outcome::success(
                        &json!({ "items": Vec::from_iter(items), "truncated": all.len() > LISTED }),
                    )
                }
                Err(error) => unreadable(error).into(),
            }
        })
    }

    /// With no `content`, it deletes.
    async fn change(self, content: Option<String>, undo: Undo) -> Result<Plan, Fault> {
        if content.as_ref().is_some_and(|it| it.len() > MAX_CONTENT_BYTES) {
            return Err(Fault::invalid("`content` has at most 1 MiB"));
        }
        let ((version, old), place) =
            (self.latest().await?, format!("{}/{}", self.shelf.space, self.name));
        let verb = match (&old, &content) {
            (None, None) => return Err(Fault::failed(format!("there is no `{place}`"))),
            (None, _) => "Create",
            (_, None) => "Delete",
            _ => "Change",
        };
        let changes = vec![diff::between(
            &place,
            old.as_deref().unwrap_or_default(),
            content.as_deref().unwrap_or_default(),
        )];
        let preview = Some(Preview::measured(
            format!("{verb} {place}"),
            Count::lines(&changes),
            undo,
            changes,
        ));
        let kept = old.filter(|_| undo == Undo::Kept).map(|old| (sha256(&old), old.into_bytes()));
        let recipe = (undo == Undo::Kept).then(|| json::text(&[kept.as_ref().map(|it| it.0)]));
        let trace =
            Some(json!([self.shelf.owner, self.shelf.space, self.name, version + 1]).to_string());
        let intent = Intent {
            undo: recipe,
            kept: Vec::from_iter(kept),
            leaves: Some(self.versions(version + 1)),
            trace,
        };
        let versions = self.versions(version);
        let write = move |execution: Execution| async move {
            let Some(action) = execution.action else {
                return Outcome::Failed("a lookup cannot write".to_owned());
            };
            let content = content.map(|content| self.encrypt(content));
            let item = Item { version: version + 1, content, action };
            match self
                .store
                .put_item(&self.shelf, &self.name, &item, self.shelf.space == INBOX)
                .await
            {
                Ok(true) => {
                    Outcome::success(&json!({ "name": self.name, "version": item.version }))
                }
                Ok(false) => Outcome::TargetChanged,
                Err(_) => Outcome::Unknown("the store did not confirm the write".to_owned()),
            }
        };
        Ok(Plan { preview, versions, intent, ..Plan::unmeasured(write) })
    }
}

impl RoleStore {
    /// Where an action wrote, and the version that it made.
    fn written_by(&self, past: &Past<'_>) -> Option<(Slot, i64)> {
        let (owner, space, name, version): (String, String, String, i64) =
            serde_json::from_str(past.action.latest(|it| it.trace.as_ref())?).ok()?;
        let (tenant, space) =
            (past.action.envelope().tenant.clone(), SPACES.into_iter().find(|it| *it == space)?);
        Some((
            Slot {
                store: past.store.clone(),
                cipher: past.vault.cipher.clone(),
                shelf: Shelf { tenant, connector: self.name.clone(), owner, space },
                name,
            },
            version,
        ))
    }
}

#[async_trait]
impl Connector for RoleStore {
    fn describe(&self) -> Offer {
        Offer {
            target: format!("store:{}", self.name),
            root: None,
            tools: Tools::BuiltIn(tools::describe()),
        }
    }

    async fn preview(&self, order: &mut Order<'_>) -> Result<Plan, Fault> {
        let args = order.call.args;
        Ok(match order.verb() {
            "remember" | "write" => {
                self.own(order)?.change(Some(order.text("content")?.to_owned()), Undo::Kept).await?
            }
            "forget" | "delete" => self.own(order)?.change(None, Undo::Kept).await?,
            "recall" | "read" => self.own(order)?.read(None),
            "list" => self
                .slot(
                    order,
                    (owner(order), order.text("space")?),
                    order.text("after").unwrap_or_default(),
                )?
                .list(),
            "receive" => self
                .slot(order, (owner(order), INBOX), order.text("name")?)?
                .read(args.get("version").and_then(Value::as_i64)),
            "handoff" => self.hand_off(order).await?,
            "peek" => {
                let slot = self.slot(
                    order,
                    (spelt(order.text("role")?), order.text("space")?),
                    order.text("name")?,
                )?;
                let (version, Shelf { owner, space, .. }) = (slot.latest().await?.0, &slot.shelf);
                let preview = Preview::measured(
                    format!("Read {space}/{} of the role {owner}", slot.name),
                    Count::new(1, "item"),
                    Undo::NotKept,
                    Vec::new(),
                );
                Plan {
                    preview: Some(preview),
                    versions: slot.versions(version),
                    ..slot.read(Some(version))
                }
            }
            verb => return Err(Fault::failed(format!("the connector cannot `{verb}`"))),
        })
    }

    async fn compensate(&self, _: &mut Order<'_>, past: &Past<'_>) -> Result<Plan, Fault> {
        let (slot, version) =
            self.written_by(past).ok_or_else(|| Fault::failed("it wrote nothing"))?;
        if slot.latest().await?.0 != version {
            return Err(Fault::Moved(format!("`{}` has changed since", slot.name)));
        }
        let old = match past.recipe::<[Option<Digest>; 1]>()? {
            [Some(hash)] => Some(String::from_utf8(past.kept(hash).await?).map_err(Fault::failed)?),
            [None] => None,
        };
        slot.change(old, Undo::NotKept).await
    }

    async fn reconcile(&self, past: &Past<'_>) -> Option<bool> {
        let (slot, version) = self.written_by(past)?;
        match slot.store.item(&slot.shelf, &slot.name, Some(version)).await.ok()? {
            Some(item) => Some(item.action == past.action.id()),
            None => (past.has_landed() && slot.latest().await.ok()?.0 < version).then_some(false),
        }
    }

    async fn ping(&self) -> Result<(), Fault> {
        Ok(())
    }
}
