//! Places where SQLite loses data without an error. Only Linux shows them.

use std::path::{Path, PathBuf};

/// The log's index is shared memory, and two machines cannot share that.
const NETWORK_FILE_SYSTEMS: [&str; 11] = [
    "nfs",
    "nfs4",
    "cifs",
    "smb3",
    "ceph",
    "lustre",
    "fuse.glusterfs",
    "fuse.sshfs",
    "fuse.s3fs",
    "fuse.gcsfuse",
    "fuse.rclone",
];

/// Why the file at this canonical path is not safe there, and the fix.
pub(super) fn risk(path: &Path) -> Option<String> {
    risk_among(&String::from_utf8_lossy(&std::fs::read("/proc/self/mountinfo").ok()?), path)
}

fn risk_among(mounts: &str, path: &Path) -> Option<String> {
    let above = mounts.lines().filter_map(mount).filter(|(point, _)| path.starts_with(point));
    // Of two mounts at one point, the later hides the earlier.
    let (point, kind) = above.max_by_key(|(point, _)| point.as_os_str().len())?;
    if point == path {
        let fault = "only the file is mounted, so the log beside it is lost with the container";
        return Some(format!("{fault}. Mount its directory"));
    }
    NETWORK_FILE_SYSTEMS.contains(&kind).then(|| {
        format!("it is on a network file system ({kind}), which can corrupt it. Use a local disk")
    })
}

/// The mount point and the file system's type, in a line as `proc_pid_mountinfo(5)` describes it.
fn mount(line: &str) -> Option<(PathBuf, &str)> {
    let (before, after) = line.split_once(" - ")?;
    let point = before.split(' ').nth(4)?.replace(r"\040", " ").replace(r"\134", r"\");
    Some((point.into(), after.split(' ').next()?))
}

#[cfg(test)]
mod tests {
    const MOUNTS: &str = r"21 1 254:0 / / rw - ext4 /dev/vda rw
30 21 0:41 / /mnt/our\040share rw shared:9 - nfs4 files:/share rw
31 30 0:42 / /mnt/our\040share/local rw - tmpfs none rw
32 21 254:0 /srv/a.db /data/a.db rw - ext4 /dev/vda rw";

    #[test]
    fn the_nearest_mount_decides() {
        let risk = |path: &str| super::risk_among(MOUNTS, path.as_ref()).unwrap_or_default();
        assert!(risk("/mnt/our share/a.db").contains("nfs4"));
        assert!(risk("/data/a.db").contains("Mount its directory"));
        for safe in ["/mnt/our share/local/a.db", "/mnt/our shared/a.db", "/data/a.db2"] {
            assert_eq!(risk(safe), "", "{safe}");
        }
    }
}
