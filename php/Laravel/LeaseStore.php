<?php

declare(strict_types=1);

namespace Baton\Laravel;

use Baton\Fallback\MissingExtension;
use Baton\Monitor;
use Baton\RedisMutex;
use Baton\Status;
use Baton\Support\Secret;
use Illuminate\Cache\CacheManager;
use Illuminate\Cache\RedisStore;
use Illuminate\Contracts\Cache\Lock;
use Illuminate\Contracts\Cache\Repository;
use Illuminate\Redis\Connections\Connection;
use Illuminate\Redis\Connections\PhpRedisConnection;

/** Laravel's Redis store, with locks that wait in Baton's queue on Laravel's own connection, key and value. */
final class LeaseStore extends RedisStore
{
    /** @var array<string, Secret> By the name of the connection. */
    private array $urls = [];

    /** @internal */
    public static function replaceRedisDriver(CacheManager $cache): void
    {
        // Laravel binds the closure to the manager, so it can be neither static nor say "self".
        $cache->extend('redis', fn (mixed $app, array $config): Repository => LeaseStore::repository($cache, $config));
    }

    /**
     * @internal Lets Laravel set up its own store and copies that, so every version's options carry over.
     * @param array<array-key, mixed> $config
     */
    public static function repository(CacheManager $cache, array $config): Repository
    {
        /** @var Repository $repository */
        $repository = (new \ReflectionMethod($cache, 'createRedisDriver'))->invoke($cache, $config);
        /** @var RedisStore $original */
        $original = $repository->getStore();
        $store = new self($original->getRedis());
        foreach ((new \ReflectionObject($original))->getProperties() as $property) {
            if (!$property->isStatic()) {
                $property->setValue($store, $property->getValue($original));
            }
        }
        // @mago-expect analysis:too-many-arguments Later versions of Laravel take the config.
        return $cache->repository($store, $config);
    }

    /**
     * @param string|int|\Stringable $name
     * @param int $seconds
     * @param string|int|null $owner
     */
    public function lock($name, $seconds = 0, $owner = null): Lock
    {
        MissingExtension::check();
        [$name, $owner] = [(string) $name, $owner === null ? null : (string) $owner];
        $connection = $this->lockConnection();
        $prefix = $this->keyPrefix($connection);
        if (!self::isSpeltAlike($prefix, $name, $owner)) {
            return parent::lock($name, $seconds, $owner);
        }
        $mutex = new RedisMutex($this->url($connection)->reveal(), $name, prefix: $prefix);
        return new LeaseLock($mutex, $connection, $this->prefix . $name, (int) $seconds, $owner);
    }

    /** @return list<Status> */
    public function statuses(): array
    {
        MissingExtension::check();
        $connection = $this->lockConnection();
        return Monitor::locks($this->url($connection)->reveal(), $this->keyPrefix($connection));
    }

    /** Baton refuses or escapes a few names and owners. Laravel's own lock on the same key takes those. */
    private static function isSpeltAlike(string $prefix, string $name, ?string $owner): bool
    {
        return $name !== '' && strlen($name) <= 1024 && !str_contains($prefix . $name, '#baton#')
            && $owner !== '' && strlen($owner ?? '') <= 512;
    }

    private function url(Connection $connection): Secret
    {
        $name = $connection->getName() ?? 'default';
        return $this->urls[$name] ??= (new RedisConnection($name))->url();
    }

    /** From the live client, since Laravel's versions disagree on which configured prefix wins. */
    private function keyPrefix(Connection $connection): string
    {
        if ($connection instanceof PhpRedisConnection) {
            /** @var \Redis $client */
            $client = $connection->client();
            return $client->_prefix($this->prefix);
        }
        /** @var \Predis\Client $client */
        $client = $connection->client();
        /** @var \Predis\Command\Processor\KeyPrefixProcessor|null $processor */
        $processor = $client->getOptions()->prefix;
        return ($processor?->getPrefix() ?? '') . $this->prefix;
    }
}
