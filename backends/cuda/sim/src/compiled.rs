//! The kernels, compiled for the host.
//!
//! Part of their source is printed at run time, so the C++ compiler runs on first use, as NVRTC does
//! for a real GPU. The library is kept beside the test's executable, under a hash of its source.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use libloading::Library;
use oarlock_cuda::seam::kernel_source;

const HOST: &str = include_str!("host.cpp");
/// Fortified `longjmp` refuses to jump between stacks, which is how the threads take turns.
const FLAGS: &[&str] =
    &["-std=c++17", "-O2", "-shared", "-fPIC", "-U_FORTIFY_SOURCE", "-fno-strict-aliasing"];

/// The functions that `host.cpp` exports.
pub(crate) struct Compiled {
    pub parameter_bytes: unsafe extern "C" fn(name: *const u8, length: usize) -> usize,
    pub run_kernel: unsafe extern "C" fn(
        name: *const u8,
        length: usize,
        blocks: u32,
        words: *const u64,
        backwards: bool,
    ) -> bool,
    _library: Library,
}

pub(crate) static COMPILED: LazyLock<Compiled> =
    LazyLock::new(|| load().unwrap_or_else(|error| panic!("the simulator has no kernels: {error:#}")));

fn load() -> Result<Compiled> {
    let source = HOST.replace("#include \"kernels.cu\"", kernel_source());
    let mut hasher = DefaultHasher::new();
    (&source, FLAGS).hash(&mut hasher);
    let path = env::current_exe()?.with_file_name(format!("simulated-kernels-{:016x}.so", hasher.finish()));
    if !path.exists() {
        compile(&source, &path)?;
    }
    // SAFETY: the library was made of `host.cpp`, which defines both functions with these signatures.
    // It stays loaded as long as they can be called.
    unsafe {
        let library = Library::new(&path)?;
        Ok(Compiled {
            parameter_bytes: *library.get("oarlock_parameter_bytes")?,
            run_kernel: *library.get("oarlock_run_kernel")?,
            _library: library,
        })
    }
}

/// Several processes may do this at once, so the library gets its name only when it is whole.
fn compile(source: &str, path: &Path) -> Result<()> {
    let [input, output] =
        ["cpp", "part"].map(|end| path.with_extension(format!("{}.{end}", std::process::id())));
    fs::write(&input, source).with_context(|| format!("cannot write {}", input.display()))?;
    let compiler = env::var_os("CXX").unwrap_or("c++".into());
    let run = Command::new(&compiler).args(FLAGS).arg(&input).arg("-o").arg(&output).output();
    let run = run.with_context(|| format!("cannot run {}", compiler.display()))?;
    ensure!(run.status.success(), "{}", String::from_utf8_lossy(&run.stderr));
    fs::remove_file(input)?;
    Ok(fs::rename(output, path)?)
}
