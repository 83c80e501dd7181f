//! Tells a caller which paths to inspect on its own disk, before it proposes a call.

use countersign_core::envelope::Executor;
use countersign_core::policy::{CallAnalysis, Tool};
use countersign_protocol::{ProposeRequest, SurveyResponse};
use countersign_runtime::Result;

use super::command::check_lengths;
use crate::Caller;
use crate::pipeline::Pipeline;

impl Pipeline {
    /// Returns the paths that the caller should inspect on its disk before it proposes this call.
    /// This decides nothing, and records no action.
    pub async fn survey(
        &self,
        caller: &Caller,
        request: &ProposeRequest,
    ) -> Result<SurveyResponse> {
        check_lengths(request, None)?;
        let caller = self.callers.refresh_caller(caller).await?;
        let working_dir = self.resolve_working_dir(&caller, request).await?;
        let call = working_dir.apply_to(caller.actor.call(&request.tool, &request.args));
        let analysis = caller.snapshot.policy.iter().find_map(|policy| policy.analyze(&call).ok());
        let is_caller_executed = |tool: &Tool| tool.executor == Executor::Caller;
        let analysis = analysis.filter(|analysis| analysis.tool.is_some_and(is_caller_executed));
        let to_response = |analysis: CallAnalysis<'_>| SurveyResponse {
            root: analysis.dirs.root.as_str().to_owned(),
            paths: analysis.paths_to_inspect(),
        };
        Ok(analysis.map(to_response).unwrap_or_default())
    }
}
