//! Replacing a run's results, all of them or none.
//!
//! The new files are staged, and the earlier run's are linked into a folder of their own. Then `run.json`
//! goes, the new files take their names, and the new `run.json` comes last. If a kill comes in between,
//! readers use the linked run, and the next writer puts it back. An export is read by other programs, which
//! know nothing of this, and so is replaced in another way.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::layout::{DESCRIPTION, METRICS, RESULTS, WORK};
use crate::disk::{link_or_copy, sync_folder, unless_missing};

const STAGED: &str = "staged";
const EARLIER: &str = "earlier";
/// The names of the staged files, a line each.
const JOURNAL: &str = "journal";

pub struct Swap<'a> {
    run: &'a Path,
    /// The new files wait here.
    pub staged: PathBuf,
    earlier: PathBuf,
}

impl<'a> Swap<'a> {
    pub fn of(run: &'a Path) -> Self {
        Self { run, staged: run.join(WORK).join(STAGED), earlier: run.join(WORK).join(EARLIER) }
    }

    pub fn is_under_way(&self) -> bool {
        !self.run.join(DESCRIPTION).exists() && self.staged.join(JOURNAL).exists()
    }

    /// Where the run's finished results are, if it has any.
    pub fn finished(&self) -> Option<&Path> {
        let folder = if self.is_under_way() { &self.earlier } else { self.run };
        folder.join(DESCRIPTION).exists().then_some(folder)
    }

    /// Removes what was staged or set aside. No swap may be under way.
    pub fn clear(&self) -> io::Result<()> {
        unless_missing(fs::remove_file(self.staged.join(JOURNAL)))?;
        [&self.staged, &self.earlier].into_iter().try_for_each(|it| unless_missing(fs::remove_dir_all(it)))
    }

    /// Puts the `new` files and their `run.json`, all staged, in the place of the `old` results.
    pub fn commit(&self, new: &[&str], old: &[&str]) -> io::Result<()> {
        if self.run.join(DESCRIPTION).exists() {
            fs::create_dir(&self.earlier)?;
            for name in old.iter().chain(&[METRICS, DESCRIPTION]).filter(|name| self.run.join(name).exists())
            {
                link_or_copy(&self.run.join(name), &self.earlier.join(name))?;
            }
            sync_folder(&self.earlier)?;
        }
        let mut journal = fs::File::create_new(self.staged.join(JOURNAL))?;
        io::Write::write_all(&mut journal, new.join("\n").as_bytes())?;
        journal.sync_all()?;
        [&self.staged, &self.run.join(WORK)].into_iter().try_for_each(|folder| sync_folder(folder))?;

        // The old description goes first, so that it is never found beside the new weights.
        for name in [DESCRIPTION].iter().chain(old.iter().filter(|name| !new.contains(name))) {
            unless_missing(fs::remove_file(self.run.join(name)))?;
        }
        for names in [new, &[DESCRIPTION]] {
            sync_folder(self.run)?;
            names.iter().try_for_each(|name| fs::rename(self.staged.join(name), self.run.join(name)))?;
        }
        sync_folder(self.run)
    }

    /// Takes back a swap that is under way. It can itself be interrupted and repeated.
    pub fn undo(&self) -> io::Result<()> {
        if !self.is_under_way() {
            return Ok(());
        }
        let (journal, names) =
            (fs::read_to_string(self.staged.join(JOURNAL))?, RESULTS.iter().chain(&[METRICS]));
        for name in names.clone().filter(|&name| journal.lines().any(|line| line == *name)) {
            if !self.staged.join(name).exists() {
                unless_missing(fs::rename(self.run.join(name), self.staged.join(name)))?;
            }
        }
        // The linked run stays whole meanwhile, as other ranks may be reading it.
        let next = self.staged.join("restored");
        for name in names.chain(&[DESCRIPTION]) {
            if self.earlier.join(name).symlink_metadata().is_ok() && !self.run.join(name).exists() {
                unless_missing(fs::remove_file(&next))?;
                link_or_copy(&self.earlier.join(name), &next)?;
                fs::rename(&next, self.run.join(name))?;
                sync_folder(self.run)?;
            }
        }
        fs::remove_file(self.staged.join(JOURNAL))
    }
}
