//! The `files` connector, which reads and changes files in one folder. The operating system
//! confines it to that folder.

mod apply;
mod plan;
mod preview;
mod root;
mod tools;

use std::sync::Arc;

use async_trait::async_trait;
use countersign_core::policy::{ConnectorInfo, ConnectorTools};
use countersign_core::resource::NormalizedPath;
use countersign_disk::restore::{FileTree, Snapshots};
use countersign_types::UndoSupport;
use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;

use self::plan::ResolvedOperation;
use self::root::RootFolder;
use self::tools::FileOperation;
use crate::{
    Connector, ConnectorError, ExecutedAction, MemoryBudget, Plan, PreviewContext, restore,
};

/// How to undo a change to files. Stored in the action's log.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum UndoRecipe {
    Restore(Snapshots),
    Move { source: String, destination: String },
}

/// The connector for the files below one root folder.
#[derive(Clone)]
pub(crate) struct FilesConnector {
    root: Arc<RootFolder>,
    memory: &'static dyn MemoryBudget,
}

impl FilesConnector {
    pub fn new(root: NormalizedPath, memory: &'static dyn MemoryBudget) -> Self {
        Self { root: Arc::new(RootFolder::new(root)), memory }
    }

    /// Resolves the operation's paths, authorizes every path that it reaches, and plans it.
    fn plan(
        &self,
        context: &mut PreviewContext<'_>,
        operation: FileOperation,
    ) -> Result<Plan, ConnectorError> {
        block_in_place(|| {
            let resolved = ResolvedOperation::resolve(Arc::clone(&self.root), operation)?;
            context
                .authorize_resources(|analysis| analysis.add_touches(resolved.touched_paths()))?;
            resolved.into_plan()
        })
    }
}

#[async_trait]
impl Connector for FilesConnector {
    fn describe(&self) -> ConnectorInfo {
        let root = self.root.location.clone();
        let target = format!("files:{}", root.as_str());
        ConnectorInfo {
            target,
            root: Some(root),
            tools: ConnectorTools::BuiltIn(tools::describe()),
        }
    }

    async fn preview(&self, context: &mut PreviewContext<'_>) -> Result<Plan, ConnectorError> {
        let operation = tools::parse(context)?;
        self.memory
            .reserve_result(block_in_place(|| plan::bytes_to_load(&self.root, &operation)))
            .await;
        self.plan(context, operation)
    }

    async fn preview_undo(
        &self,
        context: &mut PreviewContext<'_>,
        executed: &ExecutedAction<'_>,
    ) -> Result<Plan, ConnectorError> {
        let (source, destination) = match executed.undo_recipe()? {
            UndoRecipe::Restore(saved) => {
                return restore::plan(self.clone(), saved, executed).await;
            }
            UndoRecipe::Move { source, destination } => (source, destination),
        };
        let versions_after = executed.versions_after()?;
        if block_in_place(|| self.versions(versions_after.keys())) != *versions_after {
            return Err(ConnectorError::TargetChanged(format!(
                "`{source}` or `{destination}` has changed since the action ran"
            )));
        }
        let [source, destination] = [source, destination].map(|path| format!("./{path}"));
        let mut plan = self.plan(context, FileOperation::Move { source, destination })?;
        plan.preview.iter_mut().for_each(|preview| preview.undo = UndoSupport::Unavailable);
        Ok(plan)
    }

    async fn ping(&self) -> Result<(), ConnectorError> {
        block_in_place(|| self.root.resolve(".", root::LastLink::Follow)).map(drop)
    }

    async fn reconcile(&self, executed: &ExecutedAction<'_>) -> Option<bool> {
        let (before, after) =
            (&executed.action.envelope().versions, executed.versions_after().ok()?);
        let now = block_in_place(|| self.versions(after.keys()));
        if now == *after { Some(true) } else { (now == *before).then_some(false) }
    }
}
