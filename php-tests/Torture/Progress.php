<?php

namespace BatonTests\Torture;

use function BatonTests\Support\now;

/** A line on the standard error every few seconds. */
final class Progress
{
    private const EVERY = 10;

    private float $due;

    public function __construct(private readonly string $part)
    {
        $this->due = now() + self::EVERY;
    }

    public function show(float $share, string $state)
    {
        if (now() >= $this->due) {
            $this->due = now() + self::EVERY;
            fprintf(STDERR, "%s %3d%%  %s\n", $this->part, 100 * $share, $state);
        }
    }
}
