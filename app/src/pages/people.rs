//! The page `/people`: each person's permissions, passkeys and sessions.

use countersign_types::format::format_duration;
use countersign_types::team::{AdminCommand, PasskeyInfo, Permissions, PersonRow, SessionInfo};
use countersign_types::view::PageContext;
use countersign_types::{PersonRole, PersonState};
use leptos::prelude::*;

use super::elements::{self, format_age, select, text_input};
use crate::widgets::text;

fn command_button(command: AdminCommand, label: &str, about: &str) -> AnyView {
    elements::command_button(command, label, about, "/people")
}

pub fn page(context: &PageContext, people: &[PersonRow]) -> AnyView {
    let invite = context.viewer.is_admin().then(|| {
        let permissions = Permissions { role: PersonRole::Approver, groups: Vec::new() };
        view! {
            <form class="fields" aria-label="Invite someone">
                {text_input("Name", "name", "", true)} {permissions_fields(&permissions)}
                {command_button(AdminCommand::Invite { name: String::new(), permissions: permissions.clone() }, "Invite", "")}
            </form>
        }
    });
    view! {
        <main class="sheet panel">
            <h1>"People"</h1>
            <p class="note">"Each change here needs your passkey. Confirm someone only after they have told you that they made their passkey themselves."</p>
            {invite}
            {people.iter().map(|row| person_section(context, row)).collect_view()}
        </main>
    }
    .into_any()
}

fn permissions_fields(permissions: &Permissions) -> AnyView {
    let roles = PersonRole::ALL.iter().map(|role| (role.as_str(), role.as_str()));
    let fields = [
        select("Role", "role", roles, permissions.role.as_str()),
        text_input("Groups, separated by commas", "groups", &permissions.groups.join(", "), false),
    ];
    fields.into_any()
}

fn describe_permissions(permissions: &Permissions) -> String {
    let groups = permissions.groups.iter().map(|group| format!(", group {group}"));
    [permissions.role.to_string()].into_iter().chain(groups).collect()
}

fn person_section(context: &PageContext, row: &PersonRow) -> AnyView {
    let PersonRow { person, pending, requested_by, why_cannot_confirm, passkeys, sessions } = row;
    let id = person.id;
    let name = &person.name;
    let permissions = Permissions::of(person);
    let is_viewer = id == context.viewer.id;
    let badge = match person.state {
        PersonState::Invited => Some("Invited"),
        PersonState::Unconfirmed => Some("Not confirmed"),
        _ => is_viewer.then_some("You"),
    };
    let confirmation = pending.as_ref().map(|pending| {
        let confirm = AdminCommand::Confirm { person: id, permissions: pending.permissions.clone() };
        let why = why_cannot_confirm.as_ref().map(|why| format!(" You cannot confirm them: {why}.")).unwrap_or_default();
        view! {
            <div class="caution line-up">
                <span>{text(&format!("{requested_by} asks for these permissions to be confirmed: {}.{why}", describe_permissions(&pending.permissions)))}</span>
                {why_cannot_confirm.is_none().then(|| command_button(confirm, "Confirm", name))}
            </div>
        }
    });
    let manage = context.viewer.is_admin().then(|| {
        view! {
            <form class="fields">
                {permissions_fields(&permissions)}
                {command_button(AdminCommand::SetPermissions { person: id, permissions: permissions.clone() }, "Save", &format!("the permissions of {name}"))}
                {command_button(AdminCommand::RevokePerson { person: id }, "Revoke", name)}
            </form>
        }
    });
    let has_pending_recovery = passkeys.iter().any(|key| key.activates_at.is_some());
    let details = (is_viewer || context.viewer.is_admin()).then(|| {
        view! {
            <details open=is_viewer || has_pending_recovery>
                <summary>{if context.viewer.is_admin() { "Permissions, passkeys and sessions" } else { "Passkeys and sessions" }}</summary>
                {manage}
                <ul>
                    {passkeys.iter().map(|key| passkey_row(context, row, key)).collect_view()}
                    {sessions.iter().map(|session| session_row(context, name, session)).collect_view()}
                </ul>
                {is_viewer.then(|| view! { <div class="line-up">{command_button(AdminCommand::AddPasskey, "Add a passkey", "on a phone or another device")}</div> })}
            </details>
        }
    });
    view! {
        <section class="member" aria-label=name.clone()>
            <h2>{text(name)} " " <span class="note">{text(&describe_permissions(&permissions))}</span> " " {badge.map(|label| view! { <span class="badge">{label}</span> })}</h2>
            {confirmation}
            {details}
        </section>
    }
    .into_any()
}

fn passkey_row(context: &PageContext, owner: &PersonRow, key: &PasskeyInfo) -> AnyView {
    let about = format!("the passkey of {} on {}", owner.person.name, key.device);
    let note = match (key.activates_at, &key.former_host) {
        (Some(time), _) => format!(
            ". It replaces their other passkeys in {}",
            format_duration(context.now.until(time))
        ),
        (None, Some(host)) => format!(", for {host}"),
        (None, None) => String::new(),
    };
    let may_confirm = key.activates_at.is_some() && owner.person.id != context.viewer.id;
    let is_last_passkey = owner
        .passkeys
        .iter()
        .filter(|other| {
            other.activates_at.is_none()
                && (other.former_host.is_none() || key.former_host.is_some())
        })
        .map(|other| other.id)
        .eq([key.id]);
    view! {
        <li class="line-up" class:caution=key.activates_at.is_some()>
            <span>"Passkey made on " {key.device.clone()} " " <span class="note">{format_age(key.added_at, context.now) + &note}</span></span>
            {may_confirm.then(|| command_button(AdminCommand::ConfirmPasskey { passkey: key.id }, "Confirm", &about))}
            {(!is_last_passkey).then(|| command_button(AdminCommand::RemovePasskey { passkey: key.id }, "Remove", &about))}
        </li>
    }
    .into_any()
}

fn session_row(context: &PageContext, name: &str, session: &SessionInfo) -> AnyView {
    let about = format!("of {name} on {}", session.device);
    view! {
        <li class="line-up">
            <span>"Signed in on " {session.device.clone()} " " <span class="note">{format_age(session.started_at, context.now)}</span></span>
            {command_button(AdminCommand::EndSession { session: session.id }, "End session", &about)}
        </li>
    }
    .into_any()
}
