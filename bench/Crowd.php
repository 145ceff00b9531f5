<?php

declare(strict_types=1);

namespace BatonBench;

use BatonTests\Support\Place;
use BatonTests\Support\Process;

use function BatonTests\Support\hear;
use function BatonTests\Support\say;

/** Processes that hold or wait, and are killed with this object. */
final class Crowd
{
    public const TIMEOUT = 600;

    /** @var list<Process> */
    private array $parents = [];
    /** @var list<int> */
    private array $waiters = [];

    public function __construct(private readonly Place $at)
    {
    }

    /** One process takes $count locks. A `%d` in $name numbers them. */
    public function holding(int $count, string $name): self
    {
        $at = $this->at;
        $this->parents[] = $holder = Process::php(function () use ($at, $count, $name) {
            $guards = array_map(fn ($number) => $at->lock(sprintf($name, $number))->acquire(), range(1, $count));
            say();
            hear();
        });
        $holder->next();
        return $this;
    }

    /** A process for each of the permits takes one. */
    public function holdingAll(int $permits, string $name): self
    {
        $this->fork($permits, $name, $permits, false, false);
        return $this;
    }

    /** $count processes wait, if $nested while each holds a lock of its own. */
    public function waiting(int $count, string $name, int $permits = 1, bool $wide = false, bool $nested = false): self
    {
        array_push($this->waiters, ...$this->fork($count, $name, $permits, $wide, $nested));
        return $this;
    }

    /** @return list<int> */
    private function fork(int $count, string $name, int $permits, bool $wide, bool $nested): array
    {
        $at = $this->at;
        $this->parents[] = $parent = Process::php(function () use ($at, $count, $name, $permits, $wide, $nested) {
            for ($pids = []; count($pids) < $count; usleep(1000)) {
                if (!$pids[] = pcntl_fork()) {
                    $own = $nested ? $at->lock('own:' . count($pids))->acquire() : null;
                    $lock = $at->lock(sprintf($name, count($pids)), permits: $permits);
                    ($wide ? $lock->wide() : $lock)->synchronized(fn () => sleep(Crowd::TIMEOUT), Crowd::TIMEOUT);
                    exit;
                }
            }
            usleep(500_000);
            say($pids);
            hear();
            array_map(fn ($pid) => posix_kill($pid, SIGKILL) && pcntl_waitpid($pid, $status), $pids);
        });
        return $parent->next(self::TIMEOUT);
    }

    /** The nanoseconds that the waiters have run for. Fails if one has stopped waiting. */
    public function cpu(): int
    {
        $time = 0;
        foreach ($this->waiters as $pid) {
            str_contains(file_get_contents("/proc/$pid/stat"), ') Z') && throw new \RuntimeException('A waiter ended');
            foreach (glob("/proc/$pid/task/*/schedstat") as $thread) {
                $time += (int) file_get_contents($thread);
            }
        }
        return $time;
    }

    public function __destruct()
    {
        foreach (array_reverse($this->parents) as $parent) {
            $parent->tell()->wait(self::TIMEOUT);
        }
    }
}
