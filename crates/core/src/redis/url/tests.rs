use proptest::prelude::*;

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
        ("redis://host?timeout=NaN", "seconds"),
        ("redis+sentinel://host", "name the primary"),
        ("unix://run/redis.sock", "unix:///"),
    ] {
        let message = Endpoint::parse(url.as_bytes()).err().expect(url).to_string();
        assert!(message.contains(cause) && !message.contains("hunter2"), "{url}: {message}");
    }
}

proptest! {
    #[test]
    fn no_text_breaks_the_parser(url in r"(rediss?(\+sentinel)?|unix):/{0,3}([a-c0-9é%@:/?&=,.#\[\]]|timeout=|db=|\PC){0,30}") {
        if let Ok(endpoint) = Endpoint::parse(url.as_bytes()) {
            prop_assert!(!endpoint.addresses.is_empty());
        }
    }

    #[test]
    fn any_encoded_password_comes_out_whole(password in proptest::collection::vec(any::<u8>(), 1..40)) {
        let encoded = percent_encoding::percent_encode(&password, percent_encoding::NON_ALPHANUMERIC);
        prop_assert_eq!(parse(&format!("redis://:{encoded}@host")).credentials.password, Some(password));
    }
}
