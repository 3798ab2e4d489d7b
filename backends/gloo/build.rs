//! Builds the shim, and links it with the system's libgloo.

fn main() {
    println!("cargo::rerun-if-changed=src");
    #[cfg(feature = "gloo")]
    {
        let mut build = cc::Build::new();
        // Searched last, for a header that Debian's package of Gloo leaves out.
        build.flag("-idirafter").flag("src/fallback");
        if let Err(error) = build.cpp(true).std("c++17").file("src/shim.cc").try_compile("oarlock_gloo_shim")
        {
            println!("cargo::error=the `gloo` feature needs a C++ compiler and Gloo's headers");
            println!("cargo::error=on Debian or Ubuntu: apt-get install g++ libgloo-dev ({error})");
        }
        println!("cargo::rustc-link-lib=gloo");
    }
}
