use fastrand::Rng;
use model::setting;
use proptest::prelude::{any, prop_assert_eq, proptest};

use super::*;

fn parse(url: &str) -> Endpoint {
    Endpoint::parse(url.as_bytes()).unwrap_or_else(|error| panic!("{url}: {error}"))
}

fn addresses(url: &str) -> Vec<String> {
    parse(url).addresses.iter().map(Address::to_string).collect()
}

#[test]
fn hosts_and_ports_are_read_as_people_write_them() {
    assert_eq!(addresses(" REDIS://Cache.local/\r\n"), ["cache.local:6379"]);
    assert_eq!(addresses("tcp://127.0.0.1:"), ["127.0.0.1:6379"]);
    assert_eq!(addresses("redis://[0:0::A]:1"), ["[0:0::a]:1"]);
    assert_eq!(addresses("valkey://[::1]"), ["[::1]:6379"]);
    assert_eq!(addresses("redis+cluster://a:7000, [::1]:7001"), ["a:7000", "[::1]:7001"]);
    assert_eq!(addresses("redis+sentinel://a,b:1/shop/2"), ["a:26379", "b:1"]);
    for url in ["unix:///run/r.sock", "unix:/run/r.sock?db=1", "redis://:pw@/run/r.sock"] {
        assert_eq!(addresses(url), ["\"/run/r.sock\""]);
    }
}

#[test]
fn passwords_may_be_encoded_or_not() {
    for (written, meant) in [
        ("p@ss#w/o?rd", "p@ss#w/o?rd"),
        ("p%40ss", "p@ss"),
        ("100%", "100%"),
        ("a%zz%40", "a%zz%40"),
        ("a:b+c", "a:b+c"),
    ] {
        let endpoint = parse(&format!("redis://shop:{written}@host/3"));
        assert_eq!(endpoint.credentials.password.unwrap(), meant.as_bytes());
        assert_eq!(endpoint.credentials.username.unwrap(), b"shop");
        assert_eq!(endpoint.database, 3);
    }
    assert!(parse("redis://secret@host") == parse("redis://host?password=secret"));
    assert!(parse("redis://:@host") == parse("redis://host"));
}

#[test]
fn options_may_be_spelt_with_capitals_and_dashes() {
    assert!(parse("redis://host?Allow-Eviction=On").allows_eviction);
    assert!(parse("redis://host?REPLICAS=Optional").replicas == Acknowledgement::Optional);
}

#[test]
fn a_malformed_url_gets_its_cause_and_keeps_its_secret() {
    for (url, cause) in [
        ("", "must start with"),
        ("hunter2", "must start with"),
        ("\"redis://:hunter2@host\"", "must start with"),
        ("redis://:hunter2@", "host name"),
        ("redis://shop:hunter2", "an @ after its password"),
        ("redis://:hunter2@::1", "brackets"),
        ("redis://host:99999", "port"),
        ("redis://host/hunter2", "whole number"),
        ("redis://host?password=hunter2@x", "%40"),
        ("redis://host?password=a&hunter2", "unknown option"),
        ("redis://host?cafile=/ca.pem", "rediss://"),
        ("rediss://host?cafile=/ca.pem?password=hunter2", "write &"),
        ("rediss://host?local_pk=/me.key;passphrase=hunter2", "write &"),
        ("redis://host?replicas=hunter2", "optional"),
        ("redis://host?timeout=NaN", "seconds"),
        ("redis+sentinel://host", "name the primary"),
        ("unix://run/redis.sock", "unix:///"),
    ] {
        let message = Endpoint::parse(url.as_bytes()).err().expect(url).to_string();
        assert!(message.contains(cause) && !message.contains("hunter2"), "{url}: {message}");
    }
}

const SAMPLES: [&str; 6] = [
    "redis://shop:p%40ss@cache.local:6380/3?timeout=0.5&replicas=1",
    "rediss://[::1]:6379?cafile=/ca.pem&verify_peer=0&peer_name=x",
    "redis+sentinel://a,b:26380/shop/2?sentinel_password=x",
    "valkey+cluster://a:7000, [::1]:7001",
    "unix:///run/r.sock?db=1&auth=x",
    " tcp://:pw@127.0.0.1/\r\n",
];
const PIECES: [&str; 14] = [
    "%",
    "%4",
    "%ff",
    "%00",
    "é",
    "İ",
    "\u{2003}",
    "://",
    "NaN",
    "1e400",
    "-1",
    "4294967296",
    "+unix",
    "[::]",
];

