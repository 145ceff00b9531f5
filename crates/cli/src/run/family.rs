//! A subreaper's descendants. Each becomes its child when its own parent dies, so none can escape,
//! whichever process group or session it has moved to.

use anyhow::Result;
use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getpid};

/// As a shell reports it.
pub fn exit_status(ended: WaitStatus) -> u8 {
    match ended {
        WaitStatus::Exited(_, code) => code as u8,
        WaitStatus::Signaled(_, signal, _) => 128 + signal as u8,
        _ => 1,
    }
}

/// Returns when none is left. One that may not be killed, as under sudo, is waited for.
pub fn kill_all() -> Result<()> {
    while waitpid(None, Some(WaitPidFlag::WNOHANG)) != Err(Errno::ECHILD) {
        for child in children()? {
            let _ = kill(child, Signal::SIGKILL);
        }
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    Ok(())
}

/// `/proc/PID/stat` is `PID (name) state parent ...`.
fn children() -> Result<Vec<Pid>> {
    let own = getpid().to_string();
    let child = |entry: std::fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        (String::from_utf8_lossy(&stat).rsplit_once(')')?.1.split_whitespace().nth(1)? == own)
            .then_some(pid)
    };
    Ok(std::fs::read_dir("/proc")?.flatten().filter_map(child).collect())
}
