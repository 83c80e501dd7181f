//! The policy as a matrix and forms, beside its text. The page is one form, which holds the draft.

use countersign_types::Timestamp;
use countersign_types::governing::{Matrix, MatrixRow, Trial, Version, Workbench};
use countersign_types::view::Frame;
use countersign_types::words::span;
use leptos::prelude::*;

use super::parts::{ago, hidden, input, panel, select, table, textarea, with_code};
use super::policy_form;
use crate::islands::{Findings, Replaying};
use crate::marks::{class_badge, text};

fn opener(item: &str, label: AnyView) -> AnyView {
    view! { <button class="quiet" name="do" value=format!("open {item}") formaction="/policy#form">{label}</button> }.into_any()
}

pub fn page(frame: &Frame, bench: &Workbench) -> AnyView {
    let state = format!(
        "Version {} is in force{}",
        bench.version,
        if bench.is_changed { ". This is a draft, and nothing has changed yet" } else { "" }
    );
    let routes =
        bench.routes.iter().map(|(item, name)| view! { <li>{opener(item, text(name))}</li> });
    let classes = bench.matrix.iter().flat_map(|it| &it.offers).map(|(class, scopes, lasts)| {
        let names: Vec<_> = scopes.iter().map(|it| it.as_str()).collect();
        let lasts = scopes.iter().any(|it| it.is_grant()).then(|| format!("; a grant lasts {}", span(*lasts)));
        view! { <li>{opener(&format!("classes:{class}"), class_badge(*class).into_any())} " " {names.join(", ")} {lasts}</li> }
    });
    view! {
        <main>
            <form class="board" method="post" action="/policy">
                <header class="line-up">
                    <span><h1>"Policy"</h1> <span class="note">{state}</span></span>
                    {bench.is_changed.then(|| view! { <a href="/policy">"Discard the draft"</a> })}
                    // The first button is the one that Enter presses.
                    <button name="do" value="update">"Update the draft"</button>
                </header>
                {hidden("version", &bench.base.to_string())}
                {bench.refusal.as_ref().filter(|_| bench.form.is_none()).map(|why| view! { <p class="alert" role="alert">{with_code(why)}</p> })}
                <div class="halves">
                    <div>
                        {review(bench)}
                        {bench.form.as_ref().map(|form| policy_form::section(form, bench))}
                        {panel("Roles and tools", (matrix(bench.matrix.as_ref()), view! { <div class="links">{opener("roles:", text("Add a role"))} {opener("tools:", text("Add a tool"))}</div> }))}
                        {panel("Routes", view! { <ul class="list">{routes.collect_view()}</ul> <p>{opener("routes:", text("Add a route"))}</p> })}
                        {panel("Grant scopes", view! {
                            <p class="note">"Each class offers some scopes, for some time. A route's own take the place of those, and a role's can only cut them down."</p>
                            <ul class="list">{classes.collect_view()}</ul>
                        })}
                    </div>
                    <div>
                        {source(bench, frame.viewer.is_admin())}
                        {trial(&bench.trial, bench.matrix.as_ref())}
                        {panel("History", history(bench, frame.now))}
                    </div>
                </div>
            </form>
        </main>
    }
    .into_any()
}

fn review(Workbench { waiting, unclassified, .. }: &Workbench) -> Option<AnyView> {
    let changes = waiting
        .iter()
        .map(|(id, title)| view! { <li><a href=format!("/actions/{id}")>{text(title)}</a></li> });
    let tools = unclassified.iter().map(|name| {
        let label = ("Classify ", text(name)).into_any();
        view! { <li>{opener(&format!("tools:{name}"), label)} <span class="note">" It is denied until it has a class."</span></li> }
    });
    let list = view! { <ul class="list">{changes.collect_view()} {tools.collect_view()}</ul> };
    (waiting.len() + unclassified.len() > 0).then(|| panel("Waiting for review", list))
}

