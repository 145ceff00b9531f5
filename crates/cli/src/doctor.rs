//! `baton doctor`

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::Result;
use baton_core::{Limits, Lock, Settings, Thread, quote};
use baton_redis::{Eviction, Keyspace, Primary, Url};
use nix::unistd::{Gid, Group, Uid, User, getgrouplist};

use crate::target::Target;
use crate::{php, show};

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Fine,
    Note,
    Problem,
}

#[derive(Default)]
struct Findings(Vec<(Verdict, String)>);

pub fn examine(target: &Target, settings: &Settings) -> Result<ExitCode> {
    let mut findings = Findings::default();
    let table = quote(settings.table.as_os_str().as_encoded_bytes());
    // Making the table as the wrong user could lock the right one out.
    if settings.table.symlink_metadata().is_ok() {
        findings.try_lock(
            &Lock::local(b"baton:doctor", false, Limits::default()),
            format!("This user can lock in the table {table}."),
        );
    } else {
        findings
            .add(Verdict::Note, format!("There is no table {table} yet. The first lock makes it."));
    }
    let cli = findings.extension(OsStr::new("php"));
    for fpm in fpm_binaries() {
        if let Some(own) = findings.extension(fpm.as_os_str()) {
            findings.compare(&own, cli.as_ref().unwrap_or(&own));
            pool_users(&fpm).iter().for_each(|user| findings.access(user, settings));
        }
    }
    match target.redis() {
        Some(url) => {
            if let Some(problem) = baton_redis::host_file_problem(settings) {
                let cost =
                    "Redis locks are slower when busy, and a killed holder keeps one for its TTL";
                findings.add(Verdict::Note, format!("{cost}, since {problem}."));
            }
            findings.redis(target, url)?;
        }
        None => findings
            .add(Verdict::Note, "Redis was not checked. Give --redis or BATON_REDIS.".into()),
    }
    for (verdict, text) in &findings.0 {
        show::print(format_args!("{:<8} {text}", ["ok", "note", "PROBLEM"][*verdict as usize]))?;
    }
    Ok(ExitCode::from(u8::from(findings.0.iter().any(|(verdict, _)| *verdict == Verdict::Problem))))
}

impl Findings {
    fn add(&mut self, verdict: Verdict, text: String) {
        self.0.push((verdict, text));
    }

    fn try_lock(&mut self, lock: &Lock, success: String) -> bool {
        let taken = lock.shared().and_then(|lock| {
            let guard = baton_core::acquire(&lock, Some(Duration::from_secs(1)), &Thread)?;
            guard.check(&lock).and(lock.status()).and(guard.release())
        });
        match &taken {
            Ok(()) => self.add(Verdict::Fine, success),
            Err(error) => self.add(Verdict::Problem, error.to_string()),
        }
        taken.is_ok()
    }

    fn extension(&mut self, binary: &OsStr) -> Option<BTreeMap<String, Vec<u8>>> {
        let (name, settings) = (quote(binary.as_encoded_bytes()), php::settings(binary));
        match &settings {
            None => self.add(
                Verdict::Note,
                format!("There is no {name} on the PATH, so the default settings apply."),
            ),
            Some(found) if found.is_empty() => self.add(
                Verdict::Problem,
                format!("{name} lacks the extension. Add extension=baton to its php.ini."),
            ),
            Some(_) => self.add(Verdict::Fine, format!("{name} has the extension.")),
        }
        settings.filter(|found| !found.is_empty())
    }

    fn compare(&mut self, fpm: &BTreeMap<String, Vec<u8>>, cli: &BTreeMap<String, Vec<u8>>) {
        for name in ["baton.table", "baton.group"]
            .into_iter()
            .filter(|&name| fpm.get(name) != cli.get(name))
        {
            let [fpm, cli] =
                [fpm, cli].map(|settings| quote(settings.get(name).cloned().unwrap_or_default()));
            self.add(
                Verdict::Problem,
                format!(
                    "{name} is {fpm} for FPM and {cli} for the CLI. Make them equal, or they may \
                     not share locks."
                ),
            );
        }
    }

