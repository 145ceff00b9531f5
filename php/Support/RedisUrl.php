<?php

declare(strict_types=1);

namespace Baton\Support;

/** @internal Spells phpredis and Predis settings as a URL. It throws nothing: the extension judges the result. */
final class RedisUrl
{
    /** Baton's own options, which the framework's client ignores. */
    private const OWN = ['replicas', 'allow_eviction', 'proxy'];
    private const TLS_VALUES = [
        'cafile', 'capath', 'local_cert', 'local_pk', 'passphrase', 'peer_name', 'verify_depth', 'ciphers',
        'security_level',
    ];

    /**
     * @param list<array<array-key, mixed>> $nodes A server, seeds or Sentinels, with `host`, `port`, `scheme`, `path`.
     * @param array<array-key, mixed> $settings With `username`, `password`, `database`, `ssl` or `context`.
     * @param string|null $service The name under which Sentinels know the primary.
     * @param array<string, string|int> $own Baton's own options, in place of those in the settings.
     */
    public static function of(
        #[\SensitiveParameter] array $nodes,
        #[\SensitiveParameter] array $settings,
        ?string $service = null,
        array $own = [],
    ): Secret {
        $context = Config::asArray($settings['context'] ?? []);
        $tls = Config::asArray($context['stream'] ?? $context['ssl'] ?? array_diff_key($context, ['auth' => 0]));
        // phpredis speaks TLS whenever it has stream options; Predis goes by the scheme alone.
        $isTls = $tls !== [];
        $tls += Config::asArray($settings['ssl'] ?? []);

        [$hosts, $socket] = [[], null];
        foreach ($nodes as $node) {
            $parts = explode('://', (string) ($node['host'] ?? '127.0.0.1'), 2);
            $host = $parts[1] ?? $parts[0];
            $scheme = strtolower(isset($parts[1]) ? $parts[0] : (string) ($node['scheme'] ?? ''));
            $isTls = $isTls || preg_match('/^(tls|ssl|rediss)/', $scheme) === 1;
            if ($scheme === 'unix' || str_starts_with($host, '/')) {
                $socket = (string) ($node['path'] ?? $host);
            }
            $port = (int) ($node['port'] ?? 0);
            $hosts[] = (substr_count($host, ':') > 1 ? '[' . trim($host, '[]') . ']' : $host) . ($port ? ":$port" : '');
        }

        $query = self::credentials($settings, $context) + ['database' => $settings['database'] ?? null];
        if ($service !== null) {
            $sentinel = self::credentials($nodes[0] ?? [], []);
            $query += ['service' => $service];
            $query += ['sentinel_username' => $sentinel['username'], 'sentinel_password' => $sentinel['password']];
        }
        $query += ($isTls ? self::tls($tls) : []) + array_intersect_key($settings, array_flip(self::OWN));
        $query = array_filter($own + $query, static fn (mixed $value): bool => $value !== '' && $value !== false);
        $location = $socket === null
            ? ($isTls ? 'rediss' : 'redis') . ($service === null ? '' : '+sentinel') . '://' . implode(',', $hosts)
            : 'unix://' . str_replace('%2F', '/', rawurlencode($socket));
        return new Secret(rtrim("$location?" . http_build_query($query, '', '&', PHP_QUERY_RFC3986), '?'));
    }

    /** Of a URL from of(). */
    public static function database(Secret $url): int
    {
        $found = [];
        return preg_match('/[?&]database=(\d+)/', $url->reveal(), $found) === 1 ? (int) $found[1] : 0;
    }

    /**
     * @param array<array-key, mixed> $context PHP's SSL context options.
     * @return array<array-key, mixed>
     */
    private static function tls(#[\SensitiveParameter] array $context): array
    {
        $fingerprints = array_filter(Config::asArray($context['peer_fingerprint'] ?? []), is_string(...));
        return array_intersect_key($context, array_flip(self::TLS_VALUES)) + [
            'verify_peer' => (int) boolval($context['verify_peer'] ?? true),
            'verify_peer_name' => (int) boolval($context['verify_peer_name'] ?? true),
            'allow_self_signed' => (int) boolval($context['allow_self_signed'] ?? false),
            'peer_fingerprint' => implode(',', $fingerprints),
        ];
    }

    /**
     * phpredis takes a password, or an array with the user name too.
     *
     * @param array<array-key, mixed> $settings
     * @param array<array-key, mixed> $context
     * @return array{username: mixed, password: mixed}
     */
    private static function credentials(array $settings, array $context): array
    {
        $auth = Config::asArray(($settings['password'] ?? '') === '' ? $context['auth'] ?? [] : $settings['password']);
        return [
            'username' => $auth['user'] ?? (count($auth) > 1 ? $auth[0] ?? null : $settings['username'] ?? null),
            'password' => $auth['pass'] ?? $auth[1] ?? $auth[0] ?? null,
        ];
    }
}
