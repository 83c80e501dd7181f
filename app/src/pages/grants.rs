//! The page `/grants`: the grants in force, and their uses.

use countersign_types::PersonRole;
use countersign_types::format::{format_count, format_duration};
use countersign_types::view::{GrantRow, Person};
use leptos::prelude::*;

use crate::islands::RevokeGrant;
use crate::widgets::text;

pub fn page(viewer: &Person, grants: &[GrantRow]) -> AnyView {
    let note = if grants.is_empty() {
        "No grant is in force. To be asked less often, choose a scope other than Once when you approve an action."
    } else {
        "A call that a grant covers runs without approval. A grant ends when it expires, its run ends, the policy changes, or its signers can no longer approve."
    };
    let may_revoke = viewer.role != PersonRole::Auditor;
    view! {
        <main class="sheet panel">
            <h1>"Grants"</h1>
            <p class="note">{note}</p>
            {grants.iter().map(|grant| grant_section(grant, may_revoke)).collect_view()}
        </main>
    }
    .into_any()
}

fn grant_section(grant: &GrantRow, may_revoke: bool) -> AnyView {
    let link = |id, title: &str| view! { <a href=format!("/actions/{id}")>{text(title)}</a> };
    let uses = grant.latest_uses.iter().map(|(id, title)| view! { <li>{link(*id, title)}</li> });
    let used = match grant.use_count {
        0 => "Not used yet".to_owned(),
        all if all > grant.latest_uses.len() as u64 => {
            format!("Used {}. The latest:", format_count(all, "time"))
        }
        1 => "Used once:".to_owned(),
        all => format!("Used {}:", format_count(all, "time")),
    };
    let id = grant.id;
    view! {
        <section class="grant">
            <div>
                <h2>{text(&grant.scope.covers)}</h2>
                <ul class="who">
                    <li>"agent " <span>{text(&grant.agent)}</span></li>
                    <li>"run " <span>{text(&grant.run)}</span></li>
                    <li>"signed by " <span>{text(&grant.signers.join(" and "))}</span></li>
                    <li>"ends in " <span>{format_duration(grant.time_left)}</span></li>
                    <li>"from " {link(id, &grant.title)}</li>
                </ul>
                <p class="note">{used}</p>
                <ul>{uses.collect_view()}</ul>
            </div>
            {may_revoke.then(|| view! { <div><RevokeGrant id /></div> })}
        </section>
    }
    .into_any()
}
