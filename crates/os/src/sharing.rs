//! Opening a file to the users of `baton.group`.

use std::os::fd::AsFd;

use nix::unistd::{Group, Uid, User};
use rustix::fs::{Gid, Mode};

use crate::{Failure, quote};

/// Lets `group`, a name or a number, read and write `file`, whatever the umask.
pub fn share(file: impl AsFd, group: &str) -> Result<(), Failure> {
    let named = || Group::from_name(group).ok().flatten().map(|found| found.gid.as_raw());
    let gid =
        group.parse().ok().filter(|&gid| gid != u32::MAX).or_else(named).ok_or_else(|| {
            Failure::Lasting(format!("baton.group is {}, and there is no such group", quote(group)))
        })?;
    rustix::fs::fchown(&file, None, Some(Gid::from_raw(gid)))
        .and_then(|()| rustix::fs::fchmod(&file, Mode::from_raw_mode(0o660)))
        .map_err(|cause| {
            let (group, user) = (quote(group), user_name(Uid::effective().as_raw()));
            Failure::Lasting(format!(
                "{user} cannot give files to baton.group {group} ({cause}). Add the user to that \
                 group"
            ))
        })
}

/// `user "www-data"`, for a message.
pub fn user_name(uid: u32) -> String {
    match User::from_uid(Uid::from_raw(uid)) {
        Ok(Some(user)) => format!("user {}", quote(user.name)),
        _ => format!("user {uid}"),
    }
}
