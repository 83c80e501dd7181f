//! The page `/agents`: the tenant's agents, and what is frozen.

use countersign_types::PersonRole;
use countersign_types::team::{AdminCommand, AgentRow, AgentsPage, FreezeTarget};
use countersign_types::view::Person;
use leptos::prelude::*;

use super::elements::{self, select, text_input};
use crate::widgets::text;

fn command_button(command: AdminCommand, label: &str, about: &str) -> AnyView {
    elements::command_button(command, label, about, "/agents")
}

pub fn page(viewer: &Person, data: &AgentsPage) -> AnyView {
    let add = viewer.is_admin().then(|| {
        let roles = data.roles.iter().map(|role| (role.as_str(), role.as_str()));
        let owners = data.owners.iter().map(|owner| (owner.as_str(), owner.as_str()));
        let command =
            AdminCommand::AddAgent { name: String::new(), role: String::new(), owner: None };
        view! {
            <form class="fields" aria-label="Add an agent">
                {text_input("Name", "name", "", true)} {select("Role", "role", roles, "")}
                {select("Owner", "owner", [("", "Nobody")].into_iter().chain(owners), &viewer.name)}
                {command_button(command, "Add agent", "")}
            </form>
        }
    });
    let note = if data.agents.is_empty() {
        "There are no agents yet. An admin can add one here, and then give the agent its token."
    } else {
        "An agent's token determines its role. Rotating replaces the token, and ends the agent's child runs. Revoking also ends its open actions."
    };
    view! {
        <main class="sheet panel">
            <h1>"Agents"</h1>
            <p class="note">{note}</p>
            {add}
            <ul>{data.agents.iter().map(|row| agent_row(viewer, row, &data.owners)).collect_view()}</ul>
            {freeze_section(viewer, data)}
        </main>
    }
    .into_any()
}

fn freeze_section(viewer: &Person, data: &AgentsPage) -> AnyView {
    let needs_owner = |target: &FreezeTarget| {
        data.agents
            .iter()
            .any(|agent| agent.needs_owner && *target == FreezeTarget::Agent(agent.name.clone()))
    };
    let frozen = data.frozen.iter().map(|target| {
        let thaw = (viewer.is_admin() && !needs_owner(target)).then(|| command_button(AdminCommand::Thaw(target.clone()), "Thaw", &target.to_string()));
        view! { <li class="line-up"><span><span class="status denied">"Frozen: "</span> {text(&target.to_string())}</span> {thaw}</li> }
    });
    let form = (viewer.role != PersonRole::Auditor).then(|| {
        let targets: Vec<_> = data.freezable.iter().map(ToString::to_string).collect();
        let options = [("", "Choose")].into_iter().chain(targets.iter().map(|target| (target.as_str(), target.as_str())));
        view! { <form class="fields" method="post" action="/freeze">{select("What to freeze", "target", options, "")} <button class="grave">"Freeze"</button></form> }
    });
    view! {
        <section class="member">
            <h2>"Freeze"</h2>
            <p class="note">"A freeze stops calls at once, and voids open approvals and grants. Only an admin can thaw, with a passkey."</p>
            {form}
            <ul>{frozen.collect_view()}</ul>
        </section>
    }
    .into_any()
}

fn agent_row(viewer: &Person, agent: &AgentRow, people: &[String]) -> AnyView {
    let AgentRow { id, name, role, owner, needs_owner } = agent;
    let owner = match owner {
        Some(owner) if *needs_owner => {
            format!(", frozen until it has a new owner, because {owner} was revoked")
        }
        Some(owner) => format!(", owned by {owner}"),
        None => String::new(),
    };
    let reassign = viewer.is_admin().then(|| {
        let people = people.iter().map(|person| (person.as_str(), person.as_str()));
        let command = AdminCommand::SetOwner { agent: *id, owner: String::new() };
        view! {
            <details open=*needs_owner>
                <summary>"Change owner"</summary>
                <form class="fields" aria-label=format!("The owner of {name}")>
                    {select("New owner", "owner", people, &viewer.name)}
                    {command_button(command, "Set owner", &format!("of {name}"))}
                </form>
            </details>
        }
    });
    let manage = viewer.is_admin().then(|| {
        [
            command_button(
                AdminCommand::RotateAgent { agent: *id },
                "Rotate",
                &format!("the token of {name}"),
            ),
            command_button(AdminCommand::RevokeAgent { agent: *id }, "Revoke", name),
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
