use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

pub fn rule(path: &str, access: Access) -> Rule {
    Rule { path: AbsPath::new(path).unwrap(), access, source: Source::BuiltIn("test".into()) }
}

pub fn seeded() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 2000,
        ..ProptestConfig::default()
    }
}

pub fn path() -> impl Strategy<Value = String> {
    let names = prop::collection::vec(prop::sample::select(["a", "ab", "b"].as_slice()), 1..5);
    names.prop_map(|names| format!("/{}", names.join("/")))
}

fn rules() -> impl Strategy<Value = Vec<Rule>> {
    let access = prop::sample::select(vec![
        Access::Read,
        Access::Write,
        Access::Hidden,
        Access::ReadOnly,
        Access::Pinned,
    ]);
    prop::collection::vec((path(), access).prop_map(|(path, access)| rule(&path, access)), 0..8)
}

fn rights(rules: &[Rule], path: &str) -> (bool, bool) {
    let policy = Policy { rules: rules.to_vec(), ..Policy::default() };
    (policy.can_read(path.as_ref()).is_allowed(), policy.can_write(path.as_ref()).is_allowed())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_order_of_rules_does_not_matter(
        (rules, shuffled) in rules().prop_flat_map(|rules| (Just(rules.clone()), Just(rules).prop_shuffle())),
        path in path(),
    ) {
        prop_assert_eq!(rights(&rules, &path), rights(&shuffled, &path));
    }

    #[test]
    fn nothing_is_allowed_without_a_grant_above_it(rules in rules(), path in path()) {
        let has = |wanted: fn(&Access) -> bool| rules.iter().any(|it| wanted(&it.access) && Path::new(&path).starts_with(&it.path));
        let (read, write) = rights(&rules, &path);
        prop_assert!(!read || has(Access::is_grant));
        prop_assert!(!write || read && has(|access| *access == Access::Write));
    }

    #[test]
    fn a_restriction_never_widens_and_always_holds_on_its_own_path(rules in rules(), restricted in path(), path in path()) {
        for access in [Access::Hidden, Access::ReadOnly] {
            let more = [rules.clone(), vec![rule(&restricted, access.clone())]].concat();
            let (before, after) = (rights(&rules, &path), rights(&more, &path));
            prop_assert!(before.0 >= after.0 && before.1 >= after.1);
            let (read, write) = rights(&more, &restricted);
            prop_assert!(!(write || read && access == Access::Hidden));
        }
    }
}

#[test]
fn restrictions_hold_in_any_letter_case_and_grants_do_not() {
    let rules = [rule("/w", Access::Write), rule("/w/.git/hooks", Access::ReadOnly)];
    assert_eq!(rights(&rules, "/w/.GIT/Hooks/x"), (true, false));
    assert_eq!(rights(&rules, "/W/x"), (false, false));
}

#[test]
fn only_plain_absolute_paths_are_accepted() {
    for path in ["a", "", "/a/../b", "/a\0"] {
        assert!(AbsPath::new(path).is_err(), "{path:?}");
    }
    assert_eq!(AbsPath::new("//a/./b/").unwrap().as_os_str(), "/a/b");
}
