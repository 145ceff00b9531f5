<?php

declare(strict_types=1);

namespace BatonBench;

use BatonTests\Support\Fpm;
use BatonTests\Support\Script;
use Closure;

use function BatonExamples\inParallel;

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
        // Swoole's lock must exist before the fork.
        $inherited = $contender->label === 'Swoole' ? $contender->synchronizer() : null;
        $counter = new Counter();
        $turns = inParallel($load->processes, static function () use (
            $contender,
            $inherited,
            $load,
            $counter,
        ): Closure {
            $synchronized = $inherited ?? $contender->synchronizer();
            $synchronized('time');
            return static fn (): Turns => $load->run($synchronized, $counter);
        });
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

    /** The median of what $measure returns in several runs. */
    public function median(int $runs, Closure $measure): float
    {
        return self::quantile(array_map($measure, range(1, max(1, (int) ( $runs * $this->scale )))), 0.5);
    }

    /** @param list<int|float> $values */
    public static function quantile(array $values, float $share): float
    {
        sort($values);
        return $values[(int) ceil($share * count($values)) - 1];
    }
}