    fn access(&mut self, name: &str, settings: &Settings) {
        let Ok(Some(user)) = User::from_name(name) else { return };
        let groups = std::ffi::CString::new(name)
            .ok()
            .and_then(|name| getgrouplist(&name, user.gid).ok())
            .unwrap_or_default();
        let wanted = settings.group.as_deref().and_then(|group| {
            group
                .parse()
                .ok()
                .map(Gid::from_raw)
                .or_else(|| Some(Group::from_name(group).ok()??.gid))
        });
        let can_open = |table: std::fs::Metadata| {
            Uid::from_raw(table.uid()) == user.uid
                || (table.mode() & 0o060 == 0o060 && groups.contains(&Gid::from_raw(table.gid())))
        };
        let (name, group) = (quote(name), quote(settings.group.clone().unwrap_or_default()));
        let problem = match wanted {
            _ if user.uid.is_root() => None,
            None => Some(format!(
                "baton.group names no group, so a table that root makes locks FPM's user {name} \
                 out. Set it to that user's group."
            )),
            Some(wanted) if !groups.contains(&wanted) => Some(format!(
                "FPM's user {name} is not in baton.group {group}. Add it, and restart FPM."
            )),
            Some(_) if !settings.table.metadata().map_or(true, can_open) => Some(format!(
                "FPM's user {name} may not open the table. Give it to group {group}, with mode \
                 660."
            )),
            Some(_) => None,
        };
        match problem {
            Some(problem) => self.add(Verdict::Problem, problem),
            None => self.add(Verdict::Fine, format!("FPM's user {name} can share the table.")),
        }
    }

    fn redis(&mut self, target: &Target, url: Url) -> Result<()> {
        let keyspace = Keyspace::new(url, target.prefix(), Duration::ZERO);
        let primaries = match keyspace.and_then(|keyspace| keyspace.primaries()) {
            Ok(primaries) => primaries,
            Err(error) => {
                self.add(Verdict::Problem, error.to_string());
                return Ok(());
            }
        };
        primaries.iter().for_each(|primary| self.primary(primary));
        if primaries.iter().all(|primary| primary.refusal.is_none()) {
            let name = OsStr::new("baton:doctor");
            let lock = target.lock(name, Duration::from_secs(5), Limits::default())?;
            self.try_lock(&lock, "Redis grants, renews and releases a lock.".into());
        }
        Ok(())
    }

    fn primary(&mut self, primary: &Primary) {
        let Primary { address, refusal, eviction, pins_keys, notifies, replicas } = primary;
        let (verdict, eviction) = match (eviction, pins_keys) {
            (Eviction::None, _) => (Verdict::Fine, "evicts no keys."),
            (_, false) => (Verdict::Note, "may evict a held lock, as allow_eviction accepts."),
            (Eviction::Unknown, _) => (
                Verdict::Note,
                "hides its eviction policy. Locks hold unless that is allkeys-*. Allow +info to have it checked.",
            ),
            _ => (Verdict::Fine, "evicts only keys with a TTL, so locks there have none."),
        };
        match refusal {
            Some(refusal) => self.add(Verdict::Problem, format!("{refusal}.")),
            None => self.add(verdict, format!("{address} {eviction}")),
        }
        match notifies {
            true => self.add(Verdict::Fine, format!("{address} notifies waiters.")),
            false => self.add(
                Verdict::Note,
                format!(
                    "{address} cannot notify waiters, so they poll. If an ACL is the cause, allow \
                     +hello +subscribe +publish +pubsub and, from Redis 6.2 on, &baton:wake:*."
                ),
            ),
        }
        match replicas {
            0 => self.add(
                Verdict::Note,
                format!(
                    "{address} needs no replica for a grant. If it fails, held locks can be lost."
                ),
            ),
            _ => self.add(
                Verdict::Fine,
                format!("{address} grants no lock before {replicas} replica(s) have it."),
            ),
        }
    }
}

fn fpm_binaries() -> BTreeSet<PathBuf> {
    let mut path = std::env::var_os("PATH").unwrap_or_default();
    path.push(":/usr/sbin:/usr/local/sbin");
    let entries = std::env::split_paths(&path)
        .filter_map(|directory| directory.read_dir().ok())
        .flatten()
        .flatten();
    let is_fpm = |name: OsString| name.as_encoded_bytes().starts_with(b"php-fpm");
    entries
        .filter(|entry| is_fpm(entry.file_name()))
        .filter_map(|entry| entry.path().canonicalize().ok())
        .collect()
}

/// `-tt` prints the configuration, with a line `user = name` for each pool.
fn pool_users(fpm: &PathBuf) -> BTreeSet<String> {
    let dump =
        Command::new(fpm).arg("-tt").output().map(|output| output.stderr).unwrap_or_default();
    let user = |line: &str| Some(line.split_once("\tuser = ")?.1.trim().to_owned());
    String::from_utf8_lossy(&dump).lines().filter_map(user).collect()
}