fn matrix(matrix: Option<&Matrix>) -> AnyView {
    let Some(Matrix { roles, rows, is_cut, .. }) = matrix else {
        return view! { <p class="note">"The matrix comes back once the text loads."</p> }
            .into_any();
    };
    let row = |MatrixRow { tool, class, cells }: &MatrixRow| {
        let cell = |outcomes: &Vec<&'static str>| {
            match outcomes.as_slice() {
            [] => view! { <td class="note">"–"</td> }.into_any(),
            all => view! { <td class="note">{all.iter().zip(0..).map(|(it, place)| view! { {(place > 0).then_some(" or ")} <span class=format!("verdict {it}")>{*it}</span> }).collect_view()}</td> }.into_any(),
        }
        };
        view! { <tr><th scope="row">{opener(&format!("tools:{tool}"), text(tool))}</th> <td>{class.map(class_badge)}</td> {cells.iter().map(cell).collect_view()}</tr> }.into_any()
    };
    let headings = ["Tool", "Class"]
        .map(text)
        .into_iter()
        .chain(roles.iter().map(|role| opener(&format!("roles:{role}"), text(role))));
    let cut = is_cut.then_some(" The policy has more roles or tools than are shown.");
    let note = view! { <p class="note">"What can become of a call that the role's lists cover. Choose a role or a tool to edit it." {cut}</p> };
    (note, table("Roles and tools", headings, rows.iter().map(row))).into_any()
}

fn trial(Trial { role, tool, args, verdicts }: &Trial, matrix: Option<&Matrix>) -> AnyView {
    let role = match matrix.filter(|it| !it.is_cut) {
        Some(matrix) => {
            select("Role", "role", matrix.roles.iter().map(|it| (it.as_str(), it.as_str())), role)
        }
        None => input("Role", "role", role, false),
    };
    let verdict = |(policy, sentences): &(&'static str, Vec<String>)| {
        view! { <div><dt>{*policy}</dt> {sentences.iter().map(|it| view! { <dd>{with_code(it)} "."</dd> }).collect_view()}</div> }
    };
    view! {
        <section class="panel box stack" id="trial" aria-label="Try a call">
            <h2>"Try a call"</h2>
            <div class="fields">{role} {input("Tool", "tool", tool, false)}</div>
            <label>"Arguments, as JSON" {textarea("args", None, args, 2)}</label>
            <p><button name="do" value="try" formaction="/policy#trial">"Try it"</button> <span class="note">" Nothing runs."</span></p>
            <dl class="stages">{verdicts.iter().map(verdict).collect_view()}</dl>
        </section>
    }
    .into_any()
}

fn source(bench: &Workbench, is_admin: bool) -> AnyView {
    let widenings = (!bench.widenings.is_empty()).then(|| {
        let all = bench.widenings.iter().map(|it| view! { <li>{with_code(it)}</li> }).collect_view();
        view! { <div class="caution"><strong>"This draft widens the policy"</strong> <ul>{all}</ul></div> }
    });
    let (note, drawn) = (
        "Next you see the diff and a replay of recorded calls. It takes effect once it is signed.",
        bench.findings.clone(),
    );
    view! {
        <section class="panel box stack">
            <label>"The policy, as TOML" {textarea("source", Some("source"), &bench.source, 30)}</label>
            <Findings drawn />
            {widenings}
            <div class="line-up">
                <span class="note">{if is_admin { note } else { "Only an admin can propose a change." }}</span>
                {is_admin.then(|| view! { <button class="primary" id="propose" name="do" value="propose">"Review and propose"</button> <Replaying /> })}
            </div>
        </section>
    }
    .into_any()
}

fn history(bench: &Workbench, now: Timestamp) -> AnyView {
    let version = |Version { number, at, author, action }: &Version| {
        let name = format!("Version {number}");
        let back = (*number != bench.version).then(|| view! { <button name="do" value=format!("restore {number}")>{format!("Roll back to {number}")}</button> });
        view! {
            <li class="line-up">
                <span><a href=action.map(|id| format!("/actions/{id}")) class:plain=action.is_none()>{name}</a> " " <span class="note">{text(&format!("from {author}, {}", ago(*at, now)))}</span></span>
                {back}
            </li>
        }
    };
    view! { <ul>{bench.history.iter().map(version).collect_view()}</ul> }.into_any()
}
