//! Finds NVIDIA's libraries, which pip installs where the system's loader does not look.

use std::path::{Path, PathBuf};
use std::{env, mem};

use anyhow::{Error, Result, bail};
use libloading::Library;

use super::machine::Machine;
use super::needs::{Needs, Wheel};

/// Names more folders to search, separated as in `PATH`.
const FOLDERS_VARIABLE: &str = "OARLOCK_CUDA_LIBS";

/// One of the libraries that come apart from the driver.
pub(super) struct Wanted {
    pub title: &'static str,
    /// Its file names, the preferred one first.
    pub files: &'static [&'static str],
    /// How the names begin of the files that it loads from its own folder.
    pub companion: Option<&'static str>,
    pub wheel: Wheel,
    /// Says why a copy of the library does not suit the machine.
    pub check: fn(&Library, &Needs) -> Result<()>,
}

impl Wanted {
    /// Loads, for good, the first copy that suits the machine and in which `bind` finds its functions.
    pub fn load<T>(&self, bind: impl Fn(&Library) -> Result<T>) -> Result<T> {
        let (needs, mut refusals) = (Machine::needs(), String::new());
        for path in folders().iter().flat_map(|folder| self.files.iter().map(|file| folder.join(file))) {
            let folder = path.parent().filter(|folder| folder.is_dir() && path.exists());
            let companions = folder.zip(self.companion).map(|(folder, prefix)| children(folder, prefix));
            let companions: Vec<_> = companions.iter().flatten().filter_map(|path| open(path).ok()).collect();
            // A copy that is refused is closed with its companions, or the next would be bound to them.
            let error = match open(&path) {
                Ok(library) => match (self.check)(&library, &needs).and_then(|()| bind(&library)) {
                    Ok(functions) => {
                        mem::forget((library, companions));
                        return Ok(functions);
                    }
                    Err(error) => error,
                },
                Err(error) if folder.is_some() => Error::new(error).context("it does not load"),
                Err(_) => continue,
            };
            let whose = if folder.is_some() { "" } else { "the system's " };
            refusals += &format!(" Passed over {whose}{}: {error:#}.", path.display());
        }
        bail!(
            "no usable {} ({}) was found.{refusals} {}. A folder of your own can be named in {FOLDERS_VARIABLE}",
            self.title,
            self.files.join(" or "),
            needs.advice(self.wheel)
        )
    }
}

/// Defines a struct of a library's functions, with a `get` that loads them once.
///
/// cudarc supplies only the types. Its own loader prefers a toolkit's copy to the one chosen here,
/// which would mix versions, and it does not know the name under which NCCL ships.
macro_rules! functions {
    ($name:ident from $wanted:ident, $oldest:literal;
     $($visibility:vis $field:ident = $symbol:literal ($($parameter:ty),*) -> $result:ty;)*) => {
        pub(crate) struct $name {
            $($visibility $field: unsafe extern "C" fn($($parameter),*) -> $result,)*
        }

        impl $name {
            pub fn get() -> anyhow::Result<&'static Self> {
                use anyhow::Context;
                static LOADED: std::sync::LazyLock<anyhow::Result<$name>> = std::sync::LazyLock::new(|| {
                    let too_old = || format!("{} is too old: {} or later is needed", $wanted.title, $oldest);
                    // SAFETY: the types are those of the library's header, and `load` returns the
                    // functions only of a library that is never unloaded.
                    $wanted.load(|library| unsafe {
                        Ok($name { $($field: *library.get($symbol).with_context(too_old)?,)* })
                    })
                });
                super::found(&LOADED)
            }
        }
    };
}

pub(super) use functions;

fn open(path: &Path) -> Result<Library, libloading::Error> {
    // SAFETY: NVIDIA's libraries have sound initialisers and finalisers.
    unsafe { Library::new(path) }
}

/// Where to look, with the most deliberate choice first: the user's folders, the wheels of the active
/// Python environment, the system, the toolkit, and the cache that `scripts/install-nvrtc` fills.
fn folders() -> Vec<PathBuf> {
    let wheels =
        |site: PathBuf| children(&site.join("nvidia"), "").into_iter().map(|wheel| wheel.join("lib"));
    let chosen = env::var_os(FOLDERS_VARIABLE).unwrap_or_default();
    let environments = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(variable);
    let pythons = environments.flat_map(|root| children(&root.join("lib"), "python3"));
    let toolkit = variable("CUDA_HOME").unwrap_or_else(|| "/usr/local/cuda".into());
    env::split_paths(&chosen)
        .filter(|folder| folder.is_dir())
        .chain(pythons.flat_map(|python| wheels(python.join("site-packages"))))
        // The empty folder stands for the loader's own search.
        .chain([PathBuf::new(), toolkit.join("lib64")])
        .chain(cache_folder().into_iter().flat_map(wheels))
        .collect()
}

/// Oarlock's folder in the user's cache.
pub(super) fn cache_folder() -> Option<PathBuf> {
    Some(variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")))?.join("oarlock"))
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn children(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let matching = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    let mut paths: Vec<PathBuf> = matching.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}
