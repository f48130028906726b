//! Other processes, seen from outside.

pub use super::system::processes::Process;
use super::system::processes::{adopt_orphans, kill, parents};
use std::collections::HashMap;
use std::{io, process};

/// The children of a process that have not ended, their children, and so on. Those in `except` are left out with theirs.
pub fn descendants(ancestor: u32, except: &[u32]) -> Vec<u32> {
    let mut children: HashMap<u32, Vec<u32>> = HashMap::new();
    for (id, parent) in parents().into_iter().filter(|(id, _)| !except.contains(id)) {
        children.entry(parent).or_default().push(id);
    }
    let (mut found, mut next) = (children.remove(&ancestor).unwrap_or_default(), 0);
    while let Some(parent) = found.get(next) {
        found.extend(children.remove(parent).unwrap_or_default());
        next += 1;
    }
    found
}

/// Kills, when it is dropped, every process that has been started from this one since it was made.
pub struct Offspring {
    /// A shell that becomes this program leaves it its own children.
    earlier: Vec<u32>,
}

impl Offspring {
    pub fn adopt() -> io::Result<Self> {
        adopt_orphans()?;
        Ok(Self { earlier: descendants(process::id(), &[]) })
    }
}

impl Drop for Offspring {
    fn drop(&mut self) {
        let mut killed = Vec::new();
        // One may have started another in the meantime.
        loop {
            let mut left = descendants(process::id(), &self.earlier);
            left.retain(|id| !killed.contains(id));
            if left.is_empty() {
                return;
            }
            left.iter().copied().for_each(kill);
            killed.extend(left);
        }
    }
}
