//! The page `/policy`: a matrix of roles and tools, and forms to edit them, beside the policy's
//! text. The whole page is one HTML form, which holds the draft.

use countersign_types::Timestamp;
use countersign_types::format::format_duration;
use countersign_types::policy_editor::{
    MatrixRow, PolicyEditor, PolicyMatrix, PolicyVersion, TrialCall,
};
use countersign_types::view::PageContext;
use leptos::prelude::*;

use super::elements::{
    format_age, hidden_input, panel, select, table, text_input, text_with_code, textarea,
};
use super::policy_form;
use crate::islands::{PolicyFindings, ReplayCounter};
use crate::widgets::{class_badge, text};

/// Renders a button that opens the form for `item`, such as `roles:coder`.
fn open_form_button(item: &str, label: AnyView) -> AnyView {
    view! { <button class="quiet" name="do" value=format!("open {item}") formaction="/policy#form">{label}</button> }.into_any()
}

pub fn page(context: &PageContext, editor: &PolicyEditor) -> AnyView {
    let state = format!(
        "Version {} is in force{}",
        editor.version,
        if editor.is_changed { ". This is a draft, and nothing has changed yet" } else { "" }
    );
    let routes = editor
        .routes
        .iter()
        .map(|(item, name)| view! { <li>{open_form_button(item, text(name))}</li> });
    let classes = editor.matrix.iter().flat_map(|matrix| &matrix.class_scopes).map(|(class, scopes, lasts)| {
        let names: Vec<_> = scopes.iter().map(|scope| scope.as_str()).collect();
        let lasts = scopes.iter().any(|scope| scope.is_grant()).then(|| format!("; a grant lasts {}", format_duration(*lasts)));
        view! { <li>{open_form_button(&format!("classes:{class}"), class_badge(*class).into_any())} " " {names.join(", ")} {lasts}</li> }
    });
    view! {
        <main>
            <form class="board" method="post" action="/policy">
                <header class="line-up">
                    <span><h1>"Policy"</h1> <span class="note">{state}</span></span>
                    {editor.is_changed.then(|| view! { <a href="/policy">"Discard the draft"</a> })}
                    // Enter presses a form's first button, so this one must come first.
                    <button name="do" value="update">"Update the draft"</button>
                </header>
                {hidden_input("version", &editor.base_version.to_string())}
                {editor.refusal.as_ref().filter(|_| editor.form.is_none()).map(|why| view! { <p class="alert" role="alert">{text_with_code(why)}</p> })}
                <div class="halves">
                    <div>
                        {pending_review(editor)}
                        {editor.form.as_ref().map(|form| policy_form::section(form, editor))}
                        {panel("Roles and tools", (matrix_table(editor.matrix.as_ref()), view! { <div class="links">{open_form_button("roles:", text("Add a role"))} {open_form_button("tools:", text("Add a tool"))}</div> }))}
                        {panel("Routes", view! { <ul class="list">{routes.collect_view()}</ul> <p>{open_form_button("routes:", text("Add a route"))}</p> })}
                        {panel("Grant scopes", view! {
                            <p class="note">"Each class sets which scopes an approver may choose, and how long a grant lasts. A route's settings replace those of the class. A role's settings can only narrow them."</p>
                            <ul class="list">{classes.collect_view()}</ul>
                        })}
                    </div>
                    <div>
                        {source_section(editor, context.viewer.is_admin())}
                        {trial_section(&editor.trial, editor.matrix.as_ref())}
                        {panel("History", version_list(editor, context.now))}
                    </div>
                </div>
            </form>
        </main>
    }
    .into_any()
}

/// Renders the changes that wait for admins, and the tools that have no class. Returns `None` if
/// there are neither.
fn pending_review(PolicyEditor { waiting, unclassified, .. }: &PolicyEditor) -> Option<AnyView> {
    let changes = waiting
        .iter()
        .map(|(id, title)| view! { <li><a href=format!("/actions/{id}")>{text(title)}</a></li> });
    let tools = unclassified.iter().map(|name| {
        let label = ("Classify ", text(name)).into_any();
        view! { <li>{open_form_button(&format!("tools:{name}"), label)} <span class="note">" Calls to this tool are denied until it has a class."</span></li> }
    });
    let list = view! { <ul class="list">{changes.collect_view()} {tools.collect_view()}</ul> };
    (waiting.len() + unclassified.len() > 0).then(|| panel("Waiting for review", list))
}

