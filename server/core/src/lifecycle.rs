//! The state machine of an action: its allowed changes of status, and the time limits of each
//! status.

use std::time::Duration;

use countersign_types::{Class, Next, Reason, Status, Timestamp};

use crate::envelope::{Envelope, Executor};

/// How long a running action may go without a new step before its gate instance is assumed to have
/// stopped.
const RUNNING_TIMEOUT: Duration = Duration::from_secs(5 * 60);
/// How often a gate instance records that it is still executing an action.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2 * 60);
/// How long a caller may take to report the outcome before it counts as unknown.
const REPORT_TIMEOUT: Duration = Duration::from_secs(60 * 60);
/// How long an action keeps its holds while its outcome has not been reported or is unknown.
const UNREPORTED_HOLD_LIFETIME: Duration = Duration::from_secs(2 * 60);
/// How long after a success an identical call gets the earlier result.
const RESULT_REUSE_WINDOW: Duration = Duration::from_secs(10 * 60);
/// How long after a rejection an identical call gets that rejection again.
const REJECTION_REUSE_WINDOW: Duration = Duration::from_secs(60 * 60);
/// How long an action can be undone, if the undo needs the action's secrets.
const UNDO_SECRETS_LIFETIME: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// Something that happens to an action, and may change its status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LifecycleEvent {
    /// A person approved.
    Sign {
        /// Whether every approval requirement is now met.
        is_complete: bool,
    },
    Reject,
    /// A person sent the call back to the agent with feedback.
    RequestRevision,
    Escalate,
    Cancel,
    /// The deadline of the current status passed.
    Expire,
    /// Something that the envelope was bound to has changed.
    Invalidate(Reason),
    /// The gate lets the caller execute the action.
    Release,
    /// The gate starts to execute the action.
    Run,
    /// The gate is still executing the action. The step may record more, such as the data for an
    /// undo.
    Progress,
    Succeed,
    Fail,
    /// The gate cannot tell whether the action took effect.
    MarkUnknown,
    /// The preview that a go-ahead allowed has run.
    Preview,
}

/// Returns the status that `event` leads to, or `None` if `event` cannot happen in the status
/// `from`.
pub fn advance(from: Status, event: LifecycleEvent) -> Option<Status> {
    use Status::*;
    Some(match (from, event) {
        (NeedsApproval, LifecycleEvent::Sign { is_complete: false } | LifecycleEvent::Escalate) => {
            NeedsApproval
        }
        (NeedsApproval, LifecycleEvent::Sign { is_complete: true }) => Approved,
        (NeedsApproval, LifecycleEvent::Reject) => Rejected,
        (NeedsApproval, LifecycleEvent::RequestRevision) => NeedsRevision,
        (NeedsApproval | Approved, LifecycleEvent::Cancel) => Cancelled,
        (NeedsApproval | Approved, LifecycleEvent::Expire) => Expired,
        // A running action can become stale, because a connector checks its target once more just
        // before it acts.
        (NeedsApproval | Approved | Running | Unknown, LifecycleEvent::Invalidate(_)) => Stale,
        (Approved, LifecycleEvent::Release) => Released,
        (Approved, LifecycleEvent::Run) => Running,
        (Running, LifecycleEvent::Progress) => Running,
        (Released | Running, LifecycleEvent::Expire | LifecycleEvent::MarkUnknown) => Unknown,
        // An unknown outcome is settled by the executor, by the target's own record or by a person.
        // The action is never sent again.
        (Released | Running | Unknown, LifecycleEvent::Succeed) => Succeeded,
        (Released | Running | Unknown, LifecycleEvent::Fail) => Failed,
        (Running | Unknown, LifecycleEvent::Preview) => Previewed,
        _ => return None,
    })
}

/// Returns when `status` expires if it is entered at `now`, or `None` if it has no time limit.
pub fn deadline(status: Status, envelope: &Envelope, now: Timestamp) -> Option<Timestamp> {
    match status {
        Status::NeedsApproval => envelope.windows.map(|windows| windows.answer_by),
        Status::Approved => Some(now + envelope.commit_within()),
        Status::Running => Some(now + RUNNING_TIMEOUT),
        Status::Released if envelope.is_consequential() => Some(now + REPORT_TIMEOUT),
        _ => None,
    }
}

/// Returns the time until which an action that entered `status` at `now` keeps its holds, which
/// lock other runs out of its records.
pub fn holds_until(status: Status, envelope: &Envelope, now: Timestamp) -> Option<Timestamp> {
    match status {
        Status::Released | Status::Unknown => Some(now + UNREPORTED_HOLD_LIFETIME),
        _ => deadline(status, envelope, now),
    }
}

/// Returns whether an action in `status` has used its single execution.
pub fn has_started_execution(status: Status) -> bool {
    use Status::*;
    matches!(status, Released | Running | Succeeded | Failed | Unknown | Previewed)
}

