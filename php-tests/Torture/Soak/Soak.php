<?php

namespace BatonTests\Torture\Soak;

use Baton\Monitor;
use Baton\Mutex;
use Baton\UnavailableException;
use BatonTests\Support\Process;
use BatonTests\Torture\Flaw;
use BatonTests\Torture\Growth;
use BatonTests\Torture\Ledger;
use BatonTests\Torture\Progress;
use BatonTests\Torture\Violation;

use function BatonTests\Support\isFree;
use function BatonTests\Support\now;
use function BatonTests\Support\say;
use function BatonTests\Support\scratch;

/** 64 workers take locks while they are killed and stopped. Needs a process and a lock table to itself. */
final class Soak
{
    private const ACQUISITIONS_PER_KILL = 1000;
    /** The first seats' workers are never killed, so that they would show a leak, or wait out a stuck name. */
    private const SURVIVORS = 4;
    private const SAMPLES = 40;

    private readonly array $tallies;
    private readonly Board $board;
    private readonly Worker $worker;
    private readonly Growth $growth;
    private readonly string $violations;
    private array $keepers = [];

    /** @param float $patience A name that cannot be had for this many seconds is stuck. */
    public function __construct(
        private readonly int $seed,
        private readonly int $acquisitions,
        private readonly float $patience = 60,
        ?array $modes = null,
        ?Flaw $flaw = null,
    ) {
        $modes ??= array_keys(Worker::MODES);
        $this->tallies = ['acquisitions', ...$modes, ...Worker::EVENTS, ...Keeper::EVENTS];
        $this->violations = ($directory = scratch()) . '/violations';
        $this->board = new Board($this->tallies);
        $this->worker = new Worker($this->board, new Ledger(), $directory, $patience, $modes, $flaw);
        $this->growth = new Growth();
        touch($this->violations);
    }

    /** @return array<string, int|string> The figures. */
    public function run(): array
    {
        Monitor::onAlert(fn () => null);
        // A process that has used the table keeps a spare record, and both counts must allow for this one's.
        $this->checkAllIsFree();
        $room = self::room();
        try {
            for ($seat = 0; $seat < Board::SEATS; $seat++) {
                $keeper = new Keeper($this->board, $this->worker, $seat, $seat >= self::SURVIVORS, $this->violations);
                $this->keepers[] = $keeper->start($this->seed);
            }
            $this->watch();
        } finally {
            $this->finish();
        }
        $this->checkWorkers();
        $this->checkAllIsFree();
        ($left = self::room()) >= $room || throw new Violation("Growth: the table fitted $room locks, and now $left");

        $statistics = Monitor::stats();
        return array_combine($this->tallies, array_map($this->board->total(...), $this->tallies)) + [
            'contended, by Baton\'s count' => array_sum(array_column($statistics, 'contended')),
            'recoveries, by Baton\'s count' => array_sum(array_column($statistics, 'recoveries')),
            'room in the table, before and after' => "$room, $left",
        ] + $this->growth->check();
    }

    private function watch()
    {
        [$progress, $samples, $done, $moved] = [new Progress('soak'), 0, 0, now()];
        for ($share = 0; $share < 1; usleep(10000)) {
            $this->checkWorkers();
            [$before, $done, $kills] = [$done, $this->board->total('acquisitions'), $this->board->total('SIGKILLs')];
            $moved = $done > $before ? now() : $moved;
            now() < $moved + 2 * $this->patience || throw new Violation('Stuck: nobody gets a lock, or times out');

            $share = min($done, $kills * self::ACQUISITIONS_PER_KILL) / $this->acquisitions;
            for (; $samples < $share * self::SAMPLES; $samples++) {
                array_map(fn ($seat) => $this->growth->sample($this->board->pid($seat)), range(0, self::SURVIVORS - 1));
            }
            $progress->show($share, number_format($done) . ' acquisitions, ' . number_format($kills) . ' kills');
        }
    }

    private function checkWorkers()
    {
        $lines = file($this->violations);
        $lines && throw new Violation(rtrim(implode(array_slice($lines, 0, 20))));
    }

    private function finish()
    {
        $this->board->end();
        for ($end = now() + 2 * $this->patience; $this->keepers && now() < $end; usleep(1000)) {
            $this->keepers = array_filter($this->keepers, fn ($pid) => pcntl_waitpid($pid, $status, WNOHANG) === 0);
        }
        // The keepers that are left kill their workers when this process ends.
        $this->keepers && throw new Violation('Stuck: ' . count($this->keepers) . ' workers outlived their timeouts');
    }

    private function checkAllIsFree()
    {
        foreach ($this->worker->everything() as $name => $lock) {
            isFree($lock) || throw new Violation("Stuck: $name is held though no worker runs");
        }
    }

    /** How many locks the table takes before it is full. In another process, to keep the forks small. */
    private static function room(): int
    {
        return Process::php(function () {
            for ($guards = []; true;) {
                try {
                    $guards[] = (new Mutex('room:' . count($guards)))->acquire(0);
                } catch (UnavailableException) {
                    $count = count($guards);
                    unset($guards);
                    return say($count);
                }
            }
        })->next();
    }
}
