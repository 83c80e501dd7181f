//! The data for the queue and for cards. Text in these types is raw, and the page that renders it
//! must escape it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::team::AdminCommand;
use crate::{
    ActionId, Class, Digest, Inference, PersonId, PersonRole, PersonState, Preview, ResourceName,
    Row, Scope, Status, Tenant, Timestamp, ToolName, Validation,
};

/// The most actions that one passkey prompt may approve. Nobody reads more cards than this at once.
pub const MAX_BATCH_APPROVALS: usize = 20;

/// A person who can sign in to the web app.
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

/// The data that every page needs for someone who is signed in.
#[derive(Clone, Debug)]
pub struct PageContext {
    pub viewer: Person,
    /// How many actions wait for people.
    pub waiting: u64,
    /// The notices that everyone should see, each with the path of the page that deals with it.
    pub banners: Vec<(String, &'static str)>,
    pub now: Timestamp,
}

/// The actions that wait for people, oldest first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Queue {
    pub items: Vec<QueueItem>,
    /// How many actions wait in all.
    pub total: u64,
    /// How many of them match the search. `items` may hold fewer.
    pub found: u64,
}

/// One action in the queue. This is stored as JSON with the action, so its serialised form must not
/// change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueueItem {
    pub id: ActionId,
    pub class: Class,
    pub title: String,
    pub detail: String,
    /// The action's agent and run, in words.
    pub run: String,
    pub is_escalated: bool,
    /// When the action expires, or `None` if it is in the queue because its outcome is unknown.
    pub deadline: Option<Timestamp>,
}

/// The part of a card that can change while the card is open.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CardStatus {
    pub status: Status,
    /// A short explanation of how the action reached this status.
    #[serde(rename = "account")]
    pub summary: String,
    pub deadline: Option<Timestamp>,
    /// Why the viewer cannot decide on the action. Set only while the action waits for approval or
    /// its outcome is unknown.
    #[serde(rename = "barred")]
    pub why_cannot_decide: Option<String>,
    /// While the action waits: who has signed it, and who escalated it and why.
    #[serde(rename = "so_far")]
    pub progress: Option<String>,
    pub is_escalated: bool,
    pub can_undo: bool,
    /// The new action that an edit of the arguments, or a go-ahead, created.
    pub revision: Option<ActionId>,
}

/// The data for the controls that approve an action.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApprovalForm {
    pub shown: ShownToken,
    pub can_edit: bool,
    /// The size of the change in words, such as "3 rows", if the gate measured it.
    pub measured_size: Option<String>,
    /// Whether an approval only lets the preview run.
    pub is_go_ahead: bool,
    /// Whether an approval overrules a validator.
    pub overrules_validator: bool,
    pub choices: Vec<ScopeOption>,
    /// The number that the approver must type before signing, if any.
    pub confirm_count: Option<u64>,
}

/// A token, keyed by the gate, that proves that a card was shown to one person at the time `at`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ShownToken {
    pub action: ActionId,
    pub envelope: Digest,
    pub at: Timestamp,
    pub proof: Digest,
}

/// A scope that an approver can choose.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScopeOption {
    pub scope: Scope,
    pub label: String,
    /// What the scope covers and for how long, in words.
    pub covers: String,
}

/// A person's answer to an action that needs no passkey.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reply {
    Reject,
    SendBack,
    Escalate,
}

/// One grant on `/grants`. A grant has the id of the action whose approval created it.
#[derive(Clone, Debug)]
pub struct GrantRow {
    pub id: ActionId,
    pub scope: ScopeOption,
    pub title: String,
    pub agent: String,
    pub run: String,
    pub signers: Vec<String>,
    pub time_left: Duration,
    pub use_count: u64,
    /// The latest actions that used the grant, each with its title.
    pub latest_uses: Vec<(ActionId, String)>,
}

/// One message of a page's event stream.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LiveUpdate {
    /// The gate's time. Countdowns use this in place of the browser's clock.
    pub now: Timestamp,
    pub queue: Queue,
    /// The status of the card that is open, if any.
    #[serde(rename = "standing")]
    pub card_status: Option<CardStatus>,
}

