//! What the pages show. Text in a view is raw; the page that draws it escapes it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::team::Directive;
use crate::{
    ActionId, Class, Digest, Inference, PersonId, PersonRole, PersonState, Preview, Row, Scope,
    Status, Tenant, Timestamp, Validation,
};

/// The actions that one prompt may sign: more than anyone reads at a sitting.
pub const MAX_TOGETHER: usize = 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Person {
    pub tenant: Tenant,
    pub id: PersonId,
    pub name: String,
    pub role: PersonRole,
    pub groups: Vec<String>,
    pub state: PersonState,
}

impl Person {
    pub fn is_active(&self) -> bool {
        self.state == PersonState::Active
    }

    pub fn is_admin(&self) -> bool {
        self.is_active() && self.role == PersonRole::Admin
    }
}

/// What stands around every page of someone who is signed in.
#[derive(Clone, Debug)]
pub struct Frame {
    pub viewer: Person,
    pub waiting: u64,
    /// What everyone should know, each with the address where it is dealt with.
    pub banners: Vec<(String, &'static str)>,
    pub now: Timestamp,
}

/// The actions that wait for people, oldest first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Queue {
    pub items: Vec<QueueItem>,
    /// How many wait in all, and how many of them the search finds. `items` may hold fewer.
    pub total: u64,
    pub found: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueueItem {
    pub id: ActionId,
    pub class: Class,
    pub title: String,
    pub detail: String,
    /// Its agent and run, in words.
    pub run: String,
    pub is_escalated: bool,
    /// `None` where it is its outcome that is in question.
    pub deadline: Option<Timestamp>,
}

/// What changes on a card while it is open.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    pub status: Status,
    /// One sentence on how it came to this.
    pub account: String,
    pub deadline: Option<Timestamp>,
    /// Why the viewer cannot decide on an action that is waiting, or `unknown`.
    pub barred: Option<String>,
    /// While it waits: who has signed, and who escalated it and why.
    pub so_far: Option<String>,
    pub is_escalated: bool,
    pub can_undo: bool,
    /// The action that an edit of its arguments made.
    pub revision: Option<ActionId>,
}

/// What it takes to approve an action.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answering {
    pub shown: Shown,
    pub can_edit: bool,
    /// After a space, if there is either: the gate's own count, and that it overrules.
    pub size: String,
    pub choices: Vec<Choice>,
    /// The number that must be typed first.
    pub confirm_count: Option<u64>,
}

/// The gate's word that it drew a card for one person.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shown {
    pub action: ActionId,
    pub envelope: Digest,
    pub at: Timestamp,
    pub proof: Digest,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Choice {
    pub scope: Scope,
    pub label: String,
    /// What, and until when.
    pub covers: String,
}

/// The answers that take no passkey.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reply {
    Reject,
    SendBack,
    Escalate,
}

/// A grant in force. Its id is that of the action whose approval made it.
#[derive(Clone, Debug)]
pub struct Granted {
    pub id: ActionId,
    pub choice: Choice,
    pub title: String,
    pub agent: String,
    pub run: String,
    pub signers: Vec<String>,
    pub left: Duration,
    pub used: u64,
    /// The latest, each with its title.
    pub uses: Vec<(ActionId, String)>,
}

/// One message of a page's event stream.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Update {
    /// The gate's time, which countdowns follow in place of the browser's.
    pub now: Timestamp,
    pub queue: Queue,
    pub standing: Option<Standing>,
}

/// All that a person needs in order to decide on one action.
#[derive(Clone, Debug)]
pub struct Card {
    pub id: ActionId,
    pub answering: Answering,
    pub class: Option<Class>,
    pub title: String,
    pub why: String,
    /// Who must sign; empty where nobody was asked.
    pub needs: String,
    pub tool: String,
    /// Where it takes effect: a connector, or the caller's own folder.
    pub place: String,
    pub agent: String,
    pub role: String,
    pub run: Option<String>,
    pub turn: Option<String>,
    pub on_behalf_of: Option<String>,
    /// The address of the queue with only this run in it.
    pub run_link: String,
    pub resources: Vec<String>,
    /// Those of them that need a person, where that is not plain from the title.
    pub at_issue: Vec<String>,
    /// The actions whose grants let it through.
    pub grants: Vec<ActionId>,
    /// Where it sends something.
    pub destinations: Vec<String>,
    /// The commands that need a person, to mark in the arguments.
    pub commands: Vec<String>,
    pub preview: Option<Preview>,
    /// For each of the preview's `records`, the rows in view.
    pub rows: Vec<Rows>,
    /// The action that it reverses.
    pub undoes: Option<ActionId>,
    /// An identical action that has just succeeded.
    pub repeats: Option<ActionId>,
    /// The action whose arguments a person edited to make it, and who that was.
    pub revises: Option<(ActionId, String)>,
    /// Its run's latest actions before it.
    pub earlier: Vec<Earlier>,
    /// Where it has secrets: whether the viewer may reveal them.
    pub may_reveal: Option<bool>,
    /// Present if the action has recognised credentials. True if this card shows them.
    pub shows_credentials: Option<bool>,
    /// Why it cannot be signed with others.
    pub stands_alone: Option<String>,
    /// The caller's own preview, field by field.
    pub supplied: Vec<Field>,
    pub facts: Vec<Field>,
    /// The result of the gate's own look at the target.
    pub lookup: Vec<Field>,
    pub arguments: Vec<Field>,
    pub validations: Vec<Validation>,
    /// The action whose rejection it contests.
    pub contests: Option<ActionId>,
    pub steps: Vec<Inference>,
    pub agent_says: Option<String>,
    pub result: Vec<Field>,
}

#[derive(Clone, Debug)]
pub struct Earlier {
    pub id: ActionId,
    pub title: String,
    pub status: Status,
    pub at: Timestamp,
}

#[derive(Clone, Debug, Default)]
pub struct Rows {
    pub shown: Vec<Row>,
    /// The number of the page that was asked for, counted over all of the records from 1.
    pub page: Option<usize>,
}

/// One member of a JSON object. A string appears as its text, anything else as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    pub value: String,
    pub is_text: bool,
}

/// An action's arguments, as a form has them.
#[derive(Clone, Debug)]
pub struct Editing {
    pub id: ActionId,
    pub title: String,
    pub fields: Vec<Field>,
    /// Why the last edit made no action.
    pub refusal: Option<String>,
}

/// What a passkey prompt is for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Intent {
    Enrol {
        secret: String,
    },
    SignIn,
    /// `envelope` is the hash that the page showed.
    Approve {
        action: ActionId,
        envelope: Digest,
        #[serde(default = "once")]
        scope: Scope,
        /// What the person typed to confirm it.
        count: Option<u64>,
        shown: Option<Shown>,
    },
    /// Each is approved once.
    ApproveAll(Vec<Shown>),
    Direct(Directive),
}

fn once() -> Scope {
    Scope::Once
}
