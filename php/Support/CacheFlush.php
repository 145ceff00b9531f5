<?php

declare(strict_types=1);

namespace Baton\Support;

/** @internal Empties a cache's Redis database of all but the locks, which FLUSHDB would take from their holders. */
final class CacheFlush
{
    /** On a Cluster, only a script can name keys of several slots. */
    private const UNLINK = 'for _, key in ipairs(ARGV) do redis.call("UNLINK", key) end return #ARGV';

    /** @param string $prefix Of every key that the locks use. */
    private function __construct(private readonly string $prefix)
    {
    }

    /**
     * Null if no lock can be in a database of that number. Servers are not compared, as one can have many names.
     *
     * @param array<array-key, mixed> $settings Of a Locks. A `url` that the user wrote may name any database.
     */
    public static function neededIn(?int $database, #[\SensitiveParameter] array $settings): ?self
    {
        /** @var Secret|string|null $url */
        $url = $settings['url'] ?? null;
        $own = $url instanceof Secret ? RedisUrl::database($url) : null;
        $isNeeded = ($settings['driver'] ?? null) === 'redis' && ($own ?? $database) === ($database ?? $own);
        return $isNeeded ? new self((string) ($settings['prefix'] ?? 'baton:')) : null;
    }

    /** @param object $client A client of phpredis or Predis. */
    public function run(object $client, string $cachePrefix): void
    {
        if ($this->mayBeLock($cachePrefix)) {
            throw new \LogicException(
                'The cache is not cleared, since its keys cannot be told from held locks. '
                . 'Give Baton a prefix or a Redis database of its own.',
            );
        }
        if ($client instanceof \Predis\Client) {
            $isCluster = $client->getConnection() instanceof \Traversable;
            foreach ($isCluster ? $client : [$client] as $node) {
                $this->sweep($node->executeRaw(...), $isCluster);
            }
            return;
        }
        /** @var callable(mixed...): mixed $send */
        $send = [$client, 'rawCommand'];
        /** @var list<mixed>|null $nodes */
        $nodes = method_exists($client, '_masters') ? $client->_masters() : null;
        // phpredis takes a Cluster's node before the command.
        foreach ($nodes === null ? [[]] : array_chunk($nodes, 1) as $node) {
            $this->sweep(static fn (array $command): mixed => $send(...$node, ...$command), $nodes !== null);
        }
    }

    /** @param \Closure(list<string>): mixed $send Sends one command to one server, with no key prefix. */
    private function sweep(\Closure $send, bool $isCluster): void
    {
        [$cursor, $unlink] = ['0', $isCluster ? ['EVAL', self::UNLINK, '0'] : ['UNLINK']];
        do {
            /** @var array{string, list<string>}|string|false $page */
            $page = $send(['SCAN', $cursor, 'COUNT', '1000']);
            [$cursor, $keys] = is_array($page) ? $page : throw self::refused('SCAN');
            $keys = array_values(array_filter($keys, fn (string $key): bool => !$this->mayBeLock($key)));
            if ($keys !== [] && !is_int($send([...$unlink, ...$keys]))) {
                throw self::refused('UNLINK');
            }
        } while ($cursor !== '0');
    }

    /** Another application in this database has a prefix of its own before Baton's default one. */
    private function mayBeLock(string $key): bool
    {
        return str_starts_with($key, $this->prefix) || str_contains($key, 'baton:');
    }

    private static function refused(string $command): \RuntimeException
    {
        return new \RuntimeException(
            "The cache is not cleared: Redis refused $command, and FLUSHDB would free held locks. "
            . 'Allow it, or give Baton a Redis database of its own.',
        );
    }
}
