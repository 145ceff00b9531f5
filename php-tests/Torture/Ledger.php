<?php

namespace BatonTests\Torture;

/**
 * Sees overlaps in System V shared memory, with no lock and no help from Baton.
 *
 * Each name has a cell. Whoever enters stamps it, and whoever leaves checks that nobody who conflicts
 * has stamped it meanwhile. So a process that is killed inside leaves nothing to clean up.
 */
final class Ledger
{
    /** A stamp is a number of this many digits, which no other section uses. */
    public const STAMP = 16;

    private const CELLS = 1024;
    private const WRITERS = 0;
    private const EVERYONE = self::CELLS * self::STAMP;
    private const FENCES = 2 * self::CELLS * self::STAMP;

    private readonly \Shmop $memory;

    /** Without a $key, only forks share it. */
    public function __construct(int $key = 0)
    {
        $this->memory = shmop_open($key, 'c', 0600, 3 * self::CELLS * self::STAMP);
        $key || $this->delete();
    }

    public function delete()
    {
        shmop_delete($this->memory);
    }

    /** Runs $inside as the only holder of $count cells from $first on. */
    public function write(int $first, int $count, int $stamp, ?\Closure $inside)
    {
        $at = $first * self::STAMP;
        $mine = str_repeat((string) $stamp, $count);
        shmop_write($this->memory, $mine, self::WRITERS + $at);
        shmop_write($this->memory, $mine, self::EVERYONE + $at);
        $inside && $inside();
        if (shmop_read($this->memory, self::EVERYONE + $at, $count * self::STAMP) !== $mine) {
            throw new Violation("Overlap: another entered beside writer $stamp of $count cells from $first");
        }
    }

    /** Runs $inside as one of the readers of $count cells from $first on. */
    public function read(int $first, int $count, int $stamp, ?\Closure $inside)
    {
        $at = $first * self::STAMP;
        $before = shmop_read($this->memory, self::WRITERS + $at, $count * self::STAMP);
        shmop_write($this->memory, str_repeat((string) $stamp, $count), self::EVERYONE + $at);
        $inside && $inside();
        if (shmop_read($this->memory, self::WRITERS + $at, $count * self::STAMP) !== $before) {
            throw new Violation("Overlap: a writer entered beside reader $stamp of $count cells from $first");
        }
    }

    public function fence(int $cell, int $fence)
    {
        $last = unpack('q', shmop_read($this->memory, self::FENCES + 8 * $cell, 8))[1];
        $fence > $last || throw new Violation("Fence $fence of cell $cell came after $last");
        shmop_write($this->memory, pack('q', $fence), self::FENCES + 8 * $cell);
    }
}
