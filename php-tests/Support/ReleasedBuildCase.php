<?php

namespace BatonTests\Support;

use function Baton\all;

/** Runs workers of both builds on a table, a statistics file and a Redis that are the test's own. */
abstract class ReleasedBuildCase extends TestCase
{
    /** The settings of each server. On one that evicts, the current build writes keys that have no TTL. */
    protected const SERVERS = ['redis' => '', 'evicting' => "maxmemory 64mb\nmaxmemory-policy volatile-lru"];

    protected ?Redis $redis = null;
    private array $ini;
    private array $workers = [];

    protected function setUp(): void
    {
        self::needs(is_file(Build::Released->extension()), 'the released extension, which scripts/test builds');
        $this->ini = ['baton.table' => scratch() . '/table', 'baton.table_size' => '3M'];
    }

    protected function assertPostConditions(): void
    {
        $this->redis && until(fn () => $this->redis->call('DBSIZE') === 0, 'the last key to go', 5);
    }

    /** For a data provider: each kind of place, with each build in the first role and the other in the second. */
    protected static function bothWays(string ...$kinds)
    {
        foreach ($kinds as $kind) {
            yield "$kind, released first" => [$kind, Build::Released, Build::Current];
            yield "$kind, current first" => [$kind, Build::Current, Build::Released];
        }
    }

    /** @param 'mutex'|'flock'|'redis'|'evicting' $kind */
    protected function place(string $kind): Place
    {
        $this->redis = isset(self::SERVERS[$kind]) ? new Redis(self::SERVERS[$kind]) : null;
        return $this->redis ? new Place('redis', $this->redis->url()) : new Place($kind);
    }

    protected function start(Build $build, \Closure $code): Process
    {
        return $this->spawn($code, $this->ini, $build->wrapper());
    }

    /** The result of $code in a worker of $build, which is the same throughout the test. */
    protected function ask(Build $build, \Closure $code)
    {
        $worker = $this->workers[$build->name] ??= $this->start($build, function () {
            while (true) {
                say(require hear());
            }
        });
        return $worker->tell(Script::write($code, 'return %s;'))->next();
    }

    /** A process that has the lock in $mode, until it is told to go on. */
    protected function hold(Build $build, Place $place, string $mode = 'exclusive'): Process
    {
        $holder = $this->contend($build, $place, $mode);
        self::assertSame('in', $holder->next(), $mode);
        return $holder;
    }

    /** A process that waits for the lock in $mode, once the other build has seen it do so. */
    protected function queue(Build $build, Place $place, string $mode = 'exclusive'): Process
    {
        $waiter = $this->contend($build, $place, $mode);
        until(
            fn () => !$waiter->isSilent(0) || $this->waits($waiter, $place, $build),
            "a waiter ($mode) to queue",
        );
        self::assertTrue($waiter->isSilent(0), "A waiter ($mode) did not wait");
        return $waiter;
    }

    /** Lets $holder go, and sees that $waiter enters then and no sooner. */
    protected static function handOver(Process $holder, Process $waiter)
    {
        self::assertTrue($waiter->isSilent(0), 'A waiter entered beside the holder');
        self::release($holder);
        self::assertSame('in', $waiter->next());
    }

    private function waits(Process $waiter, Place $place, Build $build): bool
    {
        if ($place->kind === 'flock') {
            return preg_match("/-> FLOCK +\\w+ +\\w+ +$waiter->pid /", file_get_contents('/proc/locks'));
        }
        $other = $build === Build::Current ? Build::Released : Build::Current;
        $waiters = $this->ask($other, fn () => array_column($place->lock()->wide()->status()->waiters, 'pid'));
        return in_array($waiter->pid, $waiters, true);
    }

    private function contend(Build $build, Place $place, string $mode): Process
    {
        $make = fn () => match ($mode) {
            'exclusive' => $place->lock(),
            'fair' => $place->fair(),
            'mortal' => $place->mortal(),
            'shared' => $place->lock()->shared(),
            'mortal shared' => $place->mortal()->shared(),
            'permits' => $place->lock(permits: 2),
            'wide' => $place->lock()->wide(),
            'narrow' => $place->lock('a:1'),
            'all' => all($place->lock('a:1'), $place->lock('b')),
        };
        return $this->contender($make, $this->ini, $build->wrapper());
    }
}
