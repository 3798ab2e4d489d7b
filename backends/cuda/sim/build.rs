//! Compiles the CUDA kernels' own source for the host.

fn main() {
    println!("cargo::rerun-if-changed=kernels");
    println!("cargo::rerun-if-changed=src/host.cpp");
    // Fortified `longjmp` refuses to jump between stacks, which is how the threads take turns.
    let mut build = cc::Build::new();
    build.cpp(true).std("c++17").opt_level(2).flag("-U_FORTIFY_SOURCE").flag("-fno-strict-aliasing");
    build.include("kernels").file("src/host.cpp").compile("host_kernels");
}
