//! The `checkpoints` folder: which of its entries are ours, which is the newest, and which may go.

use std::collections::VecDeque;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use oarlock_messages::{cannot, note};

use super::checkpoint::{self, Checkpoint, Contents, FILES, MANIFEST};
use super::layout::{BEST_TABLE, DESCRIPTION, STATE, TABLE, WEIGHTS};
use crate::disk::{Access, create_folder, head, sync_folder, unless_missing};

pub const FOLDER: &str = "checkpoints";
const PREFIX: &str = "step-";
const PARTIAL: &str = ".partial";

/// Orders the checkpoints of one folder from the oldest to the newest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    /// One more for a run than for the one that it replaces, whose steps may be higher.
    pub(super) generation: u64,
    step: u64,
}

pub struct Listed {
    pub position: Position,
    pub folder: PathBuf,
}

/// `copy` tells a checkpoint from something else that has its step's name.
fn name(step: u64, copy: u64) -> String {
    if copy == 0 { format!("{PREFIX}{step:08}") } else { format!("{PREFIX}{step:08}+{copy}") }
}

/// The step in a name that is spelt exactly as ours are, and ends in `suffix`.
fn step_of(path: &Path, suffix: &str) -> Option<u64> {
    let found = path.file_name()?.to_str()?.strip_suffix(suffix)?;
    let numbers = found.strip_prefix(PREFIX)?;
    let (step, copy) = numbers.split_once('+').unwrap_or((numbers, "0"));
    step.parse().ok().filter(|&step| copy.parse().is_ok_and(|copy| name(step, copy) == found))
}

fn free_name(parent: &Path, step: u64, suffix: &str) -> PathBuf {
    let mut names = (0..).map(|copy| parent.join(name(step, copy) + suffix));
    names.find(|path| path.symlink_metadata().is_err()).expect("the names never run out")
}

/// What in the folder is named as a checkpoint might be, by any program.
pub fn entries(run: &Path) -> Result<Vec<PathBuf>> {
    let folder = run.join(FOLDER);
    let read = fs::read_dir(&folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut all: Vec<PathBuf> = match read {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Vec::new(),
        result => result.with_context(cannot("read", &folder))?,
    };
    all.retain(|path| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(PREFIX)));
    Ok(all)
}

/// Our checkpoints in a run's folder, oldest first.
pub fn list(run: &Path) -> Result<Vec<Listed>> {
    let ours = entries(run)?.into_iter().filter_map(|folder| {
        let step = step_of(&folder, "").filter(|_| checkpoint::is_ours(&folder))?;
        Some((checkpoint::generation(&folder), step, folder))
    });
    let ours: Vec<_> = ours.collect();
    // A damaged one counts as the latest run's, so that it is never passed over.
    let latest = ours.iter().filter_map(|(generation, ..)| *generation).max().unwrap_or(0);
    let mut all = Vec::from_iter(ours.into_iter().map(|(generation, step, folder)| Listed {
        position: Position { generation: generation.unwrap_or(latest), step },
        folder,
    }));
    all.sort_by_key(|listed| listed.position);
    Ok(all)
}

/// The last of `all`, with every file verified. An older one is never taken in its place.
pub fn newest(all: &[Listed]) -> Result<Option<Checkpoint>> {
    let Some(Listed { folder, .. }) = all.last() else { return Ok(None) };
    let advice = match all.len() {
        1 => "it is the only one, so --overwrite must start afresh",
        _ => "remove it to go on from the one before",
    };
    let opened = checkpoint::open(folder);
    opened.map(Some).with_context(|| format!("cannot resume from {} ({advice})", folder.display()))
}

/// The checkpoints of a run that is being written.
pub struct Series {
    run: PathBuf,
    pub generation: u64,
    kept: usize,
    /// Oldest first.
    own: VecDeque<PathBuf>,
    /// Those of the runs that this one replaces. They stay until it has one.
    earlier: Vec<PathBuf>,
}

impl Series {
    /// `all` is the run's [`list`]. A resumed run goes on from the last of it.
    pub fn start(run: &Path, all: &[Listed], is_resumed: bool, kept: usize) -> Result<Self> {
        for path in entries(run)?.iter().filter(|path| is_leftover(path)) {
            warn_if_kept(path, remove_files(path, FILES.iter().map(|file| file.name)));
        }
        let generation = all.last().map_or(0, |last| last.position.generation + u64::from(!is_resumed));
        let (earlier, own) = all.split_at(all.partition_point(|it| it.position.generation < generation));
        let folders = |part: &[Listed]| Vec::from_iter(part.iter().map(|listed| listed.folder.clone()));
        let mut this = Self {
            run: run.to_owned(),
            generation,
            kept,
            own: folders(own).into(),
            earlier: folders(earlier),
        };
        if is_resumed {
            this.earlier.drain(..).for_each(|old| remove(&old));
        }
        Ok(this)
    }

