//! A connector that offers another connector's tools but has no target. `countersign selftest` uses
//! it to test a real policy safely.

use async_trait::async_trait;
use countersign_core::policy::ConnectorInfo;

use crate::{Connector, ConnectorError, ExecutedAction, Plan, PreviewContext};

/// A connector that fails every call that reaches it.
pub(crate) struct StubConnector(pub ConnectorInfo);

#[async_trait]
impl Connector for StubConnector {
    fn describe(&self) -> ConnectorInfo {
        self.0.clone()
    }

    async fn preview(&self, _: &mut PreviewContext<'_>) -> Result<Plan, ConnectorError> {
        Err(ConnectorError::failed("the call reached its connector"))
    }

    async fn preview_undo(
        &self,
        context: &mut PreviewContext<'_>,
        _: &ExecutedAction<'_>,
    ) -> Result<Plan, ConnectorError> {
        self.preview(context).await
    }

    async fn reconcile(&self, _: &ExecutedAction<'_>) -> Option<bool> {
        None
    }

    async fn ping(&self) -> Result<(), ConnectorError> {
        Ok(())
    }
}
