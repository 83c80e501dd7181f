//! The states of an action, and the only ways from one to another.

use std::time::Duration;

use countersign_types::{Class, Next, Reason, Status, Timestamp};

use crate::envelope::{Envelope, Executor};

/// How long a running action may go without a step before its gate counts as gone.
const RUN_WITHIN: Duration = Duration::from_secs(5 * 60);
/// How often a gate records that it is still running an action.
pub const HEARTBEAT_EVERY: Duration = Duration::from_secs(2 * 60);
/// How long a caller may take to report before the outcome counts as unknown.
const REPORT_WITHIN: Duration = Duration::from_secs(60 * 60);
const HOLD_UNHEARD_FOR: Duration = Duration::from_secs(2 * 60);
/// How long an identical call gets the earlier answer.
const REPEAT_RESULT_FOR: Duration = Duration::from_secs(10 * 60);
const REPEAT_REJECTION_FOR: Duration = Duration::from_secs(60 * 60);
/// How long an action can be undone if that takes its secrets.
const UNDO_WITH_SECRETS_FOR: Duration = Duration::from_secs(30 * 24 * 60 * 60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// A person approved; `enough` once every quota is met.
    Sign {
        enough: bool,
    },
    Reject,
    /// A person gave feedback.
    SendBack,
    Escalate,
    Cancel,
    /// The deadline of the present state passed.
    Lapse,
    /// Something that the envelope was bound to changed.
    Void(Reason),
    Release,
    Run,
    /// The gate is still running it, and may record more, such as its undo.
    Note,
    Succeed,
    Fail,
    LoseTrack,
    /// The preview that a go-ahead allowed has run.
    Preview,
}

/// The state that `event` leads to, or `None` where it cannot happen.
pub fn advance(from: Status, event: Event) -> Option<Status> {
    use Status::*;
    Some(match (from, event) {
        (NeedsApproval, Event::Sign { enough: false } | Event::Escalate) => NeedsApproval,
        (NeedsApproval, Event::Sign { enough: true }) => Approved,
        (NeedsApproval, Event::Reject) => Rejected,
        (NeedsApproval, Event::SendBack) => NeedsRevision,
        (NeedsApproval | Approved, Event::Cancel) => Cancelled,
        (NeedsApproval | Approved, Event::Lapse) => Expired,
        // A connector looks at its target once more, just before it acts.
        (NeedsApproval | Approved | Running | Unknown, Event::Void(_)) => Stale,
        (Approved, Event::Release) => Released,
        (Approved, Event::Run) => Running,
        (Running, Event::Note) => Running,
        (Released | Running, Event::Lapse | Event::LoseTrack) => Unknown,
        // The executor, the target's record or a person settles an unknown outcome. Nothing resends it.
        (Released | Running | Unknown, Event::Succeed) => Succeeded,
        (Released | Running | Unknown, Event::Fail) => Failed,
        (Running | Unknown, Event::Preview) => Previewed,
        _ => return None,
    })
}

/// When a state entered at `now` lapses.
pub fn deadline(status: Status, envelope: &Envelope, now: Timestamp) -> Option<Timestamp> {
    match status {
        Status::NeedsApproval => envelope.windows.map(|windows| windows.answer_by),
        Status::Approved => Some(now + envelope.commit_within()),
        Status::Running => Some(now + RUN_WITHIN),
        Status::Released if envelope.is_consequential() => Some(now + REPORT_WITHIN),
        _ => None,
    }
}

/// Until when an action that entered `status` at `now` keeps other runs from its records.
pub fn holds_until(status: Status, envelope: &Envelope, now: Timestamp) -> Option<Timestamp> {
    match status {
        Status::Released | Status::Unknown => Some(now + HOLD_UNHEARD_FOR),
        _ => deadline(status, envelope, now),
    }
}

/// Whether the action has been given its one execution.
pub fn is_spent(status: Status) -> bool {
    use Status::*;
    matches!(status, Released | Running | Succeeded | Failed | Unknown | Previewed)
}

/// Until when an identical call gets this action, which entered `status` at `at`, and no new one.
pub fn takes_retries_until(
    status: Status,
    envelope: &Envelope,
    at: Timestamp,
) -> Option<Timestamp> {
    use Status::*;
    match status {
        NeedsApproval | Approved | Running | Unknown => Some(Timestamp::END),
        Released => envelope.is_consequential().then_some(Timestamp::END),
        Succeeded if envelope.undoes.is_some() => Some(Timestamp::END),
        Succeeded => envelope.is_consequential().then(|| at + REPEAT_RESULT_FOR),
        // A person may ask again for what an agent may not.
        Rejected | NeedsRevision => envelope.agent_id.map(|_| at + REPEAT_REJECTION_FOR),
        Denied | Blocked | Cancelled | Expired | Stale | Failed | Previewed => None,
    }
}

/// Whether an action in `status` has made a change that an undo could reverse.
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
        NeedsApproval | Approved | Running | Unknown => Timestamp::END,
        Released if envelope.is_consequential() => Timestamp::END,
        Released => at + REPORT_WITHIN,
        NeedsRevision => at + REPEAT_REJECTION_FOR,
        Succeeded | Failed if can_be_undone => at + UNDO_WITH_SECRETS_FOR,
        Succeeded | Failed => at + REPEAT_RESULT_FOR,
        Denied | Blocked | Rejected | Cancelled | Expired | Stale | Previewed => at,
    }
}

pub fn next(status: Status, envelope: &Envelope) -> Next {
    use Status::*;
    match status {
        // A connector fails whole; a caller may have got part of the way.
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

    const EVENTS: [Event; 15] = [
        Event::Sign { enough: false },
        Event::Sign { enough: true },
        Event::Reject,
        Event::SendBack,
        Event::Escalate,
        Event::Cancel,
        Event::Lapse,
        Event::Void(Reason::TargetChanged),
        Event::Release,
        Event::Run,
        Event::Note,
        Event::Succeed,
        Event::Fail,
        Event::LoseTrack,
        Event::Preview,
    ];

    fn ways_into(to: Status) -> Vec<(Status, Event)> {
        let all = Status::ALL.iter().flat_map(|from| EVENTS.map(|event| (*from, event)));
        all.filter(|(from, event)| advance(*from, *event) == Some(to)).collect()
    }

    #[test]
    fn there_is_one_way_to_execution_and_no_way_back() {
        assert_eq!(ways_into(Status::Released), [(Status::Approved, Event::Release)]);
        assert_eq!(
            ways_into(Status::Running),
            [(Status::Approved, Event::Run), (Status::Running, Event::Note)]
        );
        let signed = |enough| [(Status::NeedsApproval, Event::Sign { enough })];
        assert_eq!(ways_into(Status::Approved), signed(true));
        assert_eq!(
            ways_into(Status::NeedsApproval),
            [signed(false), [(Status::NeedsApproval, Event::Escalate)]].concat()
        );
    }

    #[test]
    fn silence_is_never_a_refusal() {
        assert!(ways_into(Status::Rejected).iter().all(|(_, event)| *event == Event::Reject));
    }
}
