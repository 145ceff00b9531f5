<?php

declare(strict_types=1);

namespace Baton\Laravel;

use Baton\Support\Config;
use Baton\Support\Defaults;
use Illuminate\Support\ConfigurationUrlParser;

/** @internal Turns config/baton.php into the settings of a Locks. */
final class Settings
{
    private readonly string $namespace;
    private readonly string $store;
    private readonly string $database;
    private readonly bool $isLaptop;

    /** Made before the application's own code runs, which may change its name or its cache for one request. */
    public function __construct(private readonly DatabaseTransactions $transactions)
    {
        $this->namespace = Defaults::namespace(config('app.name'), config('app.env'));
        $this->isLaptop = Defaults::isLaptop(config('app.env'));
        $this->database = (string) config('database.default');
        $store = (string) config('cache.default');
        $isFailover = config("cache.stores.$store.driver") === 'failover';
        $this->store = $isFailover ? (string) config("cache.stores.$store.stores.0") : $store;
    }

    /** Without the extension, an application on the flock driver keeps Laravel's own cache locks. */
    public function isOnPlainPhp(): bool
    {
        return config('baton.driver') === 'auto'
            ? $this->isLaptop
            : config('baton.driver') === 'flock' && !extension_loaded('baton');
    }

    /** It neither throws nor reads the connection. */
    public function isOnRedis(): bool
    {
        return config('baton.driver') === 'auto'
            ? !$this->isLaptop && (self::given('baton.url') !== null || $this->storeType() === 'redis')
            : config('baton.driver') === 'redis';
    }

    /** @return array<array-key, mixed> */
    public function toArray(): array
    {
        $settings = Config::asArray(config('baton'));
        $connection = $chosen = self::given('baton.connection');
        if (($settings['driver'] ?? null) === 'auto' && $this->isLaptop) {
            $settings['driver'] = 'flock';
        } elseif (($settings['driver'] ?? null) === 'auto') {
            $settings['driver'] = $this->isOnRedis() ? 'redis' : Defaults::driver($this->store, $this->storeType());
            $store = "cache.stores.$this->store";
            $connection ??= self::given("$store.lock_connection") ?? self::given("$store.connection");
        }
        if ($this->isOnRedis() && self::given('baton.url') === null) {
            $redis = new RedisConnection($connection ?? 'default');
            $settings['url'] = $redis->url();
            $settings['prefix'] = $redis->prefix() . (string) ($settings['prefix'] ?? 'baton:');
        }
        if (($settings['namespace'] ?? null) === true) {
            $settings['namespace'] = $this->namespace;
        }
        unset($settings['connection'], $settings['cache_locks']);
        if (($settings['driver'] ?? null) === 'database') {
            // Where the rows are, unless that is no server and the cache has one.
            $hasLocks = in_array(self::databaseType($this->database), Defaults::DATABASES, true);
            $otherwise = $hasLocks ? $this->database : $connection ?? $this->database;
            $settings['connection'] = $this->transactions->lockOn($chosen, $otherwise);
        }
        return $settings;
    }

    private function storeType(): string
    {
        // Laravel needs no entry for the store "null".
        $isNull = in_array($this->store, ['', 'null'], true);
        $type = $isNull ? 'null' : self::given("cache.stores.$this->store.driver") ?? '';
        $database = self::given("cache.stores.$this->store.connection") ?? $this->database;
        return $type === 'database' ? self::databaseType($database) ?? $type : $type;
    }

    private static function databaseType(string $connection): ?string
    {
        /** @var array{driver?: string} $settings */
        $settings = (new ConfigurationUrlParser())
            ->parseConfiguration(Config::asArray(config("database.connections.$connection")));
        return $settings['driver'] ?? null;
    }

    /** Null for a setting that is missing or blank. */
    private static function given(string $key): ?string
    {
        $value = (string) config($key);
        return $value === '' ? null : $value;
    }
}
