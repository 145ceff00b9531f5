<?php

declare(strict_types=1);

namespace BatonBench;

use BatonTests\Support\Fpm;
use BatonTests\Support\Process;
use BatonTests\Support\Script;
use Closure;

use function BatonExamples\inParallel;
use function BatonTests\Support\hear;
use function BatonTests\Support\say;
use function BatonTests\Support\until;

/** The ways of timing. Each contended one also counts under the lock, and fails if the count is off. */
final class Measure
{
    /** @param float $scale Shortens or lengthens every measurement. */
    public function __construct(
        public readonly float $scale,
    ) {
    }

    /** The nanoseconds of one call of $synchronized around an empty closure. */
    public function alone(Closure $synchronized): float
    {
        return $this->loop(self::repeat($synchronized));
    }

    public static function repeat(Closure $synchronized): Closure
    {
        $code = static function (): void {
        };
        return static function (int $count) use ($synchronized, $code): void {
            for ($i = 0; $i < $count; $i++) {
                $synchronized($code);
            }
        };
    }

    /**
     * The nanoseconds of one round of $loop: the median of 25 batches of about 10 ms.
     *
     * @param Closure(int): void $loop
     */
    public function loop(Closure $loop): float
    {
        $time = static function (int $count) use ($loop): float {
            $start = hrtime(true);
            $loop($count);
            return ( hrtime(true) - $start ) / $count;
        };
        $time(3);
        $count = max(1, (int) ( ( 1e7 * $this->scale ) / $time(20) ));
        return self::quantile(array_map(static fn (): float => $time($count), range(1, 25)), 0.5);
    }

    public function contended(Contender $contender, Load $load): Outcome
    {
        $counter = new Counter();
        if ($contender->hosts === 1) {
            return new Outcome($contender, self::onThisHost($contender, $load, $counter), $counter);
        }
        [$hosts, $start] = [[], microtime(true) + 0.5 + 0.05 * $contender->hosts];
        foreach (range(1, $contender->hosts) as $host) {
            $code = fn () => say(Measure::onThisHost($contender, $load, $counter, $start)) ?? hear();
            $hosts[] = Process::php($code, ['baton.table' => getenv('BATON_SHM') . "/host-$host"]);
        }
        $turns = array_map(static fn (Process $host): array => $host->next(), $hosts);
        return new Outcome($contender, array_merge(...$turns), $counter);
    }

    /** @return list<Turns> */
    public static function onThisHost(Contender $contender, Load $load, Counter $counter, ?float $start = null): array
    {
        require_once __DIR__ . '/../examples/support/parallel.php';
        // Swoole's lock must exist before the fork.
        $inherited = $contender->label === 'Swoole' ? $contender->synchronizer() : null;
        $prepare = static function () use ($contender, $inherited, $load, $counter, $start): Closure {
            $synchronized = $inherited ?? $contender->synchronizer();
            $synchronized('time');
            return static function () use ($load, $synchronized, $counter, $start): Turns {
                $start && time_sleep_until($start);
                return $load->run($synchronized, $counter);
            };
        };
        return inParallel(intdiv($load->processes, $contender->hosts), $prepare);
    }

    /** Each turn is a request to FPM, which makes its own lock. */
    public function contendedByRequests(Contender $contender, Load $load): Outcome
    {
        [$counter, $once] = [new Counter(), $load->once()];
        $fpm = new Fpm($load->processes, ini: ['opcache.file_update_protection' => 0]);
        $script = Script::write(fn () => $once->run($contender->synchronizer(), $counter)->longestWait, 'echo %s;');
        $request = static fn (): int => (int) $fpm->finish($fpm->start($script))[1];
        $turns = inParallel($load->processes, static fn (): Closure => static fn (): Turns => $load->send($request));
        return new Outcome($contender, $turns, $counter);
    }

    public function contendedUnderFpm(Contender $contender, Load $load): Outcome
    {
        [$counter, $start] = [new Counter(), microtime(true) + 1];
        $fpm = new Fpm($load->processes, ini: ['opcache.enable' => 0]);
        $script = Script::write(function () use ($contender, $load, $counter, $start) {
            $synchronized = $contender->synchronizer();
            time_sleep_until($start);
            return serialize($load->run($synchronized, $counter));
        }, 'echo %s;');
        $requests = array_map(static fn (): mixed => $fpm->start($script), range(1, $load->processes));
        $turns = array_map(static fn (mixed $request): Turns => unserialize($fpm->finish($request)[1]), $requests);
        return new Outcome($contender, $turns, $counter);
    }

    /**
     * 16 processes. The contenders take turns for some $rounds, so that a slow minute of the machine meets them all.
     *
     * @param list<Contender> $contenders
     * @return array<string, list<float>> The Outcome's columns for each.
     */
    public function busy(array $contenders, int $rounds = 1, int $hold = 200, ?Closure $run = null): array
    {
        [$load, $runs] = [new Load(16, 4 * $this->scale, $hold, pause: 6000), []];
        for ($round = 0; $round < $rounds * $this->scale; $round++) {
            foreach ($contenders as $contender) {
                $runs[$contender->label][] = ($run ?? $this->contended(...))($contender, $load)->columns();
            }
        }
        return array_map(self::medians(...), $runs);
    }

    /** A proxy on $port that puts the server on $target 1 ms away. */
    public static function delay(int $target, int $port): Process
    {
        $proxy = new Process([getenv('BATON_DELAY'), $port, $target, 1000], quiet: true);
        until(static fn (): mixed => @stream_socket_client("tcp://127.0.0.1:$port"), 'the proxy');
        return $proxy;
    }

    /** @return list<float> The time alone, and the Outcome's columns for 16 processes. */
    public function aloneAndBusy(Contender $contender): array
    {
        $busy = $this->contended($contender, new Load(16, 4 * $this->scale, 200, 6000));
        return [$this->alone($contender->synchronizer()), ...$busy->columns()];
    }

    /** The median of what $measure returns in several runs. */
    public function median(int $runs, Closure $measure): float
    {
        return self::quantile(array_map($measure, range(1, max(1, (int) ( $runs * $this->scale )))), 0.5);
    }

    /**
     * @param list<list<float>> $runs
     * @return list<float> The median of each column.
     */
    public static function medians(array $runs): array
    {
        $median = static fn (int $at): float => self::quantile(array_column($runs, $at), 0.5);
        return array_map($median, array_keys($runs[0]));
    }

    /** @param list<int|float> $values */
    public static function quantile(array $values, float $share): float
    {
        sort($values);
        return $values[(int) ceil($share * count($values)) - 1];
    }
}
