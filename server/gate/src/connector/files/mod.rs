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

use self::plan::Located;
use self::root::Root;
use super::{Connector, Fault, Order, Plan};

pub(crate) struct Files(Arc<Root>);

impl Files {
    pub fn new(root: Location) -> Self {
        Self(Arc::new(Root::new(root)))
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
        tokio::task::block_in_place(|| {
            let located = Located::find(Arc::clone(&self.0), tools::parse(order)?)?;
            order.reaches(|reading| reading.also_touches(located.reach()))?;
            located.measure()
        })
    }
}
