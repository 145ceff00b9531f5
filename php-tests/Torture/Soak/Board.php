<?php

namespace BatonTests\Torture\Soak;

use BatonTests\Torture\Ledger;
use BatonTests\Torture\Violation;

/** What the workers of a soak share: a seat for each, with its tallies and the permit that it holds. */
final class Board
{
    public const SEATS = 64;
    public const SEMAPHORES = 4;
    /** Stamps divided by this give the number of the worker that made them. */
    public const STAMPS_PER_WORKER = 1_000_000_000;

    private const ROW = self::SEATS * Ledger::STAMP;
    private const LIVING = self::SEMAPHORES * self::ROW;
    private const PIDS = self::LIVING + 8 * self::SEATS;
    private const IS_OVER = self::PIDS + 8 * self::SEATS;
    private const TALLIES = self::IS_OVER + 8;

    private readonly \Shmop $memory;
    private readonly array $columns;

    /** @param list<string> $tallies */
    public function __construct(array $tallies)
    {
        $this->columns = array_flip($tallies);
        $this->memory = shmop_open(0, 'c', 0600, self::TALLIES + 8 * self::SEATS * count($tallies));
        shmop_delete($this->memory);
    }

    /** Says who has a seat; 0 just before its worker is killed, from when its permit does not count. */
    public function seat(int $seat, int $worker)
    {
        $this->set(self::LIVING + 8 * $seat, $worker);
    }

    /** Runs $inside as one of at most $permits holders. */
    public function permit(int $semaphore, int $permits, int $seat, int $stamp, ?\Closure $inside)
    {
        $row = $semaphore * self::ROW;
        shmop_write($this->memory, (string) $stamp, $row + $seat * Ledger::STAMP);
        $stamps = shmop_read($this->memory, $row, self::ROW);
        if (self::ROW - substr_count($stamps, "\0") > $permits * Ledger::STAMP) {
            // One reading is not one moment, but those who are in two readings were inside between them.
            $again = shmop_read($this->memory, $row, self::ROW);
            $both = array_intersect_assoc(str_split($stamps, Ledger::STAMP), str_split($again, Ledger::STAMP));
            $holders = 0;
            foreach (array_filter(array_map('intval', $both)) as $other => $theirs) {
                $worker = $this->get(self::LIVING + 8 * $other);
                $holders += (int) ($worker && $worker === intdiv($theirs, self::STAMPS_PER_WORKER));
            }
            $holders <= $permits || throw new Violation("Overlap: $holders hold $permits permits");
        }
        $inside && $inside();
        shmop_write($this->memory, str_repeat("\0", Ledger::STAMP), $row + $seat * Ledger::STAMP);
    }

    public function setPid(int $seat, int $pid)
    {
        $this->set(self::PIDS + 8 * $seat, $pid);
    }

    public function pid(int $seat): int
    {
        return $this->get(self::PIDS + 8 * $seat);
    }

    public function add(string $tally, int $seat, int $count = 1)
    {
        $at = self::TALLIES + 8 * ($this->columns[$tally] * self::SEATS + $seat);
        $this->set($at, $this->get($at) + $count);
    }

    public function count(string $tally, int $seat): int
    {
        return $this->get(self::TALLIES + 8 * ($this->columns[$tally] * self::SEATS + $seat));
    }

    public function total(string $tally): int
    {
        $at = self::TALLIES + 8 * $this->columns[$tally] * self::SEATS;
        return array_sum(unpack('q*', shmop_read($this->memory, $at, 8 * self::SEATS)));
    }

    public function end()
    {
        $this->set(self::IS_OVER, 1);
    }

    public function isOver(): bool
    {
        return $this->get(self::IS_OVER) === 1;
    }

    private function get(int $at): int
    {
        return unpack('q', shmop_read($this->memory, $at, 8))[1];
    }

    private function set(int $at, int $value)
    {
        shmop_write($this->memory, pack('q', $value), $at);
    }
}
