//! A subreaper's descendants. Each becomes its child when its own parent dies, so none can escape,
//! whichever process group or session it has moved to.

use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpid};
use rustix::process::{WaitId, WaitIdOptions, WaitOptions, wait};

/// Reaps children until `pid` is among them, and returns its status as a shell reports it.
pub fn exit_status(pid: Pid) -> Option<u8> {
    let mut ended = std::iter::from_fn(|| wait(WaitOptions::NOHANG).ok().flatten());
    let (_, status) = ended.find(|(child, _)| child.as_raw_nonzero().get() == pid.as_raw())?;
    Some(status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal))? as u8)
}

/// Returns when none but the `spared` is left. One that may not be killed, as under sudo, is
/// waited for.
pub fn kill_all(spared: &[Pid]) -> Result<()> {
    loop {
        while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
        let mut doomed = children()?;
        doomed.retain(|child| !spared.contains(child));
        if doomed.is_empty() {
            return Ok(());
        }
        for child in doomed {
            let _ = kill(child, Signal::SIGKILL);
        }
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
}

/// `/proc/PID/stat` is `PID (name) state parent ...`.
pub fn children() -> Result<Vec<Pid>> {
    if rustix::process::waitid(
        WaitId::All,
        WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT,
    )
    .is_err()
    {
        return Ok(Vec::new());
    }
    let own = getpid().to_string();
    let child = |entry: std::fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        (String::from_utf8_lossy(&stat).rsplit_once(')')?.1.split_whitespace().nth(1)? == own)
            .then_some(pid)
    };
    Ok(std::fs::read_dir("/proc")?.flatten().filter_map(child).collect())
}