    /// Goes on with the series of this `generation` that another writer has left. Its checkpoints from `redone_step`
    /// on give way to the next one. Says whether there are any.
    pub fn take_over(run: &Path, generation: u64, redone_step: u64, kept: usize) -> Result<(Self, bool)> {
        let (all, mut this) = (list(run)?, Self { generation, ..Self::start(run, &[], false, kept)? });
        let is_redone =
            all.last().is_some_and(|last| last.position >= Position { generation, step: redone_step });
        for Listed { position, folder } in all {
            match position.generation == generation && position.step < redone_step {
                true => this.own.push_back(folder),
                false => this.earlier.push(folder),
            }
        }
        Ok((this, is_redone))
    }

    pub fn newest(&self) -> Option<&Path> {
        self.own.back().map(PathBuf::as_path)
    }

    /// Adds a checkpoint, and only then removes those that are no longer kept.
    pub fn add(&mut self, contents: &Contents<'_>) -> Result<()> {
        let (parent, step) = (self.run.join(FOLDER), contents.totals.steps as u64);
        let (mut folder, partial) = (free_name(&parent, step, ""), free_name(&parent, step, PARTIAL));
        let previous = self.own.back().or(self.earlier.last());
        let write = || {
            fs::create_dir_all(&parent)?;
            create_folder(&partial, previous.and_then(|previous| Access::of(previous)).as_ref())?;
            checkpoint::fill(&partial, contents, self.generation, |name| self.access(name, previous))?;
            fs::rename(&partial, &folder)?;
            anyhow::Ok(sync_folder(&parent).and_then(|()| sync_folder(&self.run))?)
        };
        // The first error is the one to report.
        let written = write().inspect_err(|_| _ = remove_files(&partial, FILES.iter().map(|file| file.name)));
        written.with_context(|| format!("cannot write the checkpoint {}", folder.display()))?;

        let surplus = (self.own.len() + 1).saturating_sub(self.kept);
        self.earlier.drain(..).chain(self.own.drain(..surplus)).for_each(|old| remove(&old));
        // The earlier run may have held the plain name until now. Either name will do.
        let plain = parent.join(name(step, 0));
        if plain.symlink_metadata().is_err() && fs::rename(&folder, &plain).is_ok() {
            folder = plain;
        }
        self.own.push_back(folder);
        Ok(())
    }

    /// A new file is as private as each one in the run that holds the same things.
    fn access(&self, name: &str, previous: Option<&PathBuf>) -> Option<Access> {
        let alike: &[&str] = match name {
            MANIFEST => &[MANIFEST, DESCRIPTION],
            TABLE | BEST_TABLE => &[TABLE, STATE],
            _ => &[STATE, WEIGHTS],
        };
        let folders = [&self.run].into_iter().chain(previous);
        Access::strictest(folders.flat_map(|folder| alike.iter().map(|name| folder.join(name))))
    }
}

/// Whether an interrupted save or removal has left this folder, with nothing in it but what we write.
fn is_leftover(folder: &Path) -> bool {
    let is_ours = |entry: io::Result<fs::DirEntry>| {
        let Ok(entry) = entry else { return false };
        let file = FILES.iter().find(|file| entry.file_name() == file.name);
        file.is_some_and(|file| {
            head(&entry.path(), file.start.len()).is_some_and(|head| file.start.starts_with(&head))
        })
    };
    step_of(folder, PARTIAL).is_some()
        && !folder.is_symlink()
        && fs::read_dir(folder).is_ok_and(|mut entries| entries.all(is_ours))
}

/// Removes a checkpoint's own files, and its folder unless someone has put others there.
pub(super) fn remove(folder: &Path) {
    // We make no links, so someone wants to keep what this one leads to.
    if folder.is_symlink() {
        return;
    }
    let names = checkpoint::own_files(folder);
    let holds_no_more = fs::read_dir(folder).is_ok_and(|entries| entries.count() == names.len());
    // It loses its name first, so that it is never found half removed. Others' files keep their paths.
    let partial = free_name(folder.parent().unwrap_or(folder), step_of(folder, "").unwrap_or(0), PARTIAL);
    let is_renamed = holds_no_more && fs::rename(folder, &partial).is_ok();
    let folder = if is_renamed { &partial } else { folder };
    warn_if_kept(folder, remove_files(folder, names));
}

fn remove_files(folder: &Path, names: impl IntoIterator<Item = &'static str>) -> io::Result<()> {
    names.into_iter().try_for_each(|name| unless_missing(fs::remove_file(folder.join(name))))?;
    match fs::remove_dir(folder) {
        Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => Ok(()),
        result => unless_missing(result),
    }
}

/// It costs only room, which is no reason to end the training.
fn warn_if_kept(folder: &Path, removal: io::Result<()>) {
    if let Err(error) = removal {
        note(format_args!("warning: cannot remove the old checkpoint {}: {error}", folder.display()));
    }
}
