<?php

declare(strict_types=1);

namespace BatonBench;

use Baton\RedisMutex;
use BatonTests\Support\Fpm;
use BatonTests\Support\Process;
use BatonTests\Support\Redis;
use BatonTests\Support\Script;
use Closure;

use function BatonTests\Support\hear;
use function BatonTests\Support\isFree;
use function BatonTests\Support\say;
use function BatonTests\Support\scratch;
use function BatonTests\Support\until;

/** How long a Redis lock stays blocked by a holder that ends or hangs. */
final class Deaths
{
    /** A tenth of Baton's default, to keep the run short. */
    private const TTL = 3;

    public function __construct(
        private readonly Measure $measure,
        private readonly Report $report,
    ) {
    }

    public function deaths(): void
    {
        $kill = static fn (int $signal): Closure => static fn (int $pid): bool => posix_kill($pid, $signal);
        $tell = static fn (int $signal): Closure => static fn (int $pid, Fpm $fpm) => $fpm->master->signal($signal);
        $url = Redis::shared()->url();
        $ways = [
            'SIGTERM, as from `request_terminate_timeout`' => [$kill(SIGTERM)],
            'FPM is reloaded' => [$tell(SIGUSR2)],
            'FPM is stopped' => [$tell(SIGTERM)],
            'SIGKILL, as from a job timeout, with a waiter on that host' => [$kill(SIGKILL), true],
            "SIGKILL, and FPM's next request locks another name" => [static function (int $pid, Fpm $fpm) use ($url) {
                posix_kill($pid, SIGKILL);
                $fpm->run(fn () => isFree(new RedisMutex($url, 'another')));
            }],
            'SIGKILL, and that host does nothing more' => [$kill(SIGKILL)],
            'it hangs, with a `maxHold` as long as the TTL' => [static fn () => null, false, true],
        ];
        $peers = ['RedisMutex' => 5, 'php-lock' => 1, 'Laravel' => 1];
        $row = fn (array $way): array => array_map(
            fn (string $peer, int $runs): float => $this->measure->median($runs, fn () => self::time($peer, ...$way)),
            array_keys($peers),
            $peers,
        );
        $title = "From a holder's end to the next holder, on another host unless stated, with a TTL of 3 s";
        $this->report->table(__FUNCTION__, $title, array_fill_keys(array_keys($peers), 'ns'), array_map($row, $ways));
    }

    private static function time(string $peer, Closure $end, bool $isNear = false, bool $hasLimit = false): float
    {
        [$port, $name, $directory] = [Redis::shared()->port, uniqid(), scratch()];
        [$ttl, $maxHold] = [self::TTL, $hasLimit ? self::TTL : null];
        $fpm = new Fpm(ini: ['baton.table' => "$directory/here"], patience: 0);
        $waiter = Process::php(function () use ($peer, $port, $name) {
            $synchronized = (new Contender($peer, $port, name: $name))->synchronizer();
            hear();
            $synchronized(fn () => say(hrtime(true)));
        }, ['baton.table' => $isNear ? "$directory/here" : "$directory/there"]);
        $request = $fpm->start(Script::write(function () use ($peer, $port, $name, $directory, $ttl, $maxHold) {
            $synchronized = $peer === 'RedisMutex'
                ? (new RedisMutex("redis://127.0.0.1:$port", $name, ttl: $ttl, maxHold: $maxHold))->synchronized(...)
                : Peers::redis($peer, $port, $name, $ttl);
            $synchronized(fn () => file_put_contents("$directory/pid", getmypid()) && sleep(600));
        }));
        $pid = (int) until(static fn (): mixed => @file_get_contents("$directory/pid"));
        $waiter->tell();
        usleep(random_int(150_000, 250_000));
        $start = hrtime(true);
        $end($pid, $fpm);
        $time = $waiter->next() - $start;
        // A master that is reloading would miss the signal to stop.
        usleep(200_000);
        return $time;
    }
}
