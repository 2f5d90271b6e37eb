//! Cgroup patterns, and the warnings about them.

use policy::CgroupPattern;

use crate::{assert_has, warnings, with_profile};

#[test]
fn a_star_matches_within_one_component() {
    for (pattern, name, matches) in [
        ("a.slice", "a.slice", true),
        ("a.slice", "a.slice2", false),
        ("*", "anything", true),
        ("job-*.scope", "job-.scope", true),
        ("job-*.scope", "job-7.scope.old", false),
        ("ab*ba", "aba", false),
        ("a*b*c*d", "a-c-b-c-d", true),
        ("a*b*c*d", "a-c-b-d", false),
    ] {
        let parsed: CgroupPattern = pattern.parse().unwrap();
        assert_eq!(parsed.components()[0].matches(name), matches, "{pattern} {name}");
        assert_eq!(parsed.components()[0].is_literal(), !pattern.contains('*'));
    }
}

#[test]
fn a_pattern_stays_below_the_root() {
    for text in ["", "/", "//", "/a/..", "/.", "/a/**", "/a?", "/sys/fs/cgroup/a", "/a\nb"] {
        assert!(text.parse::<CgroupPattern>().is_err(), "{text}");
    }
    assert_eq!("a//b/".parse::<CgroupPattern>().unwrap().to_string(), "/a/b");
}

#[test]
fn a_match_that_comes_and_goes_is_warned_of() {
    for pattern in ["/system.slice/a.service", "/a.scope", "/a.slice/*", "/a.service/inner"] {
        let text = with_profile(&format!("cgroups = ['{pattern}']"));
        assert_has(&warnings(&text), "open until it is attached");
    }
    assert_eq!(warnings(&with_profile("cgroups = ['/a.slice']")), "");
}

#[test]
fn two_profiles_that_can_select_one_cgroup_are_warned_of() {
    for (first, second, clash) in [
        ("/a", "/a/", true),
        ("/a*", "/ab", true),
        ("/a*", "/*b", true),
        ("/a*", "/b*", false),
        ("/a", "/a/b", false),
    ] {
        let text =
            with_profile(&format!("cgroups = ['{first}']\n[profiles.a]\ncgroups = ['{second}']"));
        assert_eq!(warnings(&text).contains("earlier profile `p`"), clash, "{first} {second}");
    }
}
