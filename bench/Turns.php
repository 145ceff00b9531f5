<?php

declare(strict_types=1);

namespace BatonBench;

/** What one process did. Times are nanoseconds. */
final class Turns
{
    /** @param list<int> $waits */
    public function __construct(
        public readonly int $count,
        public readonly int $start,
        public readonly int $end,
        public readonly array $waits,
        public readonly int $longestWait,
    ) {
    }
}
