<?php

declare(strict_types=1);

namespace Baton\Laravel;

use Baton\Support\CacheFlush;
use Illuminate\Cache\CacheManager;
use Illuminate\Cache\RedisStore;
use Illuminate\Contracts\Cache\Repository;
use Illuminate\Redis\Connections\Connection;
use Illuminate\Redis\Connections\PhpRedisConnection;

/** Laravel's Redis store, which leaves Baton's locks alone when it is flushed. */
class SparingStore extends RedisStore
{
    /** @internal */
    public static function replaceRedisDriver(CacheManager $cache): void
    {
        // Laravel binds the closure to the manager, so it can be neither static nor say "static".
        $class = static::class;
        $cache->extend('redis', fn (mixed $app, array $config): Repository => $class::repository($cache, $config));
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
        $store = (new \ReflectionClass(static::class))->newInstanceWithoutConstructor();
        foreach ((new \ReflectionObject($original))->getProperties() as $property) {
            if (!$property->isStatic()) {
                $property->setValue($store, $property->getValue($original));
            }
        }
        // @mago-expect analysis:too-many-arguments Later versions of Laravel take the config.
        return $cache->repository($store, $config);
    }

    public function flush(): bool
    {
        return $this->flushAroundLocks($this->connection()) || parent::flush();
    }

    /** For `cache:clear --locks`, which is meant for leases that nobody releases. Baton's holders are running. */
    public function flushLocks(): bool
    {
        $isFlushed = $this->lockConnection !== $this->connection && $this->flushAroundLocks($this->lockConnection());
        // @mago-expect analysis:non-existent-method Later versions of Laravel have it.
        return $isFlushed || parent::flushLocks() === true;
    }

    /** From the live client, since Laravel's versions disagree on which configured prefix wins. */
    protected function keyPrefix(Connection $connection): string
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

    /** False, having done nothing, if no lock can be in that database. */
    private function flushAroundLocks(Connection $connection): bool
    {
        /** @var Settings $settings */
        $settings = app(Settings::class);
        $database = (new RedisConnection($connection->getName() ?? 'default'))->database();
        try {
            $flush = CacheFlush::neededIn($database, $settings->toArray());
        } catch (\InvalidArgumentException) {
            // With such settings no lock is ever taken.
            return false;
        }
        /** @var object $client */
        $client = $connection->client();
        $flush?->run($client, $this->keyPrefix($connection));
        return $flush !== null;
    }
}
