use countersign_types::PersonState;
use countersign_types::view::{Intent, Person};
use leptos::prelude::*;

use crate::islands::PasskeyButton;
use crate::marks::text;

pub fn page(viewer: &Person, people: &[Person]) -> AnyView {
    let rows = people.iter().map(|person| row(viewer, person)).collect_view();
    view! {
        <main class="sheet panel">
            <h1>"People"</h1>
            <p class="note">
                "Invite someone with " <code>"countersign people invite NAME --role approver"</code>
                ". Confirm a newcomer only after they have told you that they made the passkey themselves."
            </p>
            <table>
                <thead>
                    <tr><th>"Name"</th><th>"Role and groups"</th><th>"Standing"</th></tr>
                </thead>
                <tbody>{rows}</tbody>
            </table>
        </main>
    }
    .into_any()
}

fn row(viewer: &Person, person: &Person) -> AnyView {
    let standing = match person.state {
        PersonState::Unconfirmed if viewer.is_admin() => {
            let (intent, label) =
                (Intent::Confirm { newcomer: person.id }, format!("Confirm {}", person.name));
            view! { <PasskeyButton intent label then="/people".into() /> }.into_any()
        }
        PersonState::Unconfirmed => "Waits for an admin".into_any(),
        PersonState::Invited => "Invited".into_any(),
        PersonState::Active => "Active".into_any(),
        PersonState::Revoked => "Revoked".into_any(),
    };
    let groups = person.groups.iter().map(|group| format!(", group {group}"));
    let powers: String = [person.role.to_string()].into_iter().chain(groups).collect();
    view! { <tr><th scope="row">{text(&person.name)}</th><td>{text(&powers)}</td><td>{standing}</td></tr> }.into_any()
}
