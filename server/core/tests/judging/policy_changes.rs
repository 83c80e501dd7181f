//! Tests the widenings that are reported for a change of policy, and how forms edit a policy's
//! text.

use countersign_core::policy::{Platform, Policy, form, widenings};

use crate::load;

const BASE_POLICY: &str = "tools.pay = { class = 'irreversible_write', resources = { path = 'path' } }\ntools.key = { class = 'credential' }\n\
    roles.r = { tools = ['*'], write = ['path:**'] }\nvalidators.v = { require = 'true', feedback = '' }\n";

#[test]
fn every_kind_of_widening_is_reported() {
    let route = |keys: &str| format!("routes = [{{ name = 'a', {keys} }}]");
    let asks = |keys: &str| route(&format!("control = 'approve', {keys}"));
    let deputy = "routes = [{ name = 'a', control = 'approve', approvers = ['cfo'], escalate_to = ['clerk'] }";
    let budget =
        |name: &str| format!("budgets = [{{ {name} tools = ['pay'], max = 1, window = '1h' }}]");
    let accepts = |keys: &str| format!("roles.s.accepts.plan = {{ from = ['r'], {keys} }}");
    for (before, after, words) in [
        (
            asks("touches = ['path:a'], quorum = 2"),
            route("control = 'deny', touches = ['path:a']"),
            "needs 1 to sign",
        ),
        (
            format!("{deputy}]"),
            format!("{deputy}, {{ name = 'b', control = 'approve', escalate_after = '1s' }}]"),
            "escalates sooner",
        ),
        (budget(""), budget("name = 'pay',"), "another `name`"),
        (route("control = 'allow', when = 'args.ticket != 0'"), String::new(), "is removed"),
        (asks("when = 'args.ticket != 0'"), asks("quorum = 1"), "no longer blocks"),
        (asks("validators = ['v']"), asks("quorum = 1"), "no longer has the validator `v`"),
        (asks("validators = ['v']"), asks("validators = ['v'], overrule = true"), "overrule"),
        (
            asks("quorum = 1"),
            asks("exempt = [{ role = 'r', tool = 'pay', touches = 'path:a' }]"),
            "no longer asks about `path:a`, for role `r` with `pay`",
        ),
        (
            asks("tools = ['pay'], touches = ['name:a']"),
            asks("tools = ['pay']"),
            "no longer extend",
        ),
        (asks("tools = ['pay']"), route("control = 'deny', tools = ['pay']"), "no longer extend"),
        (
            asks("classes = ['reversible_write'], when = 'count > 9'"),
            asks("classes = ['reversible_write', 'irreversible_write'], when = 'count > 9'"),
            "tests its `when`",
        ),
        (asks("quorum = 1"), asks("reviewer = 'v'"), "the machine `v`"),
        (String::new(), asks("tools = ['key'], validators = ['v']"), "`credential` be approved"),
        (
            accepts("schema = { type = 'string' }"),
            accepts("schema = {}"),
            "another schema, for a `plan`",
        ),
        (
            accepts("schema = {}, validators = ['v']"),
            accepts("schema = {}"),
            "no longer has the validator",
        ),
    ] {
        assert_widening_reported(
            &[BASE_POLICY, &before].concat(),
            &[BASE_POLICY, &after].concat(),
            words,
        );
    }
    let terms = [BASE_POLICY, "classes.external.scopes = ['run']"].concat();
    assert_widening_reported(
        &terms,
        &terms.replace("irreversible_write", "external"),
        "may be wider",
    );
    let checked = [
        BASE_POLICY,
        &route("control = 'allow', classes = ['irreversible_write'], validators = ['v']"),
    ]
    .concat();
    assert_widening_reported(
        &checked,
        &checked.replacen("irreversible_write", "external", 1),
        "`a`",
    );
    let named = [BASE_POLICY, &asks("tools = ['pay']")].concat();
    assert_widening_reported(
        &named,
        &named.replace("irreversible_write", "external"),
        "may extend to fewer calls",
    );
    assert_widening_reported(
        BASE_POLICY,
        &BASE_POLICY.replace("resources", "secret = ['amount'], resources"),
        "hides `amount`",
    );
    assert_widening_reported(
        BASE_POLICY,
        &BASE_POLICY.replace("'true'", "'1 == 1'"),
        "another `require`",
    );
}

/// Asserts that the change from `before` to `after` is reported as a widening that contains
/// `words`.
fn assert_widening_reported(before: &str, after: &str, words: &str) {
    // Both policies must be valid.
    load(before);
    load(after);
    let reported = widenings(before, after, &Platform::default());
    assert!(reported.iter().any(|widening| widening.contains(words)), "{after}: {reported:?}");
}

#[test]
fn an_alternative_toml_encoding_does_not_load() {
    for source in [
        "routes = [{ name = 'a', control = { allow = {} } }]",
        "tools.a.class = { read = {} }",
        "roles.a.otherwise = { ask = {} }",
        "roles.a = ['/', [], ['path:**']]",
        "classes.read.scopes = [{ run = {} }]",
    ] {
        assert!(
            Policy::load(source, &Platform::default())
                .unwrap_err()
                .message
                .starts_with("expected a"),
            "{source}"
        );
    }
}

#[test]
fn a_comment_stays_with_its_item() {
    let set = |source: &str, lines: &str| {
        form::apply(source, "roles:a", &[("tools".to_owned(), lines.to_owned())].into()).unwrap().0
    };
    let list = "[roles.a]\ntools = [ # all\n  # above a\n  'a', # why a\n  'b', # why b\n  'c' # why c\n]\n";
    let expected = "# why b\n[roles.a]\ntools = [ # all\n  # above a\n  'a', # why a\n  'c', # why c\n  \"d\"\n]\n";
    assert_eq!(set(list, "a\nc\nd"), expected);
    assert_eq!(
        set("[roles.a]\ntools = ['a', 'b'] # both\n", "b\nc"),
        "[roles.a]\ntools = ['b', \"c\"] # both\n"
    );
    assert!(set("[roles]\na.tools = ['x']\n", "").contains("[roles.a]"));
    let routes = "routes = [\n  { name = 'a' }, # why a\n  { name = 'b' }, # why b\n]\n";
    assert_eq!(
        form::remove(routes, "routes:1:b").unwrap(),
        "routes = [\n  { name = 'a' }, # why a\n]\n# why b\n"
    );
}