/// Returns the time until which an identical call counts as a retry of this action, and so creates
/// no new one. The action entered `status` at `at`.
pub fn matches_retries_until(
    status: Status,
    envelope: &Envelope,
    at: Timestamp,
) -> Option<Timestamp> {
    use Status::*;
    match status {
        NeedsApproval | Approved | Running | Unknown => Some(Timestamp::MAX),
        Released => envelope.is_consequential().then_some(Timestamp::MAX),
        Succeeded if envelope.undoes.is_some() => Some(Timestamp::MAX),
        Succeeded => envelope.is_consequential().then(|| at + RESULT_REUSE_WINDOW),
        // An agent cannot ask again straight after a rejection, but a person can.
        Rejected | NeedsRevision => envelope.agent_id.map(|_| at + REJECTION_REUSE_WINDOW),
        Denied | Blocked | Cancelled | Expired | Stale | Failed | Previewed => None,
    }
}

/// Returns whether an action in `status` has made a change that an undo could reverse.
pub fn has_changed_target(status: Status, envelope: &Envelope) -> bool {
    // A caller's command may have done part of its work before it failed.
    status == Status::Succeeded
        || (status == Status::Failed && envelope.executor == Executor::Caller)
}

/// Returns until when an action that entered `status` at `at` needs its secrets: to run, to answer
/// a retry or a contest, or to be undone.
pub fn needs_secrets_until(
    status: Status,
    envelope: &Envelope,
    can_be_undone: bool,
    at: Timestamp,
) -> Timestamp {
    use Status::*;
    match status {
        NeedsApproval | Approved | Running | Unknown => Timestamp::MAX,
        Released if envelope.is_consequential() => Timestamp::MAX,
        Released => at + REPORT_TIMEOUT,
        NeedsRevision => at + REJECTION_REUSE_WINDOW,
        Succeeded | Failed if can_be_undone => at + UNDO_SECRETS_LIFETIME,
        Succeeded | Failed => at + RESULT_REUSE_WINDOW,
        Denied | Blocked | Rejected | Cancelled | Expired | Stale | Previewed => at,
    }
}

/// Returns what the agent should do next about an action in `status`.
pub fn next_for_agent(status: Status, envelope: &Envelope) -> Next {
    use Status::*;
    match status {
        // A connector that fails changes nothing, but a caller may have done part of the work.
        Failed if envelope.executor == Executor::Caller && envelope.class > Some(Class::Read) => {
            Next::Compensate
        }
        Denied | Rejected | Cancelled | Failed => Next::Stop,
        Blocked | Expired | Stale | Previewed => Next::ProposeAgain,
        NeedsApproval | Running => Next::Wait,
        NeedsRevision => Next::Revise,
        Approved => Next::Commit,
        Released => Next::Report,
        Succeeded => Next::Done,
        Unknown => Next::Reconcile,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EVENTS: [LifecycleEvent; 15] = [
        LifecycleEvent::Sign { is_complete: false },
        LifecycleEvent::Sign { is_complete: true },
        LifecycleEvent::Reject,
        LifecycleEvent::RequestRevision,
        LifecycleEvent::Escalate,
        LifecycleEvent::Cancel,
        LifecycleEvent::Expire,
        LifecycleEvent::Invalidate(Reason::TargetChanged),
        LifecycleEvent::Release,
        LifecycleEvent::Run,
        LifecycleEvent::Progress,
        LifecycleEvent::Succeed,
        LifecycleEvent::Fail,
        LifecycleEvent::MarkUnknown,
        LifecycleEvent::Preview,
    ];

    fn transitions_into(to: Status) -> Vec<(Status, LifecycleEvent)> {
        let all = Status::ALL.iter().flat_map(|from| EVENTS.map(|event| (*from, event)));
        all.filter(|(from, event)| advance(*from, *event) == Some(to)).collect()
    }

    #[test]
    fn there_is_one_way_to_execution_and_no_way_back() {
        assert_eq!(
            transitions_into(Status::Released),
            [(Status::Approved, LifecycleEvent::Release)]
        );
        assert_eq!(
            transitions_into(Status::Running),
            [(Status::Approved, LifecycleEvent::Run), (Status::Running, LifecycleEvent::Progress)]
        );
        let signed = |is_complete| [(Status::NeedsApproval, LifecycleEvent::Sign { is_complete })];
        assert_eq!(transitions_into(Status::Approved), signed(true));
        assert_eq!(
            transitions_into(Status::NeedsApproval),
            [signed(false), [(Status::NeedsApproval, LifecycleEvent::Escalate)]].concat()
        );
    }

    #[test]
    fn silence_is_never_a_refusal() {
        assert!(
            transitions_into(Status::Rejected)
                .iter()
                .all(|(_, event)| *event == LifecycleEvent::Reject)
        );
    }
}
