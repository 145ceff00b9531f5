<?php

namespace Baton;

/**
 * What the locks are doing.
 *
 * @phpstan-type Times array{
 *     count: int, seconds: float, p50: float, p99: float, buckets: list<array{upTo: float, count: int}>
 * }
 */
final class Monitor
{
    private function __construct()
    {
    }

    /**
     * Every name that is held or awaited in the host's table or, given a URL, on that Redis.
     *
     * @return list<Status>
     */
    public static function locks(#[\SensitiveParameter] ?string $url = null, string $prefix = 'baton:'): array
    {
    }

    /**
     * The statistics of all the host's processes, by pattern, busiest first.
     *
     * @return list<array{
     *     class: string, pattern: string, acquisitions: int, contended: int, timeouts: int, refusals: int,
     *     deadlocks: int, losses: int, recoveries: int, wait: Times, hold: Times
     * }>
     */
    public static function stats(): array
    {
    }

    /**
     * Sends this request's alerts to $listener instead of the error log.
     *
     * @param (callable(Alert): mixed)|null $listener
     */
    public static function onAlert(?callable $listener): void
    {
    }

    /** Marks the start of a job or request in a long-running worker, for releaseSince(). */
    public static function checkpoint(): int
    {
    }

    /**
     * Releases the Guards that acquire() has made since the checkpoint.
     *
     * @return list<string> For each that was still held, its lock and its file and line.
     */
    public static function releaseSince(int $checkpoint): array
    {
    }

    /** Whether the caller holds all that $lock claims, so that taking it would only re-enter. */
    public static function holds(Lock $lock): bool
    {
    }

    /** Whether the server is known to have closed this MySQL or PostgreSQL connection. It sends nothing. */
    public static function isCut(\PDO $connection): bool
    {
    }

    /** Whether a DatabaseMutex is held on it, lost or not. Code that reconnects by itself must not do so then. */
    public static function hasLocks(\PDO $connection): bool
    {
    }

    /**
     * Whether that kind of lock can do it. With a queue come `fair`, `maxWaiters` and `retries`.
     *
     * @param 'shared'|'wide'|'permits'|'queue'|'listing' $feature
     */
    public static function supports(Lock $lock, string $feature): bool
    {
    }

    /** The same lock, whose holder is shown as $taker, such as a route or a job, in place of a file and line. */
    public static function takenBy(Lock $lock, string $taker): Lock
    {
    }

    /** The same lock, which re-enters nothing: each acquisition is an owner of its own. Not inside all(). */
    public static function nonReentrant(Lock $lock): Lock
    {
    }
}
