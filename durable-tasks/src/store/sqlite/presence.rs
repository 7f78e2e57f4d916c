//! Which nodes are alive: each locks a file, and the system unlocks it when the process dies.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::record::NodeId;

pub(super) struct Presence {
    folder: PathBuf,
    node: NodeId,
    own_file: File,
}

impl Presence {
    pub fn announce(database: &Path, node: NodeId) -> io::Result<Self> {
        // Resolved, so that nodes that reach the database by different links agree.
        let mut folder = fs::canonicalize(database)?.into_os_string();
        folder.push("-nodes");
        let folder = PathBuf::from(folder);
        fs::create_dir_all(&folder)?;

        // Locked before it has its name, so that nobody takes a starting node for a dead one.
        // Not named after the node: given two URLs for one file, it would wait for its own lock.
        let unnamed = folder.join(format!("{}.new", NodeId::random()));
        let own_file = File::create(&unnamed)?;
        own_file.lock()?;
        fs::rename(unnamed, folder.join(node.to_string()))?;
        Ok(Self { folder, node, own_file })
    }

    /// Nodes that are surely dead. One whose file is missing or unreadable is left to its lease.
    pub fn dead_nodes(&self) -> HashSet<NodeId> {
        let files = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        files
            .filter_map(|file| {
                let node = NodeId(file.file_name().to_str()?.parse().ok()?);
                // Shared, so that two nodes that look at once don't mislead each other.
                let unlocked = File::open(file.path()).ok()?.try_lock_shared().is_ok();
                (unlocked && node != self.node).then_some(node)
            })
            .collect()
    }

    pub fn forget(&self, node: NodeId) {
        let _ = fs::remove_file(self.folder.join(node.to_string()));
    }

    /// Shows this node as dead from now on.
    pub fn withdraw(&self) {
        let _ = self.own_file.unlock();
    }
}
