//! The committed C headers are what the Rust generates. `make header` rewrites them.

/// `sources` has the entries, and the files that define the types which they take.
fn assert_current(path: &str, config: &str, sources: &[&str]) {
    let mut generated = Vec::new();
    let config = cbindgen::Config::from_file(config).unwrap();
    let builder = cbindgen::Builder::new().with_config(config);
    sources
        .iter()
        .fold(builder, |builder, source| builder.with_src(format!("src/{source}")))
        .generate()
        .unwrap()
        .write(&mut generated);
    // The formatter's markers keep clang-format from disagreeing with the generator.
    let generated = format!("// clang-format off\n{}", String::from_utf8(generated).unwrap());

    if std::env::var_os("UPDATE_HEADER").is_some() {
        std::fs::write(path, &generated).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == generated, "run `make header`");
}

#[test]
fn the_c_header_is_current() {
    let sources = [
        "ffi/mod.rs",
        "base/abi.rs",
        "base/tensor/dtype.rs",
        "ops/selection/search/predicate.rs",
        "ops/selection/elementwise/mod.rs",
        "ops/reductions/lib.rs",
        "ops/layers/pool/mod.rs",
        "ops/layers/batch_norm/mod.rs",
        "ops/activation/registry.rs",
    ];
    assert_current("cpp/include/symsum/symsum.h", "cpp/cbindgen.toml", &sources);
}

#[test]
fn the_layers_header_is_current() {
    assert_current(
        "cpp/support/private.h",
        "cpp/support/cbindgen.toml",
        &["layer/mod.rs", "memory/pool.rs", "aten/support/abi.rs", "ops/random/twister.rs"],
    );
}
