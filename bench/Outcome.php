<?php

declare(strict_types=1);

namespace BatonBench;

/** The figures of one contended run. Times are nanoseconds. */
final class Outcome
{
    public const COLUMNS = ['Turns' => '/s', 'p99 wait' => 'ns', 'Longest wait' => 'ns'];

    public readonly int $turns;
    public readonly float $time;
    public readonly float $perSecond;
    public readonly float $p99Wait;
    public readonly float $longestWait;

    /** @param list<Turns> $processes */
    public function __construct(Contender $contender, array $processes, Counter $counter)
    {
        $this->turns = array_sum(array_column($processes, 'count'));
        $lost = $this->turns - $counter->close();
        if ($lost !== 0) {
            throw new \RuntimeException("$contender->label lost $lost of $this->turns updates");
        }
        $this->time = max(array_column($processes, 'end')) - min(array_column($processes, 'start'));
        $this->perSecond = $this->turns / $this->time * 1e9;
        $this->p99Wait = Measure::quantile(array_merge(...array_column($processes, 'waits')) ?: [0], 0.99);
        $this->longestWait = max(array_column($processes, 'longestWait'));
    }

    /** @return list<float> */
    public function columns(): array
    {
        return [$this->perSecond, $this->p99Wait, $this->longestWait];
    }
}
