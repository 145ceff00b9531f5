<?php

declare(strict_types=1);

namespace Baton\Support;

/** @internal The checked settings of a Locks. Numbers and flags may be strings, as from the environment. */
final class Config
{
    private const KEYS = [
        'driver', 'namespace', 'timeout', 'max_waiters', 'retries', 'fair', 'directory', 'url', 'prefix', 'ttl',
        'max_hold', 'connection', 'rules', 'hold_in_transactions',
    ];

    public readonly string $driver;
    public readonly string $namespace;
    public readonly ?float $timeout;
    public readonly ?int $maxWaiters;
    public readonly int $retries;
    public readonly bool $fair;
    public readonly string $directory;
    public readonly Secret $url;
    public readonly string $prefix;
    public readonly float $ttl;
    public readonly ?float $maxHold;
    /** @var Secret<\PDO|(\Closure(): \PDO)>|null */
    public readonly ?Secret $connection;
    public readonly bool $holdInTransactions;
    /** @var array<array-key, Rule> */
    public readonly array $rules;

    /** @param array<array-key, mixed> $values */
    public function __construct(#[\SensitiveParameter] array $values)
    {
        foreach (array_diff(array_keys($values), self::KEYS) as $key) {
            throw self::invalid($key, 'does not exist. The settings are ' . implode(', ', self::KEYS));
        }
        $this->driver = self::text($values, 'driver') ?: 'local';
        $this->namespace = self::text($values, 'namespace') ?? '';
        $this->timeout = self::seconds($values, 'timeout');
        $this->maxWaiters = self::count($values, 'max_waiters');
        $this->retries = self::count($values, 'retries') ?? 0;
        $this->fair = self::flag($values, 'fair') ?? false;
        $this->directory = self::text($values, 'directory') ?? '';
        $this->url = self::secret($values['url'] ?? null);
        $this->prefix = self::text($values, 'prefix') ?? 'baton:';
        $this->ttl = self::seconds($values, 'ttl') ?? 30.0;
        $this->maxHold = self::limit($values, 'max_hold');
        $this->connection = self::connection($values['connection'] ?? null);
        $this->holdInTransactions = self::flag($values, 'hold_in_transactions') ?? true;
        $this->rules = self::rules($values['rules'] ?? []);

        if (!in_array($this->driver, ['local', 'flock', 'redis', 'database'], true)) {
            throw self::invalid('driver', 'must be local, flock, redis or database, or in a framework auto');
        }
        $absolute = PHP_OS_FAMILY === 'Windows' ? '~^([A-Za-z]:)?[/\\\\]~' : '~^/~';
        if ($this->driver === 'flock' && preg_match($absolute, $this->directory) !== 1) {
            throw self::invalid('directory', 'must be an absolute path, for the flock driver');
        }
        if ($this->driver === 'redis' && $this->url->reveal() === '') {
            throw self::invalid('url', 'must be a Redis URL, for the redis driver');
        }
        if ($this->driver === 'database' && $this->connection === null) {
            throw self::invalid('connection', 'must be a PDO or a Closure that returns one, for the database driver');
        }
    }

    /** @return array<array-key, mixed> A single value as a list of one, and null as none. */
    public static function asArray(mixed $value): array
    {
        return is_array($value) ? $value : ($value === null ? [] : [$value]);
    }

    /** @param array<array-key, mixed> $values */
    public static function flag(#[\SensitiveParameter] array $values, string $key): ?bool
    {
        return ($values[$key] ?? '') === ''
            ? null
            : filter_var($values[$key], FILTER_VALIDATE_BOOL, FILTER_NULL_ON_FAILURE)
                ?? throw self::invalid($key, 'must be true or false');
    }

    /** @param array<array-key, mixed> $values */
    private static function text(#[\SensitiveParameter] array $values, string $key): ?string
    {
        if (!isset($values[$key])) {
            return null;
        }
        return is_string($values[$key]) ? $values[$key] : throw self::invalid($key, 'must be a string');
    }

    /** @param array<array-key, mixed> $values */
    public static function seconds(#[\SensitiveParameter] array $values, string $key): ?float
    {
        if (($values[$key] ?? '') === '') {
            return null;
        }
        $seconds = is_numeric($values[$key]) ? (float) $values[$key] : NAN;
        return $seconds >= 0 ? $seconds : throw self::invalid($key, 'must be a number of seconds, 0 or more');
    }

    /** @param array<array-key, mixed> $values */
    public static function limit(#[\SensitiveParameter] array $values, string $key): ?float
    {
        if (in_array($values[$key] ?? null, [null, '', false], true)) {
            return null;
        }
        $seconds = is_numeric($values[$key]) ? (float) $values[$key] : NAN;
        return $seconds >= 0.01 ? $seconds : throw self::invalid($key, 'must be 0.01 seconds or more, or INF');
    }

    /** @param array<array-key, mixed> $values */
    public static function count(#[\SensitiveParameter] array $values, string $key): ?int
    {
        if (($values[$key] ?? '') === '') {
            return null;
        }
        $count = is_bool($values[$key]) ? false : filter_var($values[$key], FILTER_VALIDATE_INT);
        return is_int($count) && $count >= 0 ? $count : throw self::invalid($key, 'must be a whole number, 0 or more');
    }

    private static function secret(mixed $url): Secret
    {
        return $url instanceof Secret ? $url : new Secret('');
    }

    /** @return Secret<\PDO|(\Closure(): \PDO)>|null */
    private static function connection(#[\SensitiveParameter] mixed $connection): ?Secret
    {
        /** @var Secret<\PDO|(\Closure(): \PDO)>|null */
        return $connection instanceof \PDO || $connection instanceof \Closure ? new Secret($connection) : null;
    }

    /** @return array<array-key, Rule> */
    private static function rules(mixed $declared): array
    {
        if (!is_array($declared)) {
            throw self::invalid('rules', 'must be an array');
        }
        $rules = [];
        foreach (array_keys($declared) as $name) {
            $rules[$name] = Rule::of((string) $name, $declared[$name]);
        }
        return $rules;
    }

    /** Never quotes the value, which may be a URL under the wrong key. */
    private static function invalid(int|string $key, string $reason): \InvalidArgumentException
    {
        return new \InvalidArgumentException(sprintf('The Baton setting %s %s.', Text::quote($key), $reason));
    }
}