/// A valid URL after a few cuts, repeats and insertions.
fn mangled(rng: &mut Rng) -> Vec<u8> {
    let mut url = Vec::from(rng.choice(SAMPLES).unwrap());
    for _ in 0..rng.u8(1..6) {
        let start = rng.usize(..=url.len());
        let end = url.len().min(start + rng.usize(..8));
        let inserted = match rng.u8(..7) {
            0 => Vec::new(),
            1 => vec![rng.u8(..)],
            2 => vec![rng.choice(*b":/@?&=,.#[]+ \n\0").unwrap()],
            3 => rng.choice(PIECES).unwrap().into(),
            4 => format!(
                "{}{}=",
                rng.choice(['?', '&']).unwrap(),
                rng.choice(Vec::from_iter(options())).unwrap()
            )
            .into(),
            5 => url[start..end].repeat(1 << rng.u8(..9)),
            _ => url[rng.usize(..=start)..start].into(),
        };
        url.splice(start..if rng.bool() { start } else { end }, inserted);
    }
    url
}

#[test]
fn no_bytes_break_the_parser_or_reach_its_messages() {
    let (first, cases) = (setting("BATON_SEED", 0), 100 * setting("BATON_CASES", 300));
    let (mut accepted, mut messages) = (0, std::collections::HashSet::new());
    for seed in first..first + cases {
        let url = mangled(&mut Rng::with_seed(seed));
        let parsed = std::panic::catch_unwind(|| Endpoint::parse(&url).map(|it| it.addresses));
        match parsed.unwrap_or_else(|_| panic!("Replay with BATON_SEED={seed} BATON_CASES=1")) {
            Ok(addresses) => {
                let shown = Vec::from_iter(addresses.iter().map(Address::to_string)).join(",");
                assert!(!shown.is_empty() && !shown.contains(char::is_control), "seed {seed}");
                accepted += 1;
            }
            Err(error) => _ = messages.insert(error.to_string()),
        }
    }
    // Messages that quoted any of the URL would be far more.
    assert!(accepted > 0 && messages.len() < 60, "{messages:?}");
    println!(
        "{cases} URLs: {accepted} accepted, the others refused with {} messages",
        messages.len()
    );
}

proptest! {
    #[test]
    fn any_encoded_password_comes_out_whole(password in proptest::collection::vec(any::<u8>(), 1..40)) {
        let encoded = percent_encoding::percent_encode(&password, percent_encoding::NON_ALPHANUMERIC);
        prop_assert_eq!(parse(&format!("redis://:{encoded}@host")).credentials.password, Some(password));
    }
}

#[test]
fn a_symfony_dsn_means_what_it_does_there() {
    let same = [
        ("redis://h?dbindex=3&lazy=true&persistent=1&class=%5CRedis", "redis://h/3"),
        ("redis://h/3?dbindex=3&timeout=0&read_timeout=-1&retry_interval=2", "redis://h/3"),
        ("redis://h?read_timeout=5&timeout=1.5&tcp_keepalive=10", "redis://h?timeout=5"),
        ("redis://h?auth[]=me&auth[]=p%40ss", "redis://me:p@ss@h"),
        ("redis://me:@h?auth=pass", "redis://me:pass@h"),
        ("redis://pass@/run/redis.sock/2", "unix://:pass@/run/redis.sock?db=2"),
        ("redis:?host[/run/Redis-1.sock:]&dbindex=2", "unix:///run/Redis-1.sock?db=2"),
        ("redis:?host%5Bmy-host%3A7000%5D", "redis://my-host:7000"),
        ("redis:?host[a:7000]&host[b]&redis_cluster=1&failover=slaves", "redis://a:7000,b"),
        ("valkeys://h?ssl[verify_peer]=false&ssl[SNI_enabled]=1", "rediss://h?verify_peer=0"),
        (
            "redis:me:pass@?host[a:26379]&host[b:26379]&redis_sentinel=main&auth=watch&dbindex=1",
            "redis+sentinel://me:pass@a,b/main/1?sentinel_password=watch",
        ),
        (
            "redis://a:26379?sentinel=main&auth=both",
            "redis+sentinel://:both@a/main?sentinel_password=both",
        ),
    ];
    for (dsn, url) in same {
        let [theirs, ours] = [dsn, url].map(|it| Endpoint::parse(it.as_bytes()).unwrap());
        assert!(theirs == ours, "{dsn}");
    }
    let refused = [
        ("redis:?host[a]&host[b]", "separate servers"),
        ("redis://a?host[b]&redis_cluster=0", "separate servers"),
        ("redis://h/1?dbindex=2", "another in dbindex"),
        ("redis:?lazy=1", "needs a host"),
        ("redis:/:secret@h?timeout=1", "must start with"),
        ("redis://h?auth[]=me&auth[]=p@ss", "write it as %40"),
        ("redis://h?ssl[cafile]=/ca.pem", "rediss://"),
    ];
    for (dsn, reason) in refused {
        let error = Endpoint::parse(dsn.as_bytes()).err().expect(dsn).to_string();
        assert!(error.contains(reason), "{dsn}: {error}");
    }
}
