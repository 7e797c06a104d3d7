//! The committed C header is what `src/ffi` generates. `make header` rewrites it.

#[test]
fn the_c_header_is_current() {
    let mut generated = Vec::new();
    cbindgen::Builder::new()
        .with_config(cbindgen::Config::from_file("cpp/cbindgen.toml").unwrap())
        .with_src("src/ffi/mod.rs")
        .with_src("src/tensor/dtype.rs")
        .with_src("src/ops/search/predicate.rs")
        .with_src("src/ops/activation/registry.rs")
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
