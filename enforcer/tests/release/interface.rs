//! Each of the release's commands and flags is still there, and is used in the same way.

use std::collections::BTreeSet;

use crate::then_and_now;

/// What a help page promises of each flag: its names, whether it takes a value, its variable, and
/// its default where that is a value and not a description.
fn promises(help: &str) -> BTreeSet<String> {
    let (mut promises, mut flag) = (BTreeSet::new(), "");
    let mut entries: Vec<String> = Vec::new();
    for line in help.lines() {
        match entries.last_mut() {
            Some(entry) if line.starts_with("        ") => *entry += &format!(" {}", line.trim()),
            _ => entries.push(line.trim().into()),
        }
    }
    for entry in entries.iter().filter(|entry| entry.starts_with('-')) {
        let words: Vec<_> = entry.split_whitespace().collect();
        let names: Vec<_> = words.iter().take_while(|word| word.starts_with('-')).collect();
        let takes_value = words.get(names.len()).is_some_and(|word| word.starts_with('<'));
        for name in names {
            flag = name.trim_end_matches(',');
            promises.insert(format!("{flag}{}", if takes_value { " VALUE" } else { "" }));
        }
        for pair in words.windows(2) {
            if matches!(pair[0], "[default:" | "[env:") && pair[1].ends_with(']') {
                promises.insert(format!("{flag} {}", pair.join(" ")));
            }
        }
    }
    promises
}

#[test]
fn every_command_keeps_its_flags_with_their_values_defaults_and_variables() {
    let mut all = BTreeSet::new();
    for (then, now) in then_and_now("help") {
        let (promised, kept) = (promises(&then.stdout), promises(&now.stdout));
        let broken: Vec<_> = promised.difference(&kept).collect();
        assert!(broken.is_empty(), "`{}` has lost {broken:?}", then.arguments);
        all.extend(promised);
    }
    let samples =
        ["-q", "--top VALUE", "--log-keep [default: 9]", "--state-dir [env: ENFORCER_STATE_DIR=]"];
    assert!(samples.iter().all(|&sample| all.contains(sample)), "the help was misread: {all:?}");
}
