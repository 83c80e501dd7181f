use countersign_types::team::{Directive, Key, Member, Powers, Session};
use countersign_types::view::Frame;
use countersign_types::words::span;
use countersign_types::{PersonRole, PersonState};
use leptos::prelude::*;

use super::parts::{self, ago, input, select};
use crate::marks::text;

fn signing(directive: Directive, label: &str, about: &str) -> AnyView {
    parts::signing(directive, label, about, "/people")
}

pub fn page(frame: &Frame, members: &[Member]) -> AnyView {
    let invite = frame.viewer.is_admin().then(|| {
        let powers = Powers { role: PersonRole::Approver, groups: Vec::new() };
        view! {
            <form class="fields" aria-label="Invite someone">
                {input("Name", "name", "", true)} {powers_fields(&powers)}
                {signing(Directive::Invite { name: String::new(), powers: powers.clone() }, "Invite", "")}
            </form>
        }
    });
    view! {
        <main class="sheet panel">
            <h1>"People"</h1>
            <p class="note">"Each change here takes your passkey. Confirm someone only after they have told you that they made their passkey themselves."</p>
            {invite}
            {members.iter().map(|it| member(frame, it)).collect_view()}
        </main>
    }
    .into_any()
}

fn powers_fields(powers: &Powers) -> AnyView {
    let roles = PersonRole::ALL.iter().map(|role| (role.as_str(), role.as_str()));
    let fields = [
        select("Role", "role", roles, powers.role.as_str()),
        input("Groups, with commas", "groups", &powers.groups.join(", "), false),
    ];
    fields.into_any()
}

fn in_words(powers: &Powers) -> String {
    let groups = powers.groups.iter().map(|group| format!(", group {group}"));
    [powers.role.to_string()].into_iter().chain(groups).collect()
}

fn member(frame: &Frame, member: &Member) -> AnyView {
    let Member { person, nomination, nominator, barred, passkeys, sessions } = member;
    let (id, name, powers) = (person.id, &person.name, Powers::of(person));
    let is_viewer = id == frame.viewer.id;
    let standing = match person.state {
        PersonState::Invited => Some("Invited"),
        PersonState::Unconfirmed => Some("Not confirmed"),
        _ => is_viewer.then_some("You"),
    };
    let nominated = nomination.as_ref().map(|it| {
        let confirm = Directive::Confirm { person: id, powers: it.powers.clone() };
        let why = barred.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
        view! {
            <div class="caution line-up">
                <span>{text(&format!("{nominator} asks that they be {}{why}.", in_words(&it.powers)))}</span>
                {barred.is_none().then(|| signing(confirm, "Confirm", name))}
            </div>
        }
    });
    let manage = frame.viewer.is_admin().then(|| {
        view! {
            <form class="fields">
                {powers_fields(&powers)}
                {signing(Directive::SetPowers { person: id, powers: powers.clone() }, "Save", &format!("the powers of {name}"))}
                {signing(Directive::RevokePerson { person: id }, "Revoke", name)}
            </form>
        }
    });
    let is_urgent = passkeys.iter().any(|key| key.waits_until.is_some());
    let details = (is_viewer || frame.viewer.is_admin()).then(|| {
        view! {
            <details open=is_viewer || is_urgent>
                <summary>{if frame.viewer.is_admin() { "Powers, passkeys and sessions" } else { "Passkeys and sessions" }}</summary>
                {manage}
                <ul>
                    {passkeys.iter().map(|key| passkey(frame, member, key)).collect_view()}
                    {sessions.iter().map(|it| session(frame, name, it)).collect_view()}
                </ul>
                {is_viewer.then(|| view! { <div class="line-up">{signing(Directive::AddPasskey, "Add a passkey", "on a phone or another device")}</div> })}
            </details>
        }
    });
    view! {
        <section class="member" aria-label=name.clone()>
            <h2>{text(name)} " " <span class="note">{text(&in_words(&powers))}</span> " " {standing.map(|it| view! { <span class="badge">{it}</span> })}</h2>
            {nominated}
            {details}
        </section>
    }
    .into_any()
}

fn passkey(frame: &Frame, member: &Member, key: &Key) -> AnyView {
    let about = format!("the passkey of {} on {}", member.person.name, key.device);
    let note = match (key.waits_until, &key.former_host) {
        (Some(time), _) => format!(". It replaces their others in {}", span(frame.now.until(time))),
        (None, Some(host)) => format!(", for {host}"),
        (None, None) => String::new(),
    };
    let may_confirm = key.waits_until.is_some() && member.person.id != frame.viewer.id;
    let is_only = member
        .passkeys
        .iter()
        .filter(|it| {
            it.waits_until.is_none() && (it.former_host.is_none() || key.former_host.is_some())
        })
        .map(|it| it.id)
        .eq([key.id]);
    view! {
        <li class="line-up" class:caution=key.waits_until.is_some()>
            <span>"Passkey made on " {key.device.clone()} " " <span class="note">{ago(key.added_at, frame.now) + &note}</span></span>
            {may_confirm.then(|| signing(Directive::ConfirmPasskey { passkey: key.id }, "Confirm", &about))}
            {(!is_only).then(|| signing(Directive::RemovePasskey { passkey: key.id }, "Remove", &about))}
        </li>
    }
    .into_any()
}

fn session(frame: &Frame, name: &str, session: &Session) -> AnyView {
    let about = format!("of {name} on {}", session.device);
    view! {
        <li class="line-up">
            <span>"Signed in on " {session.device.clone()} " " <span class="note">{ago(session.started_at, frame.now)}</span></span>
            {signing(Directive::EndSession { session: session.id }, "End session", &about)}
        </li>
    }
    .into_any()
}
