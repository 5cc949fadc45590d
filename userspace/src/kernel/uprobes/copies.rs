//! Gives a binary's probes to its copies too.
//!
//! A uprobe belongs to an inode. Where each rank mounts the image of its container, one binary has as many
//! inodes as there are ranks.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use anyhow::Result;
use hashbrown::HashMap;

use super::{Link, Point, Scope, Uprobes};

/// The key is the device and the inode of the file that stands for a binary.
#[derive(Default)]
pub(super) struct Copies(HashMap<(u64, u64), Binary>);

#[derive(Default)]
struct Binary {
    copies: Vec<Weak<File>>,
    attachments: Vec<Attachment>,
}

/// What it takes to make a link once more.
#[derive(Clone)]
struct Attachment {
    program: &'static str,
    points: Arc<[Point]>,
    /// It has no threads. A copy gets those that live by then.
    scope: Scope<'static>,
    replicas: Weak<Replicas>,
}

/// The links that repeat one link in the copies of its file.
#[derive(Default)]
pub(super) struct Replicas(Mutex<Vec<Link>>);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Replicas {
    pub fn try_for_each(&self, act: impl FnMut(&Link) -> Result<()>) -> Result<()> {
        lock(&self.0).iter().try_for_each(act)
    }

    pub fn take(&self) -> Vec<Link> {
        std::mem::take(&mut lock(&self.0))
    }
}

impl Copies {
    fn of(&mut self, file: &File) -> Result<&mut Binary> {
        let metadata = file.metadata()?;
        let binary = self.0.entry((metadata.dev(), metadata.ino())).or_default();
        binary.copies.retain(|copy| copy.strong_count() > 0);
        binary.attachments.retain(|own| own.replicas.strong_count() > 0);
        Ok(binary)
    }
}

impl Uprobes {
    /// Attaches `program` to `points` of a file and of its copies, in their order. Points that the kernel
    /// refuses are listed in [`Link::refused`].
    pub fn attach(
        &self,
        program: &'static str,
        file: &File,
        points: &[Point],
        scope: Scope,
    ) -> Result<Link> {
        let link = self.attach_to_one(program, file, points, scope)?;
        let kind = match scope {
            Scope::File => Scope::File,
            Scope::Family(_) | Scope::Branch(_) => Scope::Family(&[]),
            Scope::Chosen => Scope::Chosen,
        };
        let replicas = Arc::downgrade(&link.replicas);
        let attachment = Attachment { program, points: points.into(), scope: kind, replicas };
        let copies = lock(&self.copies).of(file).map(|binary| {
            // A branch is for processes that have the file already, so no later copy needs its probes.
            binary
                .attachments
                .extend((!matches!(scope, Scope::Branch(_))).then(|| attachment.clone()));
            binary.copies.clone()
        })?;
        for copy in copies.iter().filter_map(Weak::upgrade) {
            self.replicate(&attachment, copy, scope)?;
        }
        Ok(link)
    }

    /// Gives `copy` the probes that `file` has, and those that it gets while the copy is open. `family` gives
    /// the scope of a program that is for the target's family.
    pub fn add_copy<'a>(
        &self,
        file: &File,
        copy: &Arc<File>,
        family: impl Fn(&str) -> Scope<'a>,
    ) -> Result<()> {
        let attachments = lock(&self.copies).of(file).map(|binary| {
            binary.copies.push(Arc::downgrade(copy));
            binary.attachments.clone()
        })?;
        for own in &attachments {
            let scope =
                if matches!(own.scope, Scope::Family(_)) { family(own.program) } else { own.scope };
            self.replicate(own, copy.clone(), scope)?;
        }
        Ok(())
    }

    fn replicate(&self, of: &Attachment, copy: Arc<File>, scope: Scope) -> Result<()> {
        if let Some(replicas) = of.replicas.upgrade() {
            let link = self.attach_to_one(of.program, &copy, &of.points, scope)?;
            lock(&replicas.0).push(Link { _copy: Some(copy), ..link });
        }
        Ok(())
    }
}
