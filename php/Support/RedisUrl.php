<?php

declare(strict_types=1);

namespace Baton\Support;

/** @internal Spells phpredis and Predis settings as a URL. It throws nothing: the extension judges the result. */
final class RedisUrl
{
    private const TLS_FILES_AND_NAMES = ['cafile', 'local_cert', 'local_pk', 'peer_name'];

    /**
     * @param list<array<array-key, mixed>> $nodes A server, seeds or Sentinels, with `host`, `port`, `scheme`, `path`.
     * @param array<array-key, mixed> $settings With `username`, `password`, `database`, `ssl` or `context`.
     * @param string|null $service The name under which Sentinels know the primary.
     */
    public static function of(
        #[\SensitiveParameter] array $nodes,
        #[\SensitiveParameter] array $settings,
        ?string $service = null,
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
        if ($isTls) {
            $query += array_intersect_key($tls, array_flip(self::TLS_FILES_AND_NAMES));
            $query += boolval($tls['verify_peer'] ?? true) ? [] : ['verify_peer' => 0];
        }
        $query = array_filter($query, static fn (mixed $value): bool => $value !== '' && $value !== false);
        $location = $socket === null
            ? ($isTls ? 'rediss' : 'redis') . ($service === null ? '' : '+sentinel') . '://' . implode(',', $hosts)
            : 'unix://' . str_replace('%2F', '/', rawurlencode($socket));
        return new Secret(rtrim("$location?" . http_build_query($query, '', '&', PHP_QUERY_RFC3986), '?'));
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
