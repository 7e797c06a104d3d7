//! With the `torch` feature, compiles the C++ layer and its `cxx` bridge. Otherwise does nothing.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // Clippy links nothing.
    #[cfg(feature = "torch")]
    if !cfg!(clippy) {
        compile_layer();
    }
}

#[cfg(feature = "torch")]
fn compile_layer() {
    use std::path::PathBuf;

    println!("cargo::rerun-if-changed=cpp");
    println!("cargo::rerun-if-changed=src/torch/mod.rs");
    // `torch-sys` has found libtorch; the layer must be built against the same one.
    let lib = std::env::var_os("DEP_TCH_LIBTORCH_LIB").expect("torch-sys names libtorch's folder");
    let lib = PathBuf::from(lib);

    let mut build: cc::Build = cxx_build::bridge("src/torch/mod.rs");
    build
        .file("cpp/layer.cpp")
        .file("cpp/bridge/call.cpp")
        // Most of the time goes to torch's headers, and the kernels' loops are not here. So it is
        // optimised only a little, and in a debug build not at all.
        .opt_level(u32::from(std::env::var("PROFILE").is_ok_and(|profile| profile == "release")))
        .include("cpp")
        .include("cpp/include")
        .flag(format!("-isystem{}", lib.with_file_name("include").display()))
        .flag("-Wno-missing-field-initializers")
        .std("c++20")
        .compile("symsum_layer");

    println!("cargo::rustc-link-arg=-Wl,-rpath,{}", lib.display());
}
