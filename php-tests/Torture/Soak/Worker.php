<?php

namespace BatonTests\Torture\Soak;

use Baton\AcquireException;
use Baton\FlockMutex;
use Baton\Guard;
use Baton\Lock;
use Baton\Mutex;
use Baton\QueueFullException;
use Baton\TimeoutException;
use BatonTests\Torture\Flaw;
use BatonTests\Torture\Ledger;
use BatonTests\Torture\Violation;

use function Baton\all;
use function BatonTests\Support\thrown;

/** One process of a soak. It takes a random lock in a random mode a number of times, and so on. */
final class Worker
{
    /** How often each is chosen. */
    public const MODES = [
        'exclusive' => 20, 'fair' => 8, 'shared' => 16, 'wide' => 3, 'wide shared' => 3, 'permits' => 6,
        'all' => 4, 'reentrant' => 4, 'fenced' => 6, 'short queue' => 3, 'fresh names' => 4,
        'file' => 1, 'file shared' => 1,
    ];
    public const EVENTS = ['timeouts', 'full queues', 'refusals for a stalled table', 'forks'];

    private const TREES = 32;
    private const LEAVES = 8;
    private const FILES = 2;
    private const LONGEST_RUN = 1000;
    /** A run also ends after this long, or 64 processes would spend the soak in one queue. */
    private const RUN_NANOSECONDS = 500_000;

    private readonly array $choices;
    private int $seat;
    private int $stamp;

    public function __construct(
        private readonly Board $board,
        private readonly Ledger $ledger,
        private readonly string $directory,
        private readonly float $patience,
        array $modes,
        private readonly ?Flaw $flaw,
    ) {
        $this->choices = array_merge(...array_map(fn ($mode) => array_fill(0, self::MODES[$mode], $mode), $modes));
    }

    /** @return array<string, Lock> Locks that between them conflict with all that workers take. */
    public function everything(): array
    {
        $locks = ['soak' => (new Mutex('soak'))->wide()];
        for ($file = 0; $file < self::FILES; $file++) {
            $locks["file $file"] = new FlockMutex("$this->directory/$file.lock");
        }
        return $locks;
    }

    public function run(int $seat, int $number, int $keeper)
    {
        [$this->seat, $this->stamp] = [$seat, $number * Board::STAMPS_PER_WORKER];
        while (!$this->board->isOver() && posix_getppid() === $keeper) {
            $mode = $this->choices[array_rand($this->choices)];
            $done = $this->repeat($mode, mt_rand(1, self::LONGEST_RUN));
            $this->board->add($mode, $seat, $done);
            $this->board->add('acquisitions', $seat, $done);
            mt_rand(0, 299) === 0 && $this->forkInside();
        }
    }

    /** Returns how many of the $times it got the lock. */
    private function repeat(string $mode, int $times): int
    {
        $timeout = [0.0, mt_rand(1, 2000) / 1e6, $this->patience, $this->patience][mt_rand(0, 3)];
        // Giving up the processor inside invites the others in, and the signals.
        $inside = null;
        $pause = mt_rand(0, 3) === 0 ? fn () => usleep(1) : null;
        [$lock, $section] = $this->plan($mode, $inside);
        [$flaw, $end] = [$this->flaw, hrtime(true) + self::RUN_NANOSECONDS];
        try {
            for ($done = 0; $done < $times && ($done === 0 || hrtime(true) < $end); $done++) {
                $inside = $done === 0 ? $pause : null;
                $it = $lock ?? new Mutex("soak:fresh:$this->stamp");
                $flaw ? $flaw->synchronized($it, $section, $timeout) : $it->synchronized($section, $timeout);
            }
        } catch (AcquireException $refusal) {
            $this->excuse($refusal, $timeout);
        }
        return $done;
    }

    private function excuse(AcquireException $refusal, float $timeout)
    {
        $this->board->add(match (true) {
            $refusal instanceof QueueFullException => 'full queues',
            $timeout >= $this->patience => throw new Violation('Stuck: ' . $refusal->getMessage()),
            $refusal instanceof TimeoutException => 'timeouts',
            str_contains($refusal->getMessage(), 'changes the lock table') => 'refusals for a stalled table',
            default => throw $refusal,
        }, $this->seat);
    }

