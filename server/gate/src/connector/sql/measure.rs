//! Previews an agent's statements: first the estimate, then the trial, then the checks on that.

use std::sync::Arc;

use countersign_core::policy::Verdict;
use countersign_types::{GoAhead, Preview};

use super::Sql;
use super::reverse::Recipe;
use super::trial::{Attempt, Open, Script, Trial};
use super::turns::Asker;
use crate::connector::{Fault, Order, Outcome, Plan};

/// A preview of up to this many rows also tries its undo.
const TRY_UNDO_UP_TO: u64 = 1000;

impl Sql {
    /// Returns the plan for the change, or the request for a go-ahead if its preview needs one.
    pub(super) async fn plan_change(
        &self,
        order: &mut Order<'_>,
        script: Arc<Script>,
    ) -> Result<Plan, Fault> {
        if let Some(sealed) = order.sealed {
            return match sealed.proposal.preview.clone().filter(Preview::asks_for_go_ahead) {
                Some(request) => Ok(ask_for_go_ahead(order, request)),
                // The commit compares what it really does, which says more than another preview could.
                None => self.plan(order, script, None),
            };
        }
        let _turn = self.changes.take(Some(&Asker::of(order))).await?;
        let mut estimate = self.database.estimate(&script).await?;
        estimate.check(self.settings.max_changes)?;
        deny_early(order, estimate.at_least)?;

        let (is_allowed, time_out) = (order.go_ahead.is_some(), self.settings.statement_timeout);
        if let Some(request) = estimate.request(time_out).filter(|_| !is_allowed) {
            return Ok(ask_for_go_ahead(order, request));
        }
        let (mut trial, open) = if is_allowed || !script.outline.changes_schema {
            self.database.attempt(Arc::clone(&script), true).await?
        } else {
            match self.database.attempt_if_idle(Arc::clone(&script)).await? {
                Attempt::Made(trial, open) => (*trial, open),
                Attempt::GaveWay(table) => {
                    estimate.busy.push(table);
                    let request = estimate.request(time_out);
                    let request = request.ok_or_else(|| Fault::failed("its table is in use"))?;
                    return Ok(ask_for_go_ahead(order, request));
                }
            }
        };
        self.end_preview(&script, &mut trial, open).await?;
        // A go-ahead is for one preview, and a change of schema must not lock its table again.
        if !is_allowed && !script.outline.changes_schema {
            self.check_repeatable(&script, &trial).await?;
        }
        self.plan(order, script, Some(trial))
    }

    /// Rolls the preview back, after trying its undo.
    async fn end_preview(
        &self,
        script: &Script,
        trial: &mut Trial,
        open: Box<dyn Open>,
    ) -> Result<(), Fault> {
        let mut undos = Vec::new();
        let has_undo = !script.outline.changes_schema && trial.uncounted.is_empty();
        if has_undo && (1..=TRY_UNDO_UP_TO).contains(&trial.count()) {
            let rows = Recipe::of(trial).with_rows(&trial.rows.pages, self.is_sqlite())?;
            undos.extend([rows.undo(false), rows.undo(true)]);
        }
        if let Some(obstacle) = open.end_preview(undos).await? {
            let why = match obstacle {
                Fault::Failed(why) => why,
                _ => "its rows cannot be put back as they were".to_owned(),
            };
            trial.lacks_undo = true;
            trial.cautions.push(format!("The gate tried to undo this, and could not: {why}."));
        }
        Ok(())
    }

    /// Fails if a compared value depends on the clock or on chance, and differs in a second preview.
    async fn check_repeatable(&self, script: &Arc<Script>, trial: &Trial) -> Result<(), Fault> {
        let Some(column) = trial.rows.varying.first() else { return Ok(()) };
        let (again, open) = self.database.attempt(Arc::clone(script), false).await?;
        open.roll_back().await;
        if again.versions() == trial.versions() {
            return Ok(());
        }
        Err(Fault::Failed(format!(
            "two previews gave different rows, so no commit could match what a person signs. \
             `{column}` depends on the clock or on chance; work its value out first, and send that"
        )))
    }
}

/// Fails if the policy denies a change of `rows` rows and of any more, so that no preview is spent on it.
fn deny_early(order: &mut Order<'_>, rows: u64) -> Result<(), Fault> {
    // A route may depend on the tool's facts, which are worked out after the preview.
    let Some(policy) = order.policy.filter(|_| order.tool.briefing.is_empty()) else {
        return Ok(());
    };
    let before = order.reading.count;
    let verdicts = [rows, rows + 1, i64::MAX.unsigned_abs()].map(|count| {
        order.reading.count = Some(count);
        policy.decide(&order.call, &order.reading)
    });
    order.reading.count = before;
    match verdicts {
        [Verdict::Denied(denial), Verdict::Denied(_), Verdict::Denied(_)] => {
            Err(Fault::Denied(denial))
        }
        _ => Ok(()),
    }
}

fn ask_for_go_ahead(order: &mut Order<'_>, request: Preview) -> Plan {
    if let Some(GoAhead::Asked { rows }) = request.go_ahead {
        order.reading.count = Some(rows);
    }
    order.reading.insists = Some("a preview this heavy needs a go-ahead".to_owned());
    // The pipeline spends a go-ahead itself, and never runs this.
    let refuse = |_| async { Outcome::Failed("a go-ahead commits nothing".to_owned()) };
    Plan { preview: Some(request), ..Plan::unmeasured(refuse) }
}
