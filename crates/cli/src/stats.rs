//! `baton stats`

use anyhow::Result;
use baton_core::escape;
use baton_core::monitor::{self, Counter, Histogram, Statistics};
use serde_json::{Value, json};

use crate::target::Target;
use crate::{prometheus, show};

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, conflicts_with = "prometheus")]
    json: bool,
    /// In the Prometheus text format, as for node_exporter's textfile collector
    #[arg(long)]
    prometheus: bool,
}

pub fn print(target: &Target, options: &Options) -> Result<()> {
    let rows = monitor::statistics()?;
    if options.json {
        show::print(Value::from_iter(rows.iter().map(to_json)))
    } else if options.prometheus {
        show::print(prometheus::metrics(target, &rows)?.trim_end())
    } else if rows.is_empty() {
        show::print(format_args!("No lock has been used on this host, by {}.", target.table()))
    } else {
        show::print(format_args!("The processes of this host alone, by {}:", target.table()))?;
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
