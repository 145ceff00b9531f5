<?php

namespace BatonTests\Torture\Nemesis;

use BatonTests\Torture\Violation;

/**
 * A store of counters that checks fences, and the judge of all that clients did to it. A section enters and reads,
 * writes the value plus one and leaves, and is then told by its lock whether it was held throughout.
 */
final class History
{
    private array $counters = [];
    /** The sections that have entered and have no verdict yet. */
    private array $open = [];
    /** The sections that must be told that their lock was lost, and why. */
    private array $suspicions = [];
    private array $figures = [
        'sections' => 0, 'updates' => 0, 'overlaps' => 0, 'writes refused for their fence' => 0,
        'LockLostExceptions' => 0, 'holders killed' => 0,
    ];

    /** Returns the counter's value. Of two that overlap, the one with the smaller fence has lost its lock. */
    public function enter(string $section, string $name, int $fence, bool $writes = true): int
    {
        $this->counters[$name] ??= ['value' => 0, 'updates' => 0, 'fence' => 0, 'completed' => 0];
        $counter = &$this->counters[$name];
        foreach ($this->inside($name) as $other => $theirs) {
            if ($writes || $theirs['writes']) {
                $this->figures['overlaps']++;
                $earlier = $fence < $theirs['fence'] ? $section : $other;
                $this->suspicions[$earlier] = "$section entered $name beside $other";
            }
        }
        $fence === $counter['fence'] && throw new Violation("Two holders of $name had the fence $fence");
        if ($fence < $counter['fence']) {
            $this->suspicions[$section] = "$section entered $name with the fence $fence after $counter[fence]";
        }
        $counter['fence'] = max($counter['fence'], $writes ? $fence : 0);
        $this->open[$section] = ['name' => $name, 'fence' => $fence, 'writes' => $writes, 'isInside' => true];
        return $counter['value'];
    }

    /** A writer gives the new value. */
    public function leave(string $section, ?int $value)
    {
        ['name' => $name, 'fence' => $fence, 'writes' => $writes] = $this->open[$section];
        $this->open[$section]['isInside'] = false;
        $counter = &$this->counters[$name];
        if ($fence === $counter['fence']) {
            [$counter['value'], $counter['updates']] = [$value, $counter['updates'] + 1];
            $value === $counter['updates'] || throw new Violation("An update of $name was lost by $section");
            $this->figures['updates']++;
        } elseif ($writes) {
            $this->figures['writes refused for their fence']++;
            $this->suspicions[$section] = "the update of $name by $section was refused";
        }
    }

    /** @param 'held'|'lost'|'killed' $verdict */
    public function end(string $section, string $verdict)
    {
        $figure = ['held' => 'sections', 'lost' => 'LockLostExceptions', 'killed' => 'holders killed'][$verdict];
        $this->figures[$figure]++;
        $this->counters[$this->open[$section]['name']]['completed'] += (int) ($verdict === 'held');
        $reason = $this->suspicions[$section] ?? null;
        unset($this->open[$section], $this->suspicions[$section]);
        if ($reason && $verdict === 'held') {
            throw new Violation("Unreported overlap: $reason, and no LockLostException said so");
        }
    }

    /** The sections that are inside now, on $name or on any. */
    public function inside(?string $name = null): array
    {
        return array_filter($this->open, fn ($it) => $it['isInside'] && $it['name'] === ($name ?? $it['name']));
    }

    /** The sections that await a verdict. */
    public function open(): array
    {
        return array_keys($this->open);
    }

    /** For each name, how many sections were held throughout. */
    public function completed(): array
    {
        return array_map(fn ($counter) => $counter['completed'], $this->counters);
    }

    public function figures(): array
    {
        return $this->figures;
    }
}
