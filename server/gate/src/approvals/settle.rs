//! Records a person's statement on an action whose outcome is unknown.

use countersign_runtime::{Attempt, Error, Result, retry_on_conflict};
use countersign_types::view::Person;
use countersign_types::{ActionId, Status};

use super::why_cannot_decide;
use crate::approvals::Approvals;
use crate::pipeline::settlement;

impl Approvals {
    /// Records a person's statement on whether an `unknown` action took effect.
    pub async fn settle(&self, person: &Person, id: ActionId, took_effect: bool) -> Result<()> {
        retry_on_conflict(|| async {
            let epoch = self.log.load_epoch(&person.tenant).await?;
            let person = self.identity.load_acting_person(person).await?;
            let mut action = self.actions.load_for_viewer(&person, id).await?;
            if action.status() != Status::Unknown {
                return Err(Error::Conflict(format!(
                    "this action has no unknown outcome to settle: its status is {}",
                    action.status()
                )));
            } else if let Some(why) = why_cannot_decide(&person, &action) {
                return Err(Error::Forbidden(why));
            }
            let (event, detail) = settlement(took_effect, Some(person.name));
            let is_saved = self.actions.advance(&mut action, event, detail, Some(epoch)).await?;
            Ok(Attempt::done_if(is_saved, ()))
        })
        .await
    }
}
