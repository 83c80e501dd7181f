//! The pages, which the server renders from data that is already loaded.

mod action_history;
mod agents;
mod audit;
mod card;
mod chart;
mod command_ranges;
mod denies;
mod diff;
mod edit;
mod elements;
mod evidence;
mod grants;
mod layout;
mod paging;
mod people;
mod policy;
mod policy_form;
mod queue;
mod review;
mod standalone;
mod table_changes;
mod validations;
mod word_diff;

use countersign_types::audit::{ActionHistory, AuditPage, DeniesPage};
use countersign_types::policy_editor::PolicyEditor;
use countersign_types::team::{AgentsPage, PersonRow};
use countersign_types::view::{
    Card, CardStatus, EditForm, GrantRow, LiveUpdate, PageContext, Person,
};

pub use self::layout::document;
pub use self::paging::CardQuery;

/// A page to render, with all the data that it shows.
pub enum Page {
    /// A page with the navigation bar, for someone who is signed in and confirmed.
    SignedIn(PageContext, Box<PageContent>),
    /// The sign-in page. `then` is the path on this site to load afterwards.
    SignIn {
        then: String,
    },
    /// The page where `invitee` creates a passkey. `secret` comes from their one-time link.
    Enrol {
        invitee: Person,
        is_recovery: bool,
        secret: String,
    },
    /// The page for someone whom no admin has confirmed yet.
    Unconfirmed {
        viewer: Person,
    },
    Error {
        title: String,
        message: String,
    },
}

/// The main content of a page for someone who is signed in and confirmed.
pub enum PageContent {
    /// The queue, with a card beside it. `is_about_card` is true if the URL names the card's
    /// action.
    Queue {
        update: LiveUpdate,
        card: Option<Box<(Card, CardStatus)>>,
        is_about_card: bool,
        query: Box<CardQuery>,
    },
    /// Several cards, to be approved with one passkey prompt.
    Review(Vec<(Card, CardStatus)>),
    Edit(EditForm),
    Grants(Vec<GrantRow>),
    People(Vec<PersonRow>),
    Agents(AgentsPage),
    Denies(DeniesPage),
    Audit(AuditPage),
    ActionHistory(ActionHistory),
    Policy(Box<PolicyEditor>),
}
