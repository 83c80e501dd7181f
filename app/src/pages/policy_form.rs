//! The form of one role, tool, class or route.

use countersign_types::governing::{Form, FormField, Shape, Workbench};
use leptos::prelude::*;

use super::parts::{hidden, input, select, textarea, with_code};
use crate::marks::text;

pub fn section(Form { item, title, fields, can_remove }: &Form, bench: &Workbench) -> AnyView {
    // Only a field that differs from what it was drawn with changes the text.
    let fields = fields.iter().map(|it| {
        (
            control(it, bench.unapplied.get(it.key).unwrap_or(&it.value)),
            hidden(&format!("was.{}", it.key), &it.value),
        )
    });
    view! {
        <section class="panel box stack" id="form" aria-labelledby="form-title">
            <h2 id="form-title">{text(title)}</h2>
            <p class="note">"A list has one item on each line. What is left empty takes its default."</p>
            {bench.refusal.as_ref().map(|why| view! { <p class="alert" role="alert">{with_code(why)}</p> })}
            {hidden("item", item)}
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

fn control(&FormField { key, label, shape, .. }: &FormField, value: &str) -> AnyView {
    let (name, default) = (format!("set.{key}"), ("", "Default"));
    match shape {
        Shape::Text | Shape::Number if !value.contains('\n') => input(label, &name, value, false),
        Shape::Flag => select(label, &name, [default, ("true", "Yes"), ("false", "No")], value),
        Shape::OneOf(all) => select(label, &name, [default].into_iter().chain(all.iter().map(|it| (*it, *it))), value),
        Shape::SomeOf(all) => {
            let choice = |it: &&'static str| view! { <label><input type="checkbox" name=name.clone() value=*it checked=value.lines().any(|line| line == *it) /> {*it}</label> };
            view! { <fieldset><legend>{label}</legend> {all.iter().map(choice).collect_view()}</fieldset> }.into_any()
        }
        _ => view! { <label>{label} {textarea(&name, None, value, value.lines().count().clamp(1, 8) + 1)}</label> }.into_any(),
    }
}
