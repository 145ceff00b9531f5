//! `baton stats`

use std::fmt::Write;

use anyhow::Result;
use baton_core::escape;
use baton_core::monitor::{self, Counter, Histogram, Statistics};
use serde_json::{Value, json};

use crate::show;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, conflicts_with = "prometheus")]
    json: bool,
    /// In the Prometheus text format, as for node_exporter's textfile collector
    #[arg(long)]
    prometheus: bool,
}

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

pub fn print(options: &Options) -> Result<()> {
    let rows = monitor::statistics()?;
    if options.json {
        show::print(Value::from_iter(rows.iter().map(to_json)))
    } else if options.prometheus {
        show::print(prometheus(&rows)?.trim_end())
    } else if rows.is_empty() {
        show::print("No lock has been used on this host.")
    } else {
        let titles = [
            "PATTERN",
            "CLASS",
            ">TAKEN",
            ">QUEUED",
            ">TIMEOUTS",
            ">REFUSED",
            ">DEADLOCKS",
            ">LOST",
            ">RECOVERED",
            ">WAIT P50",
            ">WAIT P99",
            ">HOLD P50",
            ">HOLD P99",
        ];
        show::table(&titles, rows.iter().map(to_cells))
    }
}

fn to_cells(row: &Statistics) -> Vec<String> {
    let quantiles = [&row.wait, &row.hold]
        .map(|times| [0.5, 0.99].map(|share| show::seconds(times.quantile(share))));
    [
        &[escape(&row.pattern), row.class.name().into()],
        &row.counters.map(|count| count.to_string())[..],
        quantiles.as_flattened(),
    ]
    .concat()
}

fn to_json(row: &Statistics) -> Value {
    let times = |times: &Histogram| {
        let buckets = times
            .buckets()
            .filter(|&(_, count)| count != 0)
            .map(|(bound, count)| json!({ "upTo": bound, "count": count }));
        json!({
            "count": times.count(),
            "seconds": times.total.as_secs_f64(),
            "p50": times.quantile(0.5),
            "p99": times.quantile(0.99),
            "buckets": Value::from_iter(buckets),
        })
    };
    let names = [("class", row.class.name().into()), ("pattern", show::text(&row.pattern).into())];
    let counters = Counter::NAMES.into_iter().zip(row.counters.map(Value::from));
    Value::from_iter(
        names
            .into_iter()
            .chain(counters)
            .chain([("wait", times(&row.wait)), ("hold", times(&row.hold))]),
    )
}

fn prometheus(rows: &[Statistics]) -> Result<String> {
    // Always escaped, so that no two patterns get one label.
    let labels = |row: &Statistics| {
        format!("class=\"{}\",pattern={}", row.class.name(), Value::from(escape(&row.pattern)))
    };
    let mut out = String::new();
    for (at, (name, help)) in Counter::NAMES.into_iter().zip(HELP).enumerate() {
        writeln!(out, "# HELP baton_{name}_total {help}\n# TYPE baton_{name}_total counter")?;
        rows.iter().try_for_each(|row| {
            writeln!(out, "baton_{name}_total{{{}}} {}", labels(row), row.counters[at])
        })?;
    }
    for (at, name) in ["wait", "hold"].into_iter().enumerate() {
        writeln!(
            out,
            "# HELP baton_{name}_seconds The length of each {name}.\n# TYPE baton_{name}_seconds \
             histogram"
        )?;
        for row in rows {
            let (times, labels, mut so_far) = ([&row.wait, &row.hold][at], labels(row), 0_u64);
            for (bound, count) in times.buckets() {
                so_far = so_far.saturating_add(count);
                let bound = if bound.is_finite() { bound.to_string() } else { "+Inf".into() };
                writeln!(out, "baton_{name}_seconds_bucket{{{labels},le=\"{bound}\"}} {so_far}")?;
            }
            writeln!(out, "baton_{name}_seconds_sum{{{labels}}} {}", times.total.as_secs_f64())?;
            writeln!(out, "baton_{name}_seconds_count{{{labels}}} {so_far}")?;
        }
    }
    Ok(out)
}
