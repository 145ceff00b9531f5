<?php

namespace BatonTests\Torture\Soak;

use BatonTests\Torture\Violation;

/**
 * The process that keeps one seat filled: it forks a worker, stops it now and then, kills it, and forks the next.
 * One process for all seats would get too small a share of the processors to keep up.
 */
final class Keeper
{
    public const EVENTS = ['SIGKILLs', 'SIGSTOPs'];

    private const ACQUISITIONS_PER_KILL = 900;
    private const LOOKS_PER_STOP = 60;

    private int $pid = 0;

    public function __construct(
        private readonly Board $board,
        private readonly Worker $worker,
        private readonly int $seat,
        private readonly bool $kills,
        private readonly string $violations,
    ) {
    }

    /** Returns the keeper's process ID. */
    public function start(int $seed): int
    {
        $supervisor = getmypid();
        return $this->fork(function () use ($seed, $supervisor) {
            // Seven digits make the stamps as long as the Ledger needs.
            for ($number = 1_000_000 + $this->seat; !$this->board->isOver(); $number += Board::SEATS) {
                mt_srand($seed ^ $number);
                [$keeper, $before] = [getmypid(), $this->board->count('acquisitions', $this->seat)];
                $this->board->seat($this->seat, $number);
                $this->pid = $this->fork(fn () => $this->worker->run($this->seat, $number, $keeper));
                $this->board->setPid($this->seat, $this->pid);
                $this->watch($before, $supervisor);
            }
        });
    }

    /** Until the worker has ended, which it may not do by itself before the soak is over. */
    private function watch(int $before, int $supervisor)
    {
        while (pcntl_waitpid($this->pid, $status, WNOHANG) === 0) {
            usleep(mt_rand(0, 100_000));
            $done = $this->board->count('acquisitions', $this->seat);
            $isDue = $done >= self::ACQUISITIONS_PER_KILL * $this->board->count('SIGKILLs', $this->seat);
            // Most are left to get to work first; a few die while they attach to the table.
            $dies = $this->kills && $isDue && ($done > $before || mt_rand(0, 99) === 0);
            if (posix_getppid() !== $supervisor) {
                $this->board->end();
                $dies = true;
            }
            if ($dies) {
                $this->board->seat($this->seat, 0);
                posix_kill($this->pid, SIGKILL);
                pcntl_waitpid($this->pid, $status);
                $status === SIGKILL && $this->board->add('SIGKILLs', $this->seat);
                break;
            }
            mt_rand(1, self::LOOKS_PER_STOP) === 1 && $this->stop();
        }
        if (!($status === SIGKILL && ($dies ?? false)) && !($status === 0 && $this->board->isOver())) {
            throw new Violation("A worker ended with status $status");
        }
    }

    /** A few stay stopped for long enough to pass for dead. */
    private function stop()
    {
        posix_kill($this->pid, SIGSTOP);
        usleep(mt_rand(0, mt_rand(0, 199) ? 5000 : 300000));
        posix_kill($this->pid, SIGCONT);
        $this->board->add('SIGSTOPs', $this->seat);
    }

    private function fork(\Closure $code): int
    {
        ($pid = pcntl_fork()) >= 0 || throw new \RuntimeException('Cannot fork');
        if ($pid > 0) {
            return $pid;
        }
        try {
            $code();
        } catch (\Throwable $thrown) {
            $text = $thrown instanceof Violation ? $thrown->getMessage() : $thrown;
            file_put_contents($this->violations, "$text\n", FILE_APPEND);
            exit(1);
        }
        exit;
    }
}
