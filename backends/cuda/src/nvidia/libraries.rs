//! Finds NVIDIA's libraries, which pip installs where the system's loader does not look.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use libloading::Library;

/// Names more folders to search, separated as in `PATH`.
const FOLDERS_VARIABLE: &str = "OARLOCK_CUDA_LIBS";

/// One of the libraries that come apart from the driver.
pub(super) struct Wanted {
    pub title: &'static str,
    /// Its file names, the preferred one first.
    pub files: &'static [&'static str],
    /// How the names begin of the files that it loads from its own folder.
    pub companion: Option<&'static str>,
    pub wheel: &'static str,
}

impl Wanted {
    /// Loads the library for good.
    pub fn load(&self) -> Result<&'static Library> {
        let chosen = env::var_os(FOLDERS_VARIABLE).unwrap_or_default();
        let chosen = env::split_paths(&chosen).filter(|folder| folder.is_dir());
        // The empty folder stands for the loader's own search.
        let folders: Vec<PathBuf> = chosen.chain([PathBuf::new()]).chain(usual_folders()).collect();
        let mut broken = String::new();
        for path in folders.iter().flat_map(|folder| self.files.iter().map(|file| folder.join(file))) {
            let folder = path.parent().filter(|folder| folder.is_dir() && path.exists());
            if let Some((folder, companion)) = folder.zip(self.companion) {
                children(folder, companion).iter().for_each(|path| _ = open(path));
            }
            match open(&path) {
                Ok(library) => return Ok(library),
                Err(error) if folder.is_some() => {
                    broken = format!("; {} does not load: {error}", path.display())
                }
                Err(_) => {}
            }
        }
        bail!(
            "{} ({}) was not found{broken}. Install it with `pip install '{}'` in an active virtual \
             environment, or name its folder in {FOLDERS_VARIABLE}",
            self.title,
            self.files[0],
            self.wheel
        )
    }
}

/// Defines a struct of a library's functions, with a `get` that loads them once.
///
/// cudarc supplies only the types. Its own loader prefers a toolkit's copy to the one chosen here,
/// which would mix versions, and it does not know the name under which NCCL ships.
macro_rules! functions {
    ($name:ident from $wanted:ident, $oldest:literal;
     $($field:ident = $symbol:literal ($($parameter:ty),*) -> $result:ty;)*) => {
        pub(crate) struct $name {
            $($field: unsafe extern "C" fn($($parameter),*) -> $result,)*
        }

        impl $name {
            pub fn get() -> anyhow::Result<&'static Self> {
                use anyhow::Context;
                static LOADED: std::sync::LazyLock<anyhow::Result<$name>> = std::sync::LazyLock::new(|| {
                    let library = $wanted.load()?;
                    let too_old = || format!("{} is too old: {} or later is needed", $wanted.title, $oldest);
                    // SAFETY: the types are those of the library's header, and it is never unloaded.
                    unsafe { Ok($name { $($field: *library.get($symbol).with_context(too_old)?,)* }) }
                });
                super::found(&LOADED)
            }
        }
    };
}

pub(super) use functions;

fn open(path: &Path) -> Result<&'static Library, libloading::Error> {
    // SAFETY: NVIDIA's libraries have sound initialisers, and this one is never unloaded.
    Ok(Box::leak(Box::new(unsafe { Library::new(path) }?)))
}

/// The toolkit's folder, then those of wheels: in the active Python environment, and in the cache
/// that `scripts/install-nvrtc` fills.
fn usual_folders() -> Vec<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let environments = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(variable);
    let pythons = environments.flat_map(|root| children(&root.join("lib"), "python3"));
    let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let sites =
        pythons.map(|python| python.join("site-packages")).chain(cache.map(|cache| cache.join("oarlock")));
    let wheels = sites.flat_map(|site| children(&site.join("nvidia"), "")).map(|wheel| wheel.join("lib"));
    let toolkit = variable("CUDA_HOME").unwrap_or_else(|| "/usr/local/cuda".into());
    [toolkit.join("lib64")].into_iter().chain(wheels).collect()
}

fn children(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let matching = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    let mut paths: Vec<PathBuf> = matching.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}
