//! The workspace keeps its layers, and the checks notice when one is broken.

use oarlock_layers::crates::{self, Crate};
use oarlock_layers::modules;

#[test]
fn crates_depend_one_way_and_only_the_binary_has_clap() {
    let published = crates::published();
    assert!(published.iter().any(|it| it.name == "oarlock" && it.dependencies.contains(&"clap".into())));
    assert_eq!(published.iter().flat_map(crates::faults).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn no_modules_form_a_cycle() {
    let mut found = Vec::new();
    for Crate { name, roots, .. } in crates::published() {
        assert!(!roots.is_empty());
        found.extend(
            roots.iter().flat_map(|root| modules::cycles(root)).map(|cycle| format!("{name}: {cycle}")),
        );
    }
    assert!(found.is_empty(), "{}", found.join("\n\n"));
}

#[test]
fn a_wrong_dependency_is_noticed() {
    for (name, used) in [
        ("oarlock-ops", "oarlock-cpu"),
        ("oarlock-onnx", "oarlock-data"),
        ("oarlock-engine", "oarlock-cuda"),
        ("oarlock-fit", "clap"),
    ] {
        let wrong =
            Crate { name: name.into(), dependencies: vec!["anyhow".into(), used.into()], roots: Vec::new() };
        assert_eq!(crates::faults(&wrong), [format!("{name} may not use {used}")]);
    }
}

#[test]
fn a_cycle_is_noticed_through_re_exports_and_children() {
    let cycles = |in_b: &str| {
        let root = tempfile::NamedTempFile::new().unwrap();
        let source = format!(
            "pub use a::inner::A; mod a {{ pub mod inner {{ use crate::b::B; }} }} mod b {{ {in_b} }}"
        );
        std::fs::write(root.path(), source).unwrap();
        modules::cycles(root.path())
    };
    assert_eq!(cycles("#[cfg(test)] mod tests { use crate::A; }"), [""; 0]);
    for in_b in ["use crate::{A as Renamed};", "fn f(_: super::A) {}", "mod deep { use crate::a::*; }"] {
        assert_eq!(cycles(in_b), ["a uses b, b uses a"], "{in_b}");
    }
}
