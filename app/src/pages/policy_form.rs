//! The form that edits one role, tool, class or route of the policy.

use countersign_types::policy_editor::{FieldType, FormField, PolicyEditor, PolicyForm};
use leptos::prelude::*;

use super::elements::{hidden_input, select, text_input, text_with_code, textarea};
use crate::widgets::text;

pub fn section(
    PolicyForm { item, title, fields, can_remove }: &PolicyForm,
    editor: &PolicyEditor,
) -> AnyView {
    // Each field also submits its original value, so that only edited fields change the policy's
    // text.
    let fields = fields.iter().map(|field| {
        (
            field_input(field, editor.unapplied.get(field.key).unwrap_or(&field.value)),
            hidden_input(&format!("was.{}", field.key), &field.value),
        )
    });
    view! {
        <section class="panel box stack" id="form" aria-labelledby="form-title">
            <h2 id="form-title">{text(title)}</h2>
            <p class="note">"In a list, put one item on each line. An empty field takes its default."</p>
            {editor.refusal.as_ref().map(|why| view! { <p class="alert" role="alert">{text_with_code(why)}</p> })}
            {hidden_input("item", item)}
            <div class="keys-of">{fields.collect_view()}</div>
            <div class="line-up">
                <button class="primary" name="do" value="open">"Put it in the draft"</button>
                <button name="do" value="close">"Cancel"</button>
                {can_remove.then(|| view! { <button class="grave" name="do" value="remove">"Remove"</button> })}
            </div>
        </section>
    }
    .into_any()
}

/// Renders the input that suits the field's type.
fn field_input(&FormField { key, label, field_type, .. }: &FormField, value: &str) -> AnyView {
    let name = format!("set.{key}");
    let default = ("", "Default");
    match field_type {
        FieldType::Text | FieldType::Number if !value.contains('\n') => text_input(label, &name, value, false),
        FieldType::Flag => select(label, &name, [default, ("true", "Yes"), ("false", "No")], value),
        FieldType::OneOf(all) => select(label, &name, [default].into_iter().chain(all.iter().map(|option| (*option, *option))), value),
        FieldType::SomeOf(all) => {
            let choice = |option: &&'static str| view! { <label><input type="checkbox" name=name.clone() value=*option checked=value.lines().any(|line| line == *option) /> {*option}</label> };
            view! { <fieldset><legend>{label}</legend> {all.iter().map(choice).collect_view()}</fieldset> }.into_any()
        }
        _ => view! { <label>{label} {textarea(&name, None, value, value.lines().count().clamp(1, 8) + 1)}</label> }.into_any(),
    }
}
