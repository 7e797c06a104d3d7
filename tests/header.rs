//! The committed C header is what `src/ffi` generates. `make header` rewrites it.

#[test]
fn the_c_header_is_current() {
    let mut generated = Vec::new();
    let config = cbindgen::Config::from_file("cpp/cbindgen.toml").unwrap();
    // The entries, and the files that define the types which they take.
    let sources = [
        "ffi/mod.rs",
        "tensor/dtype.rs",
        "ops/search/predicate.rs",
        "ops/elementwise/mod.rs",
        "ops/reductions/mod.rs",
        "ops/pool/mod.rs",
        "ops/batch_norm/mod.rs",
        "ops/activation/registry.rs",
    ];
    let builder = cbindgen::Builder::new().with_config(config);
    sources
        .iter()
        .fold(builder, |builder, source| builder.with_src(format!("src/{source}")))
        .generate()
        .unwrap()
        .write(&mut generated);
    // The formatter's markers keep clang-format from disagreeing with the generator.
    let generated = format!("// clang-format off\n{}", String::from_utf8(generated).unwrap());

    let path = "cpp/include/symsum/symsum.h";
    if std::env::var_os("UPDATE_HEADER").is_some() {
        std::fs::write(path, &generated).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == generated, "run `make header`");
}
