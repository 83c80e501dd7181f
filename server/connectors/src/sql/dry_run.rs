//! Previews an agent's statements. Estimates their cost, runs them in a trial, and checks the
//! trial's result.

use std::sync::Arc;

use countersign_core::policy::{Evidence, Verdict};
use countersign_types::{GoAhead, Preview};

use super::SqlConnector;
use super::limiter::AgentKey;
use super::trial::{OpenTransaction, SqlScript, Trial, TrialAttempt};
use super::undo::UndoRecipe;
use crate::{ConnectorError, Outcome, Plan, PreviewContext};

/// A preview that changes up to this many rows also tries its undo.
const MAX_UNDO_TRIAL_ROWS: u64 = 1000;

impl SqlConnector {
    /// Returns the plan for the change, or the request for a go-ahead if its preview needs one.
    pub(super) async fn plan_change(
        &self,
        context: &mut PreviewContext<'_>,
        script: Arc<SqlScript>,
    ) -> Result<Plan, ConnectorError> {
        if let Some(approved) = context.approved {
            return match approved.proposal.preview.clone().filter(Preview::asks_for_go_ahead) {
                Some(request) => Ok(ask_for_go_ahead(context, request)),
                // No second preview is needed, because the commit compares its real changes with
                // the approved ones.
                None => self.plan(context, script, None),
            };
        }
        let _permit = self.change_limiter.acquire(Some(&AgentKey::of(context))).await?;
        let mut estimate = self.database.estimate(&script).await?;
        estimate.check_limits(self.settings.max_changes)?;
        deny_early(context, estimate.min_rows)?;

        let has_go_ahead = context.go_ahead.is_some();
        let time_out = self.settings.statement_timeout;
        if let Some(request) = estimate.go_ahead_request(time_out).filter(|_| !has_go_ahead) {
            return Ok(ask_for_go_ahead(context, request));
        }
        let (mut trial, transaction) = if has_go_ahead || !script.outline.changes_schema {
            self.database.run_trial(Arc::clone(&script), true).await?
        } else {
            match self.database.run_trial_if_idle(Arc::clone(&script)).await? {
                TrialAttempt::Completed(trial, transaction) => (*trial, transaction),
                TrialAttempt::TableInUse(table) => {
                    estimate.busy_tables.push(table);
                    let request = estimate.go_ahead_request(time_out);
                    let request =
                        request.ok_or_else(|| ConnectorError::failed("the table is in use"))?;
                    return Ok(ask_for_go_ahead(context, request));
                }
            }
        };
        self.end_preview(&script, &mut trial, transaction).await?;
        // Skip the second preview after a go-ahead, which allows only one, and for a change of
        // schema, which would lock its table again.
        if !has_go_ahead && !script.outline.changes_schema {
            self.check_repeatable(&script, &trial).await?;
        }
        self.plan(context, script, Some(trial))
    }

    /// Tries the undo, notes in `trial` if it does not work, and rolls the preview back.
    async fn end_preview(
        &self,
        script: &SqlScript,
        trial: &mut Trial,
        transaction: Box<dyn OpenTransaction>,
    ) -> Result<(), ConnectorError> {
        let mut undos = Vec::new();
        let has_undo = !script.outline.changes_schema && trial.uncounted.is_empty();
        if has_undo && (1..=MAX_UNDO_TRIAL_ROWS).contains(&trial.count()) {
            let rows = UndoRecipe::of(trial).with_rows(&trial.rows.pages, self.is_sqlite())?;
            undos.extend([rows.undo_script(false), rows.undo_script(true)]);
        }
        if let Some(undo_error) = transaction.end_preview(undos).await? {
            let why = match undo_error {
                ConnectorError::Failed(why) => why,
                _ => "the rows cannot be put back as they were".to_owned(),
            };
            trial.lacks_undo = true;
            trial.cautions.push(format!("The gate tried to undo this, and could not: {why}."));
        }
        Ok(())
    }

    /// Fails if a compared value depends on the clock or on chance, and differs in a second preview.
    async fn check_repeatable(
        &self,
        script: &Arc<SqlScript>,
        trial: &Trial,
    ) -> Result<(), ConnectorError> {
        let Some(column) = trial.rows.varying.first() else { return Ok(()) };
        let (again, transaction) = self.database.run_trial(Arc::clone(script), false).await?;
        transaction.roll_back().await;
        if again.versions() == trial.versions() {
            return Ok(());
        }
        Err(ConnectorError::Failed(format!(
            "two previews gave different rows, so no commit could match what a person signs. \
             `{column}` depends on the clock or on chance; work its value out first, and send that"
        )))
    }
}

/// Fails if the policy denies a change of `rows` rows or more, so that the preview is not run.
///
/// The policy is sampled at `rows`, at `rows + 1` and at the largest count.
fn deny_early(context: &PreviewContext<'_>, rows: u64) -> Result<(), ConnectorError> {
    // A route may depend on the tool's facts, which are computed only after the preview.
    let Some(policy) = context.policy.filter(|_| context.tool.fact_rules.is_empty()) else {
        return Ok(());
    };
    let verdicts = [rows, rows + 1, i64::MAX.unsigned_abs()].map(|count| {
        let evidence = Evidence { count: Some(count), ..context.evidence.clone() };
        policy.evaluate(&context.call, &context.analysis, &evidence).verdict
    });
    match verdicts {
        [Verdict::Denied(denial), Verdict::Denied(_), Verdict::Denied(_)] => {
            Err(ConnectorError::Denied(denial))
        }
        _ => Ok(()),
    }
}

/// Returns a plan whose card is `request`, and makes the call need a person.
fn ask_for_go_ahead(context: &mut PreviewContext<'_>, request: Preview) -> Plan {
    if let Some(GoAhead::Asked { rows }) = request.go_ahead {
        context.evidence.count = Some(rows);
    }
    context.evidence.forced_approval_reason =
        Some("a preview this heavy needs a go-ahead".to_owned());
    // The pipeline executes a go-ahead itself, and never runs this effect.
    let refuse = |_| async { Outcome::Failed("a go-ahead commits nothing".to_owned()) };
    Plan { preview: Some(request), ..Plan::from_effect(refuse) }
}