fn matrix_table(matrix: Option<&PolicyMatrix>) -> AnyView {
    let Some(PolicyMatrix { roles, rows, is_truncated, .. }) = matrix else {
        return view! { <p class="note">"Fix the errors in the policy's text to see the matrix again."</p> }
            .into_any();
    };
    let row = |MatrixRow { tool, class, cells }: &MatrixRow| {
        let cell = |verdicts: &Vec<&'static str>| {
            if verdicts.is_empty() {
                return view! { <td class="note">"–"</td> }.into_any();
            }
            let verdicts = verdicts.iter().enumerate().map(|(index, verdict)| {
                view! { {(index > 0).then_some(" or ")} <span class=format!("verdict {verdict}")>{*verdict}</span> }
            });
            view! { <td class="note">{verdicts.collect_view()}</td> }.into_any()
        };
        view! { <tr><th scope="row">{open_form_button(&format!("tools:{tool}"), text(tool))}</th> <td>{class.map(class_badge)}</td> {cells.iter().map(cell).collect_view()}</tr> }.into_any()
    };
    let headings = ["Tool", "Class"]
        .map(text)
        .into_iter()
        .chain(roles.iter().map(|role| open_form_button(&format!("roles:{role}"), text(role))));
    let truncation_note =
        is_truncated.then_some(" The policy has more roles or tools than are shown.");
    let note = view! { <p class="note">"Each cell shows what can happen to a call that the role's lists cover. Choose a role or a tool to edit it." {truncation_note}</p> };
    (note, table("Roles and tools", headings, rows.iter().map(row))).into_any()
}

/// Renders the form "Try a call", with the verdicts for the call that was last tried.
fn trial_section(
    TrialCall { role, tool, args, verdicts }: &TrialCall,
    matrix: Option<&PolicyMatrix>,
) -> AnyView {
    let role = match matrix.filter(|matrix| !matrix.is_truncated) {
        Some(matrix) => select(
            "Role",
            "role",
            matrix.roles.iter().map(|name| (name.as_str(), name.as_str())),
            role,
        ),
        None => text_input("Role", "role", role, false),
    };
    let verdict = |(policy, sentences): &(&'static str, Vec<String>)| {
        view! { <div><dt>{*policy}</dt> {sentences.iter().map(|sentence| view! { <dd>{text_with_code(sentence)} "."</dd> }).collect_view()}</div> }
    };
    view! {
        <section class="panel box stack" id="trial" aria-label="Try a call">
            <h2>"Try a call"</h2>
            <div class="fields">{role} {text_input("Tool", "tool", tool, false)}</div>
            <label>"Arguments, as JSON" {textarea("args", None, args, 2)}</label>
            <p><button name="do" value="try" formaction="/policy#trial">"Try it"</button> <span class="note">" Nothing runs."</span></p>
            <dl class="stages">{verdicts.iter().map(verdict).collect_view()}</dl>
        </section>
    }
    .into_any()
}

/// Renders the policy's text, its errors and widenings, and the button that proposes it.
fn source_section(editor: &PolicyEditor, is_admin: bool) -> AnyView {
    let widenings = (!editor.widenings.is_empty()).then(|| {
        let all = editor.widenings.iter().map(|widening| view! { <li>{text_with_code(widening)}</li> }).collect_view();
        view! { <div class="caution"><strong>"This draft counts as a widening"</strong> <ul>{all}</ul></div> }
    });
    let note = "Next you will see the diff and a replay of recorded calls. The change takes effect once it is signed.";
    let initial = editor.findings.clone();
    view! {
        <section class="panel box stack">
            <label>"The policy, as TOML" {textarea("source", Some("source"), &editor.source, 30)}</label>
            <PolicyFindings initial />
            {widenings}
            <div class="line-up">
                <span class="note">{if is_admin { note } else { "Only an admin can propose a change." }}</span>
                {is_admin.then(|| view! { <button class="primary" id="propose" name="do" value="propose">"Review and propose"</button> <ReplayCounter /> })}
            </div>
        </section>
    }
    .into_any()
}

fn version_list(editor: &PolicyEditor, now: Timestamp) -> AnyView {
    let version = |PolicyVersion { number, at, author, action }: &PolicyVersion| {
        let name = format!("Version {number}");
        let roll_back = (*number != editor.version).then(|| view! { <button name="do" value=format!("restore {number}")>{format!("Roll back to {number}")}</button> });
        view! {
            <li class="line-up">
                <span><a href=action.map(|id| format!("/actions/{id}")) class:plain=action.is_none()>{name}</a> " " <span class="note">{text(&format!("from {author}, {}", format_age(*at, now)))}</span></span>
                {roll_back}
            </li>
        }
    };
    view! { <ul>{editor.history.iter().map(version).collect_view()}</ul> }.into_any()
}
