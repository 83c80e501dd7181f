//! The `files` connector: one folder, confined by the operating system.

mod apply;
mod plan;
mod preview;
mod root;
mod tools;

use std::sync::Arc;

use async_trait::async_trait;
use countersign_core::policy::{Offer, Tools};
use countersign_core::resource::Location;
use countersign_disk::restore::{Saved, Shelf};
use countersign_types::Undo;
use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;

use self::plan::Located;
use self::root::Root;
use self::tools::Operation;
use super::{Connector, Fault, Order, Past, Plan, restoring};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Recipe {
    Restore(Saved),
    Move { source: String, destination: String },
}

#[derive(Clone)]
pub(crate) struct Files(Arc<Root>);

impl Files {
    pub fn new(root: Location) -> Self {
        Self(Arc::new(Root::new(root)))
    }

    fn measure(&self, order: &mut Order<'_>, operation: Operation) -> Result<Plan, Fault> {
        block_in_place(|| {
            let located = Located::find(Arc::clone(&self.0), operation)?;
            order.reaches(|reading| reading.also_touches(located.reach()))?;
            located.measure()
        })
    }
}

#[async_trait]
impl Connector for Files {
    fn describe(&self) -> Offer {
        let root = self.0.location.clone();
        let target = format!("files:{}", root.as_str());
        Offer { target, root: Some(root), tools: Tools::BuiltIn(tools::describe()) }
    }

    async fn preview(&self, order: &mut Order<'_>) -> Result<Plan, Fault> {
        let operation = tools::parse(order)?;
        crate::memory::reserve_result(block_in_place(|| plan::bytes_to_load(&self.0, &operation)))
            .await;
        self.measure(order, operation)
    }

    async fn compensate(&self, order: &mut Order<'_>, past: &Past<'_>) -> Result<Plan, Fault> {
        let (source, destination) = match past.recipe()? {
            Recipe::Restore(saved) => return restoring::plan(self.clone(), saved, past).await,
            Recipe::Move { source, destination } => (source, destination),
        };
        let leaves = past.leaves()?;
        if block_in_place(|| self.versions(leaves.keys())) != *leaves {
            return Err(Fault::Moved(format!("`{source}` or `{destination}` has changed since")));
        }
        let [source, destination] = [source, destination].map(|path| format!("./{path}"));
        let mut plan = self.measure(order, Operation::Move { source, destination })?;
        plan.preview.iter_mut().for_each(|preview| preview.undo = Undo::NotKept);
        Ok(plan)
    }

    async fn ping(&self) -> Result<(), Fault> {
        block_in_place(|| self.0.resolve(".", root::Leaf::Follow)).map(drop)
    }

    async fn reconcile(&self, past: &Past<'_>) -> Option<bool> {
        let (before, after) = (&past.action.envelope().versions, past.leaves().ok()?);
        let now = block_in_place(|| self.versions(after.keys()));
        if now == *after { Some(true) } else { (now == *before).then_some(false) }
    }
}