/// Everything that a person needs in order to decide on one action.
#[derive(Clone, Debug)]
pub struct Card {
    pub id: ActionId,
    pub approval_form: ApprovalForm,
    pub class: Option<Class>,
    pub title: String,
    /// The policy's reason for its verdict.
    pub why: String,
    /// Who must sign, in words. Empty if nobody was asked.
    pub required_approvers: String,
    pub tool: ToolName,
    /// Where the action takes effect, in words: a connector, the gate itself, or the caller's
    /// folder.
    pub location: String,
    /// The agent's name. If no agent proposed the action, this says who did.
    pub agent: String,
    pub is_from_agent: bool,
    pub role: String,
    pub run: Option<String>,
    pub turn: Option<String>,
    pub on_behalf_of: Option<String>,
    /// The URL of the queue, filtered to this action's run.
    pub run_link: String,
    pub resources: Vec<ResourceName>,
    /// The resources that need approval. Empty if the title already names them.
    pub needing_approval: Vec<ResourceName>,
    /// The actions whose grants allowed this one.
    pub grants: Vec<ActionId>,
    /// The services and recipients that the action sends something to.
    pub destinations: Vec<String>,
    /// The commands that need approval, to highlight in the arguments.
    pub commands: Vec<String>,
    pub preview: Option<Preview>,
    /// The rows to show for each of the preview's table changes.
    pub rows: Vec<VisibleRows>,
    /// The action that this one reverses.
    pub undoes: Option<ActionId>,
    /// An identical action that has recently succeeded.
    pub repeats: Option<ActionId>,
    /// The action whose arguments a person edited to create this one, and that person's name.
    pub revises: Option<(ActionId, String)>,
    /// The latest earlier actions of the same run.
    pub earlier: Vec<EarlierAction>,
    /// Whether the viewer may reveal the action's marked secrets, or `None` if it has none.
    pub may_reveal: Option<bool>,
    /// Whether this card shows the action's recognised credentials, or `None` if it has none.
    pub shows_credentials: Option<bool>,
    /// Why the action cannot be approved together with others.
    pub why_cannot_batch: Option<String>,
    /// The preview that the caller supplied, field by field.
    pub supplied: Vec<Field>,
    /// The facts that the gate computed for the call.
    pub facts: Vec<Field>,
    /// The result of the gate's own lookup of the target.
    pub lookup: Vec<Field>,
    pub arguments: Vec<Field>,
    pub validations: Vec<Validation>,
    /// The action whose rejection by a validator this one contests.
    pub contests: Option<ActionId>,
    /// The agent's reasoning, which is unverified.
    pub reasoning: Vec<Inference>,
    /// The agent's own explanation, which is unverified.
    pub agent_says: Option<String>,
    pub result: Vec<Field>,
}

/// An earlier action of the same run, as a card lists it.
#[derive(Clone, Debug)]
pub struct EarlierAction {
    pub id: ActionId,
    pub title: String,
    pub status: Status,
    pub at: Timestamp,
}

/// The rows of one table change that a card shows.
#[derive(Clone, Debug, Default)]
pub struct VisibleRows {
    pub shown: Vec<Row>,
    /// The page that was asked for, if it belongs to this table change. Pages are counted from 1,
    /// across all of the card's table changes.
    pub page: Option<usize>,
}

/// One member of a JSON object. `value` is the text of a string, and the JSON of any other value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    pub value: String,
    pub is_text: bool,
}

/// The data for the form that edits an action's arguments.
#[derive(Clone, Debug)]
pub struct EditForm {
    pub id: ActionId,
    pub title: String,
    pub fields: Vec<Field>,
    /// Why the last edit was refused.
    pub refusal: Option<String>,
}

/// What a passkey prompt is for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PromptPurpose {
    /// Creates a passkey, using the secret from a one-time link.
    Enrol {
        secret: String,
    },
    SignIn,
    /// Approves one action. `envelope` is the hash that the page showed.
    Approve {
        action: ActionId,
        envelope: Digest,
        #[serde(default = "default_scope")]
        scope: Scope,
        /// The number that the person typed to confirm the count.
        count: Option<u64>,
        shown: Option<ShownToken>,
    },
    /// Approves several actions, each with the scope Once.
    ApproveAll(Vec<ShownToken>),
    /// Signs and executes an admin command.
    #[serde(rename = "direct")]
    AdminCommand(AdminCommand),
}

fn default_scope() -> Scope {
    Scope::Once
}
