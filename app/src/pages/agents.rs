use countersign_types::PersonRole;
use countersign_types::team::{Directive, Enlisted, Fleet, Target};
use countersign_types::view::Person;
use leptos::prelude::*;

use super::parts::{self, input, select};
use crate::marks::text;

fn signing(directive: Directive, label: &str, about: &str) -> AnyView {
    parts::signing(directive, label, about, "/agents")
}

pub fn page(viewer: &Person, fleet: &Fleet) -> AnyView {
    let add = viewer.is_admin().then(|| {
        let roles = fleet.roles.iter().map(|it| (it.as_str(), it.as_str()));
        let owners = fleet.owners.iter().map(|it| (it.as_str(), it.as_str()));
        let directive =
            Directive::AddAgent { name: String::new(), role: String::new(), owner: None };
        view! {
            <form class="fields" aria-label="Add an agent">
                {input("Name", "name", "", true)} {select("Role", "role", roles, "")}
                {select("Owner", "owner", [("", "Nobody")].into_iter().chain(owners), &viewer.name)}
                {signing(directive, "Add agent", "")}
            </form>
        }
    });
    let note = match fleet.agents.is_empty() {
        true => "There are none. An admin adds one here, and gives it the token.",
        false => {
            "A token fixes an agent's role. Rotating replaces it, and ends the agent's child runs. Revoking also ends its open actions."
        }
    };
    view! {
        <main class="sheet panel">
            <h1>"Agents"</h1>
            <p class="note">{note}</p>
            {add}
            <ul>{fleet.agents.iter().map(|enlisted| agent(viewer, enlisted, &fleet.owners)).collect_view()}</ul>
            {freezes(viewer, fleet)}
        </main>
    }
    .into_any()
}

fn freezes(viewer: &Person, fleet: &Fleet) -> AnyView {
    let needs_owner = |target: &Target| {
        fleet
            .agents
            .iter()
            .any(|agent| agent.needs_owner && *target == Target::Agent(agent.name.clone()))
    };
    let frozen = fleet.frozen.iter().map(|target| {
        let thaw = (viewer.is_admin() && !needs_owner(target)).then(|| signing(Directive::Thaw(target.clone()), "Thaw", &target.to_string()));
        view! { <li class="line-up"><span><span class="status denied">"Frozen: "</span> {text(&target.to_string())}</span> {thaw}</li> }
    });
    let form = (viewer.role != PersonRole::Auditor).then(|| {
        let targets: Vec<_> = fleet.freezable.iter().map(ToString::to_string).collect();
        let options = [("", "Choose")].into_iter().chain(targets.iter().map(|it| (it.as_str(), it.as_str())));
        view! { <form class="fields" method="post" action="/freeze">{select("What to freeze", "target", options, "")} <button class="grave">"Freeze"</button></form> }
    });
    view! {
        <section class="member">
            <h2>"Freeze"</h2>
            <p class="note">"It stops calls at once, and voids open approvals and grants. Thawing takes an admin's passkey."</p>
            {form}
            <ul>{frozen.collect_view()}</ul>
        </section>
    }
    .into_any()
}

fn agent(viewer: &Person, enlisted: &Enlisted, people: &[String]) -> AnyView {
    let Enlisted { id, name, role, owner, needs_owner } = enlisted;
    let owner = match owner {
        Some(owner) if *needs_owner => {
            format!(", frozen until it has a new owner, because {owner} was revoked")
        }
        Some(owner) => format!(", owned by {owner}"),
        None => String::new(),
    };
    let reassign = viewer.is_admin().then(|| {
        let people = people.iter().map(|person| (person.as_str(), person.as_str()));
        let directive = Directive::SetOwner { agent: *id, owner: String::new() };
        view! {
            <details open=*needs_owner>
                <summary>"Change owner"</summary>
                <form class="fields" aria-label=format!("The owner of {name}")>
                    {select("New owner", "owner", people, &viewer.name)}
                    {signing(directive, "Set owner", &format!("of {name}"))}
                </form>
            </details>
        }
    });
    let manage = viewer.is_admin().then(|| {
        [
            signing(
                Directive::RotateAgent { agent: *id },
                "Rotate",
                &format!("the token of {name}"),
            ),
            signing(Directive::RevokeAgent { agent: *id }, "Revoke", name),
        ]
    });
    view! {
        <li class="line-up">
            <span><strong>{text(name)}</strong> " " <span class="note">{text(&format!("role {role}{owner}"))}</span></span>
            {manage}
            {reassign}
        </li>
    }
    .into_any()
}