    /** The lock, or null for a new name each time, and the code to run under it. */
    private function plan(string $mode, ?\Closure &$inside): array
    {
        [$cell, $count] = [self::anyLeaf(), 1];
        if (str_starts_with($mode, 'wide')) {
            [$cell, $count] = [$cell - $cell % self::LEAVES, self::LEAVES];
        } elseif (str_starts_with($mode, 'file')) {
            $cell = self::TREES * self::LEAVES + $cell % self::FILES;
        }
        $write = function () use ($cell, $count, &$inside) {
            $this->ledger->write($cell, $count, ++$this->stamp, $inside);
        };
        $read = function () use ($cell, $count, &$inside) {
            $this->ledger->read($cell, $count, ++$this->stamp, $inside);
        };
        $tree = fn () => (new Mutex('soak:' . intdiv($cell, self::LEAVES)))->wide();
        $file = fn () => new FlockMutex("$this->directory/" . $cell % self::FILES . '.lock');
        return match ($mode) {
            'exclusive' => [self::leaf($cell), $write],
            'fair' => [self::leaf($cell, fair: true), $write],
            'shared' => [self::leaf($cell)->shared(), $read],
            'wide' => [$tree(), $write],
            'wide shared' => [$tree()->shared(), $read],
            'short queue' => [self::leaf($cell, maxWaiters: 1), $write],
            'file' => [$file(), $write],
            'file shared' => [$file()->shared(), $read],
            'fresh names' => [null, fn () => ++$this->stamp],
            'permits' => $this->planPermit($cell % Board::SEMAPHORES, $inside),
            'all' => $this->planAll($cell, $write),
            'reentrant' => [self::leaf($cell), fn () => $this->ledger->write(
                $cell,
                1,
                ++$this->stamp,
                fn () => self::leaf($cell)->shared()->synchronized(fn () => null, 0),
            )],
            'fenced' => [self::leaf($cell), function (Guard $guard) use ($cell, $write) {
                $this->ledger->fence($cell, $guard->fence());
                $write();
            }],
        };
    }

    private function planPermit(int $semaphore, ?\Closure &$inside): array
    {
        $permits = 2 + $semaphore % 2;
        return [new Mutex("soak:pool:$semaphore", permits: $permits), function () use ($semaphore, $permits, &$inside) {
            $this->board->permit($semaphore, $permits, $this->seat, ++$this->stamp, $inside);
        }];
    }

    private function planAll(int $cell, \Closure $write): array
    {
        do {
            $other = self::anyLeaf();
        } while ($other === $cell);
        $both = fn () => $this->ledger->write($other, 1, ++$this->stamp, $write);
        return [all(self::leaf($cell), self::leaf($other)), $both];
    }

    /** The child tries its parent's lock and ends in the ordinary way. Neither must let anyone in. */
    private function forkInside()
    {
        $lock = self::leaf($cell = self::anyLeaf());
        $fork = function (Guard $guard) use ($lock, $cell) {
            if (($child = pcntl_fork()) === 0) {
                $guard->isHeld() && throw new Violation('A child holds the lock of its parent');
                $this->stamp += Board::STAMPS_PER_WORKER / 2;
                thrown(fn () => $lock->synchronized(fn () => $this->ledger->write($cell, 1, $this->stamp, null), 0));
                exit;
            }
            $this->board->add('forks', $this->seat);
            pcntl_waitpid($child, $status);
            $status === 0 || throw new Violation("A forked child ended with status $status");
        };
        $section = fn (Guard $guard) => $this->ledger->write($cell, 1, ++$this->stamp, fn () => $fork($guard));
        try {
            $lock->synchronized($section, 0);
        } catch (AcquireException $refusal) {
            $this->excuse($refusal, 0);
        }
    }

    /** The first few are far more popular than the rest. */
    private static function anyLeaf(): int
    {
        return mt_rand(0, mt_rand(0, 3) ? self::TREES * self::LEAVES - 1 : 3);
    }

    private static function leaf(int $cell, ...$options): Mutex
    {
        return new Mutex('soak:' . intdiv($cell, self::LEAVES) . ':' . $cell % self::LEAVES, ...$options);
    }
}
