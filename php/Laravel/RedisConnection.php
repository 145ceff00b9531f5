<?php

declare(strict_types=1);

namespace Baton\Laravel;

use Baton\Support\Config;
use Baton\Support\RedisUrl;
use Baton\Support\Secret;
use Baton\Support\Text;
use Illuminate\Support\ConfigurationUrlParser;

/** @internal Reads one connection of `database.redis` as Laravel's connectors do, without connecting. */
final class RedisConnection
{
    public function __construct(private readonly string $name)
    {
    }

    /** @param array<string, string|int> $own Baton's URL options, in place of those of the connection. */
    public function url(array $own = []): Secret
    {
        [$entry, $options, $isCluster] = $this->read();
        $client = (string) config('database.redis.client', 'phpredis');
        if ($client !== 'phpredis' && $client !== 'predis') {
            throw $this->unusable('has a custom client');
        }
        $listed = array_filter($entry, is_int(...), ARRAY_FILTER_USE_KEY);
        $nodes = array_values(array_map(self::parse(...), $listed === [] ? [$entry] : $listed));
        if (in_array([], $nodes, true)) {
            throw $this->unusable('has a malformed URL');
        }
        $defaults = Config::asArray($options['parameters'] ?? []);
        $defaults = Config::asArray($defaults[$this->name] ?? $defaults);
        $first = self::filled($nodes[0] ?? []);

        if ($client === 'phpredis') {
            $settings = self::filled($options) + $first;
            // RedisCluster ignores the database that Laravel's stock config gives each node.
            return $isCluster
                ? RedisUrl::of($nodes, ['database' => null] + $settings, own: $own)
                : RedisUrl::of([$settings], $settings, own: $own);
        }
        $nodes = array_map(static fn (array $node): array => $node + ['scheme' => $defaults['scheme'] ?? null], $nodes);
        if (($options['replication'] ?? null) === 'sentinel') {
            return RedisUrl::of($nodes, $defaults, (string) ($options['service'] ?? 'mymaster'), $own);
        }
        if (count($nodes) > 1 && (($options['cluster'] ?? null) !== 'redis' || isset($options['replication']))) {
            throw $this->unusable('is sharded or replicated by Predis itself');
        }
        return RedisUrl::of($nodes, ($isCluster ? ['database' => null] : []) + $first + $defaults, own: $own);
    }

    /** Null where Baton cannot follow the connection. */
    public function database(): ?int
    {
        try {
            return RedisUrl::database($this->url());
        } catch (\InvalidArgumentException) {
            return null;
        }
    }

    public function prefix(): string
    {
        [$entry, $options] = $this->read();
        return (string) ($entry['prefix'] ?? $options['prefix'] ?? '');
    }

    /** @return array{array<array-key, mixed>, array<array-key, mixed>, bool} Its entry, its options, is it a Cluster. */
    private function read(): array
    {
        $redis = Config::asArray(config('database.redis'));
        $clusters = Config::asArray($redis['clusters'] ?? []);
        $isCluster = !isset($redis[$this->name]);
        $entry = Config::asArray($redis[$this->name] ?? $clusters[$this->name] ?? []);
        if ($entry === []) {
            throw $this->unusable('is not in config/database.php');
        }
        $options = Config::asArray($entry['options'] ?? []);
        $options += Config::asArray($isCluster ? $clusters['options'] ?? [] : []);
        $options += Config::asArray($redis['options'] ?? []);
        return [$entry, $options, $isCluster];
    }

    /** @return array<array-key, mixed> Empty for a malformed URL, since the trace of Laravel's exception shows it. */
    private static function parse(#[\SensitiveParameter] mixed $node): array
    {
        try {
            $parsed = (new ConfigurationUrlParser())->parseConfiguration(is_array($node) ? $node : (string) $node);
        } catch (\InvalidArgumentException) {
            return [];
        }
        if (in_array($parsed['driver'] ?? null, ['tcp', 'tls'], true)) {
            $parsed['scheme'] = $parsed['driver'];
        }
        return $parsed;
    }

    /**
     * @param array<array-key, mixed> $settings
     * @return array<array-key, mixed>
     */
    private static function filled(array $settings): array
    {
        return array_filter($settings, static fn (mixed $value): bool => $value !== null);
    }

    private function unusable(string $reason): \InvalidArgumentException
    {
        return new \InvalidArgumentException(sprintf(
            'Baton cannot use the Redis connection %s, which %s. Name another, or set "url" in config/baton.php.',
            Text::quote($this->name),
            $reason,
        ));
    }
}
