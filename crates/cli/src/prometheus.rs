//! `baton stats --prometheus`

use std::collections::BTreeMap;
use std::fmt::Write;

use anyhow::Result;
use baton_core::escape;
use baton_core::monitor::{self, Class, Counter, Statistics, Status};
use serde_json::Value;

use crate::target::Target;

/// In the order of `Counter::NAMES`.
const HELP: [&str; 7] = [
    "Locks that were granted.",
    "Locks that were granted after a wait.",
    "Waits that ran out of time.",
    "Tries of a busy lock, full queues and outages.",
    "Requests that were refused as deadlocks.",
    "Holds that ended before their release.",
    "Locks that were taken back from dead holders.",
];
const GAUGES: [(&str, &str); 3] = [
    ("holders", "Claims that are held now."),
    ("waiters", "Requests that wait now, at the name that blocks them."),
    ("oldest_hold_seconds", "The age of the oldest hold. A lease counts while it is awaited."),
];

/// Always escaped, so that no two texts get one label.
fn label(text: &[u8]) -> Value {
    Value::from(escape(text))
}

fn labels(class: Class, pattern: &[u8]) -> String {
    format!("class=\"{}\",pattern={}", class.name(), label(pattern))
}

pub fn metrics(target: &Target, rows: &[Statistics]) -> Result<String> {
    let mut out = String::new();
    counters(&mut out, rows)?;
    histograms(&mut out, rows)?;
    gauges(&mut out, target)?;
    Ok(out)
}

fn counters(out: &mut String, rows: &[Statistics]) -> Result<()> {
    for (at, (name, help)) in Counter::NAMES.into_iter().zip(HELP).enumerate() {
        writeln!(out, "# HELP baton_{name}_total {help}\n# TYPE baton_{name}_total counter")?;
        for row in rows {
            let labels = labels(row.class, &row.pattern);
            writeln!(out, "baton_{name}_total{{{labels}}} {}", row.counters[at])?;
        }
    }
    Ok(())
}

fn histograms(out: &mut String, rows: &[Statistics]) -> Result<()> {
    for (at, name) in ["wait", "hold"].into_iter().enumerate() {
        writeln!(out, "# HELP baton_{name}_seconds The length of each {name}.")?;
        writeln!(out, "# TYPE baton_{name}_seconds histogram")?;
        for row in rows {
            let (times, labels) = ([&row.wait, &row.hold][at], labels(row.class, &row.pattern));
            let mut so_far = 0_u64;
            for (bound, count) in times.buckets() {
                so_far = so_far.saturating_add(count);
                let bound = if bound.is_finite() { bound.to_string() } else { "+Inf".into() };
                writeln!(out, "baton_{name}_seconds_bucket{{{labels},le=\"{bound}\"}} {so_far}")?;
            }
            writeln!(out, "baton_{name}_seconds_sum{{{labels}}} {}", times.total.as_secs_f64())?;
            writeln!(out, "baton_{name}_seconds_count{{{labels}}} {so_far}")?;
        }
    }
    Ok(())
}

/// An outage of Redis is a figure too, and must not take the others with it.
fn gauges(out: &mut String, target: &Target) -> Result<()> {
    let mut series = BTreeMap::<_, [f64; 3]>::new();
    let mut add = |class, more: &str, lock: &Status| {
        let labels = labels(class, &monitor::pattern_of(&lock.name)) + more;
        let [holders, waiters, oldest] = series.entry(labels).or_default();
        *holders += lock.holders.len() as f64;
        *waiters += lock.blocked as f64;
        let times = lock.holders.iter().filter(|it| lock.is_notable(it)).filter_map(|it| it.time());
        *oldest = oldest.max(times.max().unwrap_or_default().as_secs_f64());
    };
    monitor::locks(None)?.iter().for_each(|lock| add(Class::Local, "", lock));
    if target.redis().is_some() {
        let found = target.locks().inspect_err(|error| eprintln!("baton: {error}"));
        for it in found.iter().flatten() {
            let prefix = label(it.prefix.as_deref().unwrap_or_default());
            add(Class::Redis, &format!(",prefix={prefix}"), &it.lock);
        }
        let is_up = found.is_ok() && target.has_seen_all();
        writeln!(out, "# HELP baton_redis_up Whether all locks on Redis could be listed.")?;
        writeln!(out, "# TYPE baton_redis_up gauge\nbaton_redis_up {}", u8::from(is_up))?;
    }
    for (at, (name, help)) in GAUGES.into_iter().enumerate() {
        writeln!(out, "# HELP baton_{name} {help}\n# TYPE baton_{name} gauge")?;
        for (labels, values) in &series {
            writeln!(out, "baton_{name}{{{labels}}} {}", values[at])?;
        }
    }
    Ok(())
}
