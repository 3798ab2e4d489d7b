//! The Rust examples of the manual, as doctests. `trainer/tests/manual.rs` runs its commands.

macro_rules! pages {
    ($($(#[$condition:meta])* $name:ident: $path:literal,)*) => {
        $(
            $(#[$condition])*
            #[cfg(doctest)]
            #[doc = include_str!(concat!("../../../", $path))]
            mod $name {}
        )*

        #[test]
        fn every_page_with_rust_is_listed() -> std::io::Result<()> {
            let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
            for entry in root.read_dir()?.chain(root.join("docs").read_dir()?) {
                let path = entry?.path();
                if path.extension() == Some("md".as_ref()) && std::fs::read_to_string(&path)?.contains("```rust") {
                    assert!([$($path),*].map(|page| root.join(page)).contains(&path), "list {path:?} here");
                }
            }
            Ok(())
        }
    };
}

pages! {
    readme: "README.md",
    checkpoints: "docs/checkpoints.md",
    click_models: "docs/click-models.md",
    cuda: "docs/cuda.md",
    cuda_kernels: "docs/cuda-kernels.md",
    #[cfg(feature = "gloo")]
    distributed: "docs/distributed.md",
    embedding: "docs/embedding.md",
    fit: "docs/fit.md",
    insight: "docs/insight.md",
    layers: "docs/layers.md",
    one_step: "docs/one-step.md",
    op_handles: "docs/op-handles.md",
    sparse_table: "docs/sparse-table.md",
    servers: "docs/servers.md",
}
