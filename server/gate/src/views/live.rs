//! Builds the parts of a page that change while it is open.

use countersign_runtime::{Result, check_may_read};
use countersign_types::ActionId;
use countersign_types::view::{LiveUpdate, PageContext, Person};

use crate::views::Views;
use crate::{queue, views};

impl Views {
    /// Returns what an open page needs to refresh itself: the queue, and the status of `action` if
    /// one is given.
    pub async fn live_update(
        &self,
        viewer: &Person,
        action: Option<ActionId>,
        search: &str,
    ) -> Result<LiveUpdate> {
        check_may_read(viewer)?;
        let card_status = match action {
            Some(id) => {
                Some(views::card_status(viewer, &self.actions.load_for_viewer(viewer, id).await?))
            }
            None => None,
        };
        Ok(LiveUpdate {
            now: self.clock.now(),
            queue: queue::search(&self.store, &viewer.tenant, search).await?,
            card_status,
        })
    }

    /// Returns what every page shows around its content: the number of waiting actions, and banners
    /// for freezes and recoveries.
    pub async fn page_frame(&self, viewer: Person) -> Result<PageContext> {
        let waiting = self.store.count_waiting_by_agent(&viewer.tenant).await?.values().sum();
        let recovering = self.store.list_pending_recoveries(&viewer.tenant).await?.into_iter();
        let recovering = recovering.map(|(_, name, _)| {
            (format!("A new passkey for {name} is waiting to replace their old ones."), "/people")
        });
        let frozen = self.store.list_freezes(&viewer.tenant).await?.into_iter();
        let banners =
            frozen.map(|target| (format!("Frozen: {target}."), "/agents")).chain(recovering);
        Ok(PageContext { waiting, banners: banners.collect(), now: self.clock.now(), viewer })
    }
}
