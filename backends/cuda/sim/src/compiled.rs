//! Kernels, compiled for the host.
//!
//! Their source is printed at run time, so the C++ compiler runs on first use, as NVRTC does for a real
//! GPU. Each module becomes a library, which is kept beside the test's executable under a hash of its source.

use std::collections::HashMap;
use std::ffi::{CStr, c_char, c_void};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::Command;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::{env, fs, ptr};

use anyhow::{Context, Result, anyhow, bail, ensure};
use libloading::Library;
use oarlock_cuda::seam::{
    Function, Launch, MAX_SHARED_BYTES, MAX_THREADS, Module, compile_once, standard_module,
};

const BLOCK: &str = include_str!("block.h");
const DEVICE: &str = include_str!("device.h");
const HOST: &str = include_str!("host.cpp");
/// Fortified `longjmp` refuses to jump between stacks, which is how the threads take turns.
const FLAGS: &[&str] = &["-std=c++17", "-shared", "-fPIC", "-U_FORTIFY_SOURCE", "-fno-strict-aliasing"];

/// `SimulatedKernel` in `block.h`.
#[repr(C)]
struct Entry {
    run: unsafe extern "C" fn(*mut c_void),
    parameter_bytes: usize,
    most_threads: usize,
}

struct Kernel {
    name: String,
    entry: &'static Entry,
}

/// `oarlock_launch` in `host.cpp`.
type Launcher = unsafe extern "C" fn(&Entry, u32, u32, u32, *const u64, bool) -> *const c_char;

struct Standard {
    launch: Launcher,
    kernels: HashMap<&'static str, &'static Kernel>,
}

fn standard() -> Result<&'static Standard> {
    static STANDARD: LazyLock<Result<Standard>> = LazyLock::new(|| {
        // SAFETY: `host.cpp` defines the function with this signature, and its library stays loaded.
        let launch = *unsafe { library(&[BLOCK, HOST].concat(), &["-O2"])?.get("oarlock_launch") }?;
        let kernels = kernels_of(standard_module(), &["-O2"])?;
        Ok(Standard { launch, kernels: kernels.into_iter().map(|kernel| (&*kernel.name, kernel)).collect() })
    });
    STANDARD.as_ref().map_err(|error| anyhow!("the simulator has no kernels: {error:#}"))
}

pub(crate) fn load_standard() -> Result<()> {
    standard().map(drop)
}

/// The numbers by which launches name a module's kernels.
pub(crate) fn load(module: &Module) -> Result<Vec<u64>> {
    // There are many such modules and each runs little, so the compiler's time is what counts. The macro
    // spares it the C++ half of GCC's `math.h`.
    let kernels = kernels_of(module, &["-Og", "-D_GLIBCXX_INCLUDE_NEXT_C_HEADERS"])?;
    // Whatever a test generates must compile for a real GPU too.
    compile_once(&module.source, 90)?;
    Ok(kernels.into_iter().map(|kernel| ptr::from_ref(kernel) as u64).collect())
}

fn kernels_of(module: &Module, flags: &[&str]) -> Result<Vec<&'static Kernel>> {
    let library = library(&[BLOCK, DEVICE, &module.source].concat(), flags)?;
    let kernel = |name: &String| {
        // SAFETY: `device.h` gives this name only to an `Entry`, and the library stays loaded.
        let entry = unsafe { library.get::<*const Entry>(format!("{name}_entry")).map(|entry| &**entry) };
        let entry = entry.with_context(|| format!("there is no kernel `{name}`"))?;
        Ok(&*Box::leak(Box::new(Kernel { name: name.clone(), entry })))
    };
    module.kernels.iter().map(kernel).collect()
}

fn library(source: &str, flags: &[&str]) -> Result<&'static Library> {
    static COMPILER: Mutex<()> = Mutex::new(());
    let mut hasher = DefaultHasher::new();
    (source, FLAGS, flags).hash(&mut hasher);
    let folder = env::current_exe()?.with_file_name("simulated-kernels");
    let path = folder.join(format!("{:016x}.so", hasher.finish()));
    // Tests that run side by side often want the same module.
    let turn = (!path.exists()).then(|| COMPILER.lock().unwrap_or_else(PoisonError::into_inner));
    if turn.is_some() && !path.exists() {
        // Several processes may do this at once, so the library gets its name only when it is whole.
        let [input, output] =
            ["cpp", "part"].map(|end| path.with_extension(format!("{}.{end}", std::process::id())));
        fs::create_dir_all(&folder)
            .and_then(|()| fs::write(&input, source))
            .with_context(|| format!("cannot write {}", input.display()))?;
        let compiler = env::var_os("CXX").unwrap_or("c++".into());
        let run = Command::new(&compiler).args(FLAGS).args(flags).arg(&input).arg("-o").arg(&output).output();
        let run = run.with_context(|| format!("cannot run {}", compiler.display()))?;
        fs::remove_file(input)?;
        ensure!(run.status.success(), "cannot compile the kernels: {}", String::from_utf8_lossy(&run.stderr));
        fs::rename(output, &path)?;
    }
    // SAFETY: a module has no initialisers.
    Ok(Box::leak(Box::new(unsafe { Library::new(&path) }?)))
}

/// A launch that CUDA would accept.
#[derive(Clone)]
pub(crate) struct Call {
    kernel: &'static Kernel,
    /// The blocks, their threads and their shared bytes.
    shape: [u32; 3],
    words: Vec<u64>,
}

impl Call {
    pub fn new(
        gpu: usize,
        Launch { function, blocks, threads, shared_bytes, words }: Launch<'_>,
    ) -> Result<Self> {
        let kernel = match function {
            Function::Standard(name) => {
                *standard()?.kernels.get(name).with_context(|| format!("there is no kernel `{name}`"))?
            }
            // SAFETY: a driver is given only its own handles, and `load` has leaked the kernel.
            Function::Loaded(handle) if handle.gpu == gpu => unsafe { &*(handle.raw as *const Kernel) },
            Function::Loaded(handle) => bail!("a kernel of cuda:{} was launched on cuda:{gpu}", handle.gpu),
        };
        let (name, given, taken) = (&kernel.name, size_of_val(words), kernel.entry.parameter_bytes);
        ensure!(given == taken, "`{name}` takes {taken} bytes, but got {given}");
        ensure!(
            i32::try_from(blocks).is_ok_and(|blocks| blocks > 0)
                && (1..=kernel.entry.most_threads.min(MAX_THREADS)).contains(&(threads as usize))
                && shared_bytes as usize <= MAX_SHARED_BYTES,
            "`{name}` cannot have {blocks} blocks of {threads} threads and {shared_bytes} shared bytes"
        );
        Ok(Self { kernel, shape: [blocks, threads, shared_bytes], words: words.to_vec() })
    }

    pub fn name(&self) -> &'static str {
        &self.kernel.name
    }

    pub fn words(&self) -> &[u64] {
        &self.words
    }

    /// # Safety
    ///
    /// The kernel stays within live memory, given these words.
    pub unsafe fn run(&self, backwards: bool) -> Result<()> {
        let ([blocks, threads, shared_bytes], words) = (self.shape, self.words.as_ptr());
        // SAFETY: the caller's promise; the words have the parameters' size, and a complaint is a literal.
        unsafe {
            let complaint =
                (standard()?.launch)(self.kernel.entry, blocks, threads, shared_bytes, words, backwards);
            ensure!(
                complaint.is_null(),
                "in `{}`, {}",
                self.name(),
                CStr::from_ptr(complaint).to_string_lossy()
            );
        }
        Ok(())
    }
}
