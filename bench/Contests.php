<?php

declare(strict_types=1);

namespace BatonBench;

use Baton\Mutex;
use BatonTests\Support\Fpm;

/** The locks of one host beside their peers, on the same work. Each public method is a section. */
final class Contests
{
    public function __construct(
        private readonly Measure $measure,
        private readonly Report $report,
    ) {
    }

    public function uncontended(): void
    {
        $labels = ['Mutex', 'FlockMutex', 'FlockMutex, stream', 'flock()', 'sysvsem', 'php-lock', 'Symfony'];
        $contenders = [
            ...Contender::each(0, ...$labels, ...['Baton\Locks']),
            ...Contender::optional(),
        ];
        [$measure, $fpm] = [$this->measure, new Fpm()];
        $rows = self::rows($contenders, static fn (Contender $contender): array => [
            $measure->loop($contender->loop()),
            $fpm->run(fn () => $measure->loop($contender->loop())),
        ]);
        $this->report->table(__FUNCTION__, 'One process, an empty closure', ['CLI' => 'ns', 'FPM' => 'ns'], $rows);
    }

    public function newNames(): void
    {
        [$id, $directory] = [0, getenv('BATON_SCRATCH')];
        $code = static function (): void {
        };
        $this->report->table(
            __FUNCTION__,
            'A new name each time',
            ['Time' => 'ns'],
            [
                'Mutex' => [$this->measure->loop(static function (int $count) use (&$id, $code): void {
                    for ($end = $id + $count; $id < $end; $id++) {
                        ( new Mutex("goods:$id") )->synchronized($code);
                    }
                })],
                'fopen() and flock()' => [$this->measure->loop(static function (int $count) use (
                    &$id,
                    $code,
                    $directory,
                ): void {
                    for ($end = $id + $count; $id < $end; $id++) {
                        flock($file = fopen("$directory/goods-$id.lock", 'c'), LOCK_EX);
                        $code();
                        fclose($file);
                    }
                })],
            ],
        );
    }

    public function hammered(): void
    {
        $contenders = [...Contender::each(0, 'Mutex', 'Mutex, fair', 'flock()', 'sysvsem'), ...Contender::optional()];
        $rows = self::rows($contenders, function (Contender $contender): array {
            $outcome = $this->measure->contended($contender, new Load(8, 2 * $this->measure->scale));
            return [$outcome->perSecond, $outcome->longestWait];
        });
        $this->report->table(
            __FUNCTION__,
            '8 processes, no hold, no pause',
            ['Turns' => '/s', 'Longest wait' => 'ns'],
            $rows,
        );
    }

    public function busy(): void
    {
        $contenders = Contender::each(0, 'Mutex', 'Mutex, fair', 'FlockMutex', 'flock()', 'sysvsem');
        $this->busyTable(__FUNCTION__, 'On one host', [...$contenders, ...Contender::optional()]);
    }

    public function busyUnderFpm(): void
    {
        $contenders = Contender::each(0, 'Mutex', 'FlockMutex', 'php-lock, timed');
        $this->busyTable(__FUNCTION__, 'Under FPM, with timeouts', $contenders, underFpm: true);
    }

    /** @param list<Contender> $contenders */
    private function busyTable(string $section, string $where, array $contenders, bool $underFpm = false): void
    {
        $load = new Load(16, 4 * $this->measure->scale, hold: 200, pause: 6000);
        $run = $underFpm ? $this->measure->contendedUnderFpm(...) : $this->measure->contended(...);
        $rows = self::rows($contenders, static fn (Contender $it): array => $run($it, $load)->columns());
        $this->report->table($section, "$where: 16 processes, 200 µs hold, 0 to 6 ms pause", Outcome::COLUMNS, $rows);
    }

    /** @param list<Contender> $contenders */
    private static function rows(array $contenders, \Closure $measure): \Generator
    {
        foreach ($contenders as $contender) {
            yield $contender->label => $measure($contender);
        }
    }
}
