//! Grouping names, so that statistics have a row for `goods:*` and not one for each id.

use smallvec::SmallVec;

pub const MOST_BYTES: usize = 104;
/// A longer word is taken for a token or a hash.
const LONGEST_WORD: usize = 24;

pub type Pattern = SmallVec<u8, { MOST_BYTES + 8 }>;

/// `name` with a `*` for each word that looks like an id, and for each e-mail address.
pub fn of(name: &[u8]) -> Pattern {
    let mut pattern = Pattern::new();
    let mut rest = name;
    while let Some(&first) = rest.first() {
        if pattern.len() + 1 < MOST_BYTES
            && pattern.last().is_none_or(|last| b":/".contains(last))
            && let Some(level) = rest.split(|byte| b":/".contains(byte)).next()
            && level.contains(&b'@')
        {
            pattern.push(b'*');
            rest = &rest[level.len()..];
            continue;
        }
        let (word, after) = rest
            .split_at(rest.iter().take_while(|byte| byte.is_ascii_alphanumeric()).count().max(1));
        rest = after;
        if pattern.len() + word.len().min(LONGEST_WORD) >= MOST_BYTES {
            pattern.push(b'*');
            break;
        } else if word.len() <= LONGEST_WORD && !word.iter().any(u8::is_ascii_digit) {
            if word.len() == 1 { pattern.push(first) } else { pattern.extend(word) }
        } else if pattern.ends_with(b"*-") {
            pattern.pop();
        } else {
            pattern.push(b'*');
        }
    }
    pattern
}

/// What stands for `pattern` once too many like it have rows, as when ids are words: its first
/// part after the namespace, or a file's directory.
pub fn family(pattern: &[u8]) -> Pattern {
    let end = match pattern.starts_with(b"/") {
        true => pattern.iter().rposition(|&byte| byte == b'/'),
        false => {
            let top = pattern.split(|&byte| byte == b':').next().unwrap_or_default();
            let namespace = top.iter().rposition(|&byte| byte == b'/');
            let start = namespace.unwrap_or(0);
            let end = pattern[start..].iter().position(|byte| b":_-.".contains(byte));
            end.map(|end| start + end).or(namespace)
        }
    };
    [&pattern[..end.map_or(0, |end| end + 1)], b"*"].concat().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_become_stars() {
        for (name, pattern, its_family) in [
            ("goods:3", "goods:*", "goods:*"),
            ("jy:order:77:goods:a1", "jy:order:*:goods:*", "jy:*"),
            ("pay_0b9e4a52-77c1-4f0e-9d3c-1f2e3d4c5b6a", "pay_*", "pay_*"),
            ("cron:invoices", "cron:invoices", "cron:*"),
            ("库存:5", "库存:*", "库存:*"),
            ("/run/shop/goods-3.lock", "/run/shop/goods-*.lock", "/run/shop/*"),
            (
                "my-shop/live/cart:ann.lee@x.example:7",
                "my-shop/live/cart:*:*",
                "my-shop/live/cart:*",
            ),
            ("my-shop/live/nightly", "my-shop/live/nightly", "my-shop/live/*"),
            ("nightly", "nightly", "*"),
        ] {
            assert_eq!(of(name.as_bytes()).as_slice(), pattern.as_bytes());
            assert_eq!(family(pattern.as_bytes()).as_slice(), its_family.as_bytes());
        }
        assert!(of(&b"a:".repeat(512)).len() <= MOST_BYTES);
    }
}
