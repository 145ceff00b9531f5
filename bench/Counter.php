<?php

declare(strict_types=1);

namespace BatonBench;

/** A number in shared memory, which loses updates unless it is locked. */
final class Counter
{
    public const DIGITS = 12;

    private readonly int $key;

    public function __construct()
    {
        $this->key = random_int(1, 1 << 30);
        shmop_open($this->key, 'n', 0600, self::DIGITS);
    }

    public function open(): \Shmop
    {
        return shmop_open($this->key, 'w', 0, 0) ?: throw new \RuntimeException('The counter is gone');
    }

    public function close(): int
    {
        $memory = $this->open();
        shmop_delete($memory);
        return (int) shmop_read($memory, 0, self::DIGITS);
    }
}
