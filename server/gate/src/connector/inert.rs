//! Has another connector's tools, and no target. `countersign selftest` tries a real policy on it.

use async_trait::async_trait;
use countersign_core::policy::Offer;

use super::{Connector, Fault, Order, Past, Plan};

pub(crate) struct Inert(pub Offer);

#[async_trait]
impl Connector for Inert {
    fn describe(&self) -> Offer {
        self.0.clone()
    }

    async fn preview(&self, _: &mut Order<'_>) -> Result<Plan, Fault> {
        Err(Fault::failed("it reached its connector"))
    }

    async fn compensate(&self, order: &mut Order<'_>, _: &Past<'_>) -> Result<Plan, Fault> {
        self.preview(order).await
    }

    async fn reconcile(&self, _: &Past<'_>) -> Option<bool> {
        None
    }

    async fn ping(&self) -> Result<(), Fault> {
        Ok(())
    }
}
