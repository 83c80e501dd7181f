use countersign_types::PersonRole;
use countersign_types::view::{Granted, Person};
use countersign_types::words::{counted, span};
use leptos::prelude::*;

use crate::islands::RevokeGrant;
use crate::marks::text;

pub fn page(viewer: &Person, grants: &[Granted]) -> AnyView {
    let note = match grants.is_empty() {
        true => {
            "There are none. To be asked less, choose a scope other than Once when you approve an action."
        }
        false => {
            "A call that a grant covers runs unasked. A grant ends with its time, its run, the policy or its signer's authority."
        }
    };
    let may_revoke = viewer.role != PersonRole::Auditor;
    view! {
        <main class="sheet panel">
            <h1>"Grants"</h1>
            <p class="note">{note}</p>
            {grants.iter().map(|grant| section(grant, may_revoke)).collect_view()}
        </main>
    }
    .into_any()
}

fn section(grant: &Granted, may_revoke: bool) -> AnyView {
    let link = |id, title: &str| view! { <a href=format!("/actions/{id}")>{text(title)}</a> };
    let uses = grant.uses.iter().map(|(id, title)| view! { <li>{link(*id, title)}</li> });
    let used = match grant.used {
        0 => "Not used yet".to_owned(),
        all if all > grant.uses.len() as u64 => {
            format!("Used {}. The latest:", counted(all, "time"))
        }
        all => format!("Used {}:", counted(all, "time")),
    };
    let id = grant.id;
    view! {
        <section class="grant">
            <div>
                <h2>{text(&grant.choice.covers)}</h2>
                <ul class="who">
                    <li>"agent " <span>{text(&grant.agent)}</span></li>
                    <li>"run " <span>{text(&grant.run)}</span></li>
                    <li>"signed by " <span>{text(&grant.signers.join(" and "))}</span></li>
                    <li>"ends in " <span>{span(grant.left)}</span></li>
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
